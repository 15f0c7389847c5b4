#pragma once

#include "rankfold/ops_kernel.hpp"

namespace rankfold::ops {

inline rankfold_type get_result_type(rankfold_type operands) {
  return operands == RANKFOLD_INT8 ? RANKFOLD_INT32 : operands;
}

// result = x * transpose(weight) + bias, where weight and bias are launch inputs 1 and 2.
struct Matmul {
  rankfold_type type;
  size_t rows;
  size_t columns;
  size_t depth;
  bool has_bias;
  bool may_reorder_sums;  // See ATB_MATMUL_SHUFFLE_K_ENABLE.

  rankfold_type result_type() const { return get_result_type(type); }

  using AddressFunction = std::function<std::byte*(const Launch&)>;
  // Appends the kernels to `prepared`. They use the scratch memory from `scratch_offset` on.
  void append_kernels(Prepared& prepared, size_t scratch_offset, const AddressFunction& x,
                      const AddressFunction& result) const;
};

}  // namespace rankfold::ops
