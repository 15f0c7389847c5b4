// Highway compiles this file once per instruction set.
#include "simd.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd.cc"
#include <hwy/foreach_target.h>
// foreach_target.h must precede the other Highway headers.
#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace rankfold::ops::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> kF32;
constexpr size_t kLanes = hn::MaxLanes(kF32);
constexpr size_t kVectorBlockSize = 4;
using Vec = hn::Vec<decltype(kF32)>;
using Bf16 = uint16_t;

HWY_INLINE Vec splat(float value) { return hn::Set(kF32, value); }
HWY_INLINE float reduce_lanes(Vec values) { return hn::GetLane(hn::SumOfLanes(kF32, values)); }

HWY_INLINE float to_float(float value) { return value; }
HWY_INLINE float to_float(Bf16 bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }
HWY_INLINE Vec load(const float* from) { return hn::LoadU(kF32, from); }
HWY_INLINE Vec load(const Bf16* from) {
  const auto bits =
      hn::PromoteTo(hn::ScalableTag<uint32_t>(), hn::LoadU(hn::Rebind<Bf16, decltype(kF32)>(), from));
  return hn::BitCast(kF32, hn::ShiftLeft<16>(bits));
}

// ---- Conversions (auto-vectorized) ----

void convert_to_fp32(const std::byte* from, rankfold_type type, float* to, size_t count) {
  if (type == RANKFOLD_FP32) std::copy_n(reinterpret_cast<const float*>(from), count, to);
  if (type == RANKFOLD_INT8) std::copy_n(reinterpret_cast<const int8_t*>(from), count, to);
  if (type == RANKFOLD_INT32) std::copy_n(reinterpret_cast<const int32_t*>(from), count, to);
  if (type != RANKFOLD_BF16) return;
  for (size_t i = 0; i < count; ++i) to[i] = to_float(reinterpret_cast<const Bf16*>(from)[i]);
}

