// Element types, including those that the C API lacks. Shared by the array API and the PyTorch backend.
#pragma once

#include <string>
#include <vector>

#include "rankfold/rankfold.hpp"

namespace rankfold::python {

// One array element is transferred as `component_count` values of `type`.
struct ElementType {
  enum class Kind { number, boolean, complex, other };
  Kind kind;
  rankfold_type type;
  size_t component_count = 1;

  bool operator==(const ElementType&) const = default;
};

// Returns the native operator that implements `op` for `element`. Throws if there is none.
inline rankfold_op get_native_op(const ElementType& element, rankfold_op op) {
  const bool is_premultiplied = op > RANKFOLD_BIT_XOR;
  if (element.kind == ElementType::Kind::boolean) {
    if (op == RANKFOLD_AVG || is_premultiplied)
      throw Error(RANKFOLD_UNSUPPORTED, "booleans cannot be averaged or scaled; convert them to numbers");
    return op == RANKFOLD_SUM ? RANKFOLD_MAX : op == RANKFOLD_PROD ? RANKFOLD_MIN : op;
  }
  if (element.kind == ElementType::Kind::complex && op != RANKFOLD_SUM && op != RANKFOLD_AVG &&
      !is_premultiplied)
    throw Error(RANKFOLD_UNSUPPORTED, "complex numbers can only be summed or averaged");
  if (element.kind == ElementType::Kind::other)
    throw Error(RANKFOLD_UNSUPPORTED,
                "this element type can be transferred but not reduced; convert it to another");
  return op;
}

}  // namespace rankfold::python
