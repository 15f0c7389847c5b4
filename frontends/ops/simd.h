// The fp32 inner loops, dispatched at run time to the best supported instruction set.
#pragma once

#include <cstddef>
#include <cstdint>

#include "rankfold/rankfold.h"

namespace rankfold::ops {

// A dense row-major matrix of fp32 or bf16.
struct Matrix {
  const std::byte* data;
  rankfold_type type;
  size_t rows;
  size_t columns;
};

// Three rows times four vectors of the other operand fill AVX2's 16 registers.
inline constexpr size_t kRowBlockSize = 3;

struct SimdKernels {
  // `type` is fp32, bf16 or int8; convert_to_fp32 also accepts int32. Values converted to int8 must be in
  // range.
  void (*convert_to_fp32)(const std::byte* from, rankfold_type type, float* to, size_t count);
  void (*convert_from_fp32)(const float* from, std::byte* to, rankfold_type type, size_t count);

  // out = x * transpose(w), for rows <= kRowBlockSize. The summation order is the same for every element.
  void (*dot_products)(const float* x, size_t rows, const Matrix& w, float* out);
  // out = weights * v, for rows <= kRowBlockSize.
  void (*weighted_sums)(const float* weights, size_t rows, const Matrix& v, float* out);
  void (*softmax)(float* values, size_t count, float scale);
  // `bias` may be null.
  void (*normalize)(const float* x, const float* weight, const float* bias, bool subtract_mean, float epsilon,
                    float* out, size_t count);

  // Elementwise functions. Unary ones ignore `b`.
  using Pointwise = void (*)(const float* a, const float* b, float* out, size_t count);
  Pointwise add, subtract, multiply, divide, gelu, gelu_tanh, swiglu, quantize, quantize_symmetric;
};

const SimdKernels& get_simd_kernels();

}  // namespace rankfold::ops
