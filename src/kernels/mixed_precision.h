#pragma once

#include <span>
#include <vector>

#include "kernels/kernels.h"

namespace rankfold {

// A reduction of a narrow float type in which some sources, or the targets, are partial results in fp32.
class MixedReduction {
 public:
  MixedReduction(rankfold_type type, Op op, std::vector<bool> source_is_wide, bool targets_are_wide);

  // `bytes` is the size in the narrow type.
  void run(const Operands& operands, size_t bytes);

 private:
  size_t element_bytes_;
  Conversions conversions_;
  Kernel kernel_;
  std::vector<bool> source_is_wide_;
  bool targets_are_wide_;
};

}  // namespace rankfold