void convert_from_fp32(const float* from, std::byte* to, rankfold_type type, size_t count) {
  if (type == RANKFOLD_FP32) std::copy_n(from, count, reinterpret_cast<float*>(to));
  if (type == RANKFOLD_INT8) std::copy_n(from, count, reinterpret_cast<int8_t*>(to));
  if (type != RANKFOLD_BF16) return;
  for (size_t i = 0; i < count; ++i) {
    const auto bits = std::bit_cast<uint32_t>(from[i]);
    reinterpret_cast<Bf16*>(to)[i] = std::isnan(from[i]) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
}

// ---- Matrix products ----

// Multiplies kRows rows of `x` by kColumns rows of `w` that are `row_stride` rows apart.
template <size_t kRows, size_t kColumns, class T>
HWY_INLINE void dot_tile(const float* x, const T* w, size_t depth, size_t row_stride, float* out,
                         size_t out_stride) {
  Vec sums[kRows][kColumns];
  for (auto& row : sums) std::fill_n(row, kColumns, hn::Zero(kF32));
  size_t k = 0;
  for (; k + kLanes <= depth; k += kLanes) {
    Vec xs[kRows];
    for (size_t row = 0; row < kRows; ++row) xs[row] = load(x + row * depth + k);
    for (size_t column = 0; column < kColumns; ++column) {
      const Vec ws = load(w + column * row_stride * depth + k);
      for (size_t row = 0; row < kRows; ++row) sums[row][column] = hn::MulAdd(xs[row], ws, sums[row][column]);
    }
  }
  for (size_t row = 0; row < kRows; ++row) {
    for (size_t column = 0; column < kColumns; ++column)
      out[row * out_stride + column * row_stride] = reduce_lanes(sums[row][column]);
  }
  for (; k < depth; ++k) {
    for (size_t row = 0; row < kRows; ++row) {
      for (size_t column = 0; column < kColumns; ++column)
        out[row * out_stride + column * row_stride] +=
            x[row * depth + k] * to_float(w[column * row_stride * depth + k]);
    }
  }
}

// Reads four quarters of `w` sequentially, which prefetches better than four adjacent short rows.
template <size_t kRows, class T>
struct DotProducts {
  static HWY_NOINLINE void run(const float* x, const Matrix& w, float* out) {
    const T* const data = reinterpret_cast<const T*>(w.data);
    const size_t part_rows = w.rows / kVectorBlockSize;
    for (size_t index = 0; index < part_rows; ++index)
      dot_tile<kRows, kVectorBlockSize>(x, data + index * w.columns, w.columns, part_rows, out + index,
                                        w.rows);
    for (size_t index = part_rows * kVectorBlockSize; index < w.rows; ++index)
      dot_tile<kRows, 1>(x, data + index * w.columns, w.columns, 1, out + index, w.rows);
  }
};

template <size_t kRows, size_t kVectors, class T>
HWY_INLINE void weighted_tile(const float* weights, const T* values, const Matrix& v, float* out) {
  Vec sums[kRows][kVectors];
  for (auto& row : sums) std::fill_n(row, kVectors, hn::Zero(kF32));
  for (size_t index = 0; index < v.rows; ++index) {
    for (size_t vector = 0; vector < kVectors; ++vector) {
      const Vec vs = load(values + index * v.columns + vector * kLanes);
      for (size_t row = 0; row < kRows; ++row)
        sums[row][vector] = hn::MulAdd(splat(weights[row * v.rows + index]), vs, sums[row][vector]);
    }
  }
  for (size_t row = 0; row < kRows; ++row) {
    for (size_t vector = 0; vector < kVectors; ++vector)
      hn::StoreU(sums[row][vector], kF32, out + row * v.columns + vector * kLanes);
  }
}

template <size_t kRows, class T>
struct WeightedSums {
  static HWY_NOINLINE void run(const float* weights, const Matrix& v, float* out) {
    const T* const values = reinterpret_cast<const T*>(v.data);
    size_t column = 0;
    for (; column + kVectorBlockSize * kLanes <= v.columns; column += kVectorBlockSize * kLanes)
      weighted_tile<kRows, kVectorBlockSize>(weights, values + column, v, out + column);
    for (; column + kLanes <= v.columns; column += kLanes)
      weighted_tile<kRows, 1>(weights, values + column, v, out + column);
    for (; column < v.columns; ++column) {
      for (size_t row = 0; row < kRows; ++row) {
        float sum = 0;
        for (size_t index = 0; index < v.rows; ++index)
          sum += weights[row * v.rows + index] * to_float(values[index * v.columns + column]);
        out[row * v.columns + column] = sum;
      }
    }
  }
};

template <template <size_t, class> class Loop>
void dispatch_on_row_count(const float* x, size_t rows, const Matrix& matrix, float* out) {
  static_assert(kRowBlockSize == 3);
  constexpr std::array kLoops{Loop<1, float>::run, Loop<2, float>::run, Loop<3, float>::run,
                              Loop<1, Bf16>::run,  Loop<2, Bf16>::run,  Loop<3, Bf16>::run};
  kLoops[rows - 1 + (matrix.type == RANKFOLD_BF16 ? kRowBlockSize : 0)](x, matrix, out);
}

// ---- Elementwise functions ----

template <Vec (*kFunction)(Vec, Vec)>
void pointwise(const float* a, const float* b, float* out, size_t count) {
  size_t index = 0;
  for (; index + kLanes <= count; index += kLanes)
    hn::StoreU(kFunction(load(a + index), load(b + index)), kF32, out + index);
  if (index == count) return;
  float tail[2][kLanes] = {};
  std::copy(a + index, a + count, tail[0]);
  std::copy(b + index, b + count, tail[1]);
  hn::StoreU(kFunction(load(tail[0]), load(tail[1])), kF32, tail[0]);
  std::copy_n(tail[0], count - index, out + index);
}

HWY_INLINE Vec add(Vec a, Vec b) { return hn::Add(a, b); }
HWY_INLINE Vec subtract(Vec a, Vec b) { return hn::Sub(a, b); }
HWY_INLINE Vec multiply(Vec a, Vec b) { return hn::Mul(a, b); }
HWY_INLINE Vec divide(Vec a, Vec b) { return hn::Div(a, b); }

// exp(x) for x <= 0. Highway's Exp alone maps NaN to 0, and is slow for subnormal results.
HWY_INLINE Vec exponential(Vec x, Vec /*unused*/) {
  const Vec min_input = splat(-87);
  return hn::IfThenElse(hn::IsNaN(x), x,
                        hn::IfThenZeroElse(hn::Lt(x, min_input), hn::Exp(kF32, hn::Max(x, min_input))));
}

HWY_INLINE Vec sigmoid(Vec x) {
  const Vec exp_neg_abs = exponential(hn::Neg(hn::Abs(x)), x);
  return hn::Div(hn::IfThenElse(hn::Lt(x, splat(0)), exp_neg_abs, splat(1)), hn::Add(splat(1), exp_neg_abs));
}

HWY_INLINE Vec swiglu(Vec gate, Vec up) { return hn::Mul(hn::Mul(gate, sigmoid(gate)), up); }

// (1 + tanh(u)) / 2 is sigmoid(2u).
HWY_INLINE Vec gelu_tanh(Vec x, Vec /*unused*/) {
  constexpr float kScale = 1.5957691216F;  // 2 sqrt(2 / pi)
  return hn::Mul(x, sigmoid(hn::Mul(x, hn::MulAdd(hn::Mul(x, x), splat(kScale * 0.044715F), splat(kScale)))));
}

// With erfc from formula 7.1.26 of Abramowitz and Stegun, which is within 1.5e-7.
HWY_INLINE Vec gelu(Vec x, Vec /*unused*/) {
  const Vec z = hn::Mul(hn::Abs(x), splat(0.7071067812F));
  const Vec t = hn::Div(splat(1), hn::MulAdd(z, splat(0.3275911F), splat(1)));
  Vec series = splat(0);
  for (const float coefficient : {1.061405429F, -1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F})
    series = hn::Mul(hn::Add(series, splat(coefficient / 2)), t);
  const Vec tail = hn::Mul(series, exponential(hn::Neg(hn::Mul(z, z)), z));
  return hn::Mul(x, hn::IfThenElse(hn::Lt(x, splat(0)), tail, hn::Sub(splat(1), tail)));
}

template <int kMinValue>
HWY_INLINE Vec quantize(Vec x, Vec scale) {
  const Vec ratio = hn::Div(x, scale);
  return hn::Round(
      hn::Min(hn::Max(hn::IfThenZeroElse(hn::IsNaN(ratio), ratio), splat(kMinValue)), splat(127)));
}

// ---- Row reductions ----

float sum_values(const float* values, size_t count) {
  Vec sums = splat(0);
  size_t index = 0;
  for (; index + kLanes <= count; index += kLanes) sums = hn::Add(sums, load(values + index));
  float sum = reduce_lanes(sums);
  for (; index < count; ++index) sum += values[index];
  return sum;
}

void softmax(float* values, size_t count, float scale) {
  float max_value = -std::numeric_limits<float>::infinity();
#pragma omp simd reduction(max : max_value)
  for (size_t i = 0; i < count; ++i) {
    values[i] *= scale;
    max_value = values[i] > max_value ? values[i] : max_value;
  }
  for (size_t i = 0; i < count; ++i) values[i] -= max_value;
  pointwise<exponential>(values, values, values, count);
  const float inverse_sum = 1 / sum_values(values, count);
  for (size_t i = 0; i < count; ++i) values[i] *= inverse_sum;
}

void normalize(const float* x, const float* weight, const float* bias, bool subtract_mean, float epsilon,
               float* out, size_t count) {
  const float mean = subtract_mean ? sum_values(x, count) / static_cast<float>(count) : 0;
  for (size_t i = 0; i < count; ++i) out[i] = x[i] - mean;
  float squares = 0;
  dot_tile<1, 1>(out, out, count, 1, &squares, 0);
  const float scale = 1 / std::sqrt(squares / static_cast<float>(count) + epsilon);
  for (size_t i = 0; i < count; ++i) out[i] = out[i] * scale * weight[i];
  if (bias != nullptr) pointwise<add>(out, bias, out, count);
}

}  // namespace

SimdKernels make_simd_kernels() {
  return {convert_to_fp32,
          convert_from_fp32,
          dispatch_on_row_count<DotProducts>,
          dispatch_on_row_count<WeightedSums>,
          softmax,
          normalize,
          pointwise<add>,
          pointwise<subtract>,
          pointwise<multiply>,
          pointwise<divide>,
          pointwise<gelu>,
          pointwise<gelu_tanh>,
          pointwise<swiglu>,
          pointwise<quantize<-128>>,
          pointwise<quantize<-127>>};
}

}  // namespace rankfold::ops::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rankfold::ops {

HWY_EXPORT(make_simd_kernels);

const SimdKernels& get_simd_kernels() {
  static const SimdKernels kernels = HWY_DYNAMIC_DISPATCH(make_simd_kernels)();
  return kernels;
}

}  // namespace rankfold::ops
#endif
