// Input validation for operator definitions.
#pragma once

#include <format>

#include "errors.h"
#include "rankfold/ops.hpp"

namespace rankfold::ops {

inline bool is_float(rankfold_type type) { return type == RANKFOLD_FP32 || type == RANKFOLD_BF16; }

inline void require_float(const Inputs& in, size_t index) {
  if (!is_float(in[index].type)) in.refuse(index, "be fp32 or bf16");
}

inline void require_indices(const Inputs& in, size_t index) {
  if (in[index].type != RANKFOLD_INT32 && in[index].type != RANKFOLD_INT64)
    in.refuse(index, "be int32 or int64");
}

// `reference_index` is the input from which `expected` was derived. The error message shows it.
inline void require_spec(const Inputs& in, size_t index, const Spec& expected, size_t reference_index) {
  if (in[index] != expected)
    in.refuse(index, std::format("be {} to match {}", to_string(expected), to_string(in[reference_index])));
}

inline void require_dimensions(const Inputs& in, size_t index, size_t min_count) {
  if (in[index].shape.size() < min_count)
    in.refuse(index, std::format("have at least {} dimension(s)", min_count));
}

inline std::vector<std::string> append_bias_name(std::vector<std::string> names, Bias bias) {
  if (bias == Bias::with) names.emplace_back("bias");
  return names;
}

inline int64_t load_index(const std::byte* indices, rankfold_type type, size_t index) {
  return type == RANKFOLD_INT64 ? reinterpret_cast<const int64_t*>(indices)[index]
                                : reinterpret_cast<const int32_t*>(indices)[index];
}

}  // namespace rankfold::ops
