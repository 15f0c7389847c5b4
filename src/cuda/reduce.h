// The per-thread body of the reduction kernel. Its results are bitwise identical to the CPU kernels'.
// It also compiles for the host, which is how it is tested without a GPU.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <cstring>
#include <type_traits>

#include "cuda/kernel_arguments.h"

#ifdef __CUDACC__
#define RANKFOLD_DEVICE_INLINE __device__ __forceinline__
#else
#define RANKFOLD_DEVICE_INLINE inline
#endif

namespace rankfold::cuda {

template <class To, class From>
RANKFOLD_DEVICE_INLINE To bit_cast(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// ---- Formats. Each unpacks a stored Word into a Lane for arithmetic, and packs the result. ----

template <class T>
struct Integer {
  using Word = T;
  using Lane = T;
  static RANKFOLD_DEVICE_INLINE T unpack(T word) { return word; }
  static RANKFOLD_DEVICE_INLINE T pack(T lane) { return lane; }
};

template <class T, class Bits, Bits kNan>
struct Float {
  using Word = Bits;
  using Lane = T;
  static RANKFOLD_DEVICE_INLINE T unpack(Bits word) { return bit_cast<T>(word); }
  static RANKFOLD_DEVICE_INLINE Bits pack(T lane) { return lane != lane ? kNan : bit_cast<Bits>(lane); }
};

struct Fp16 {
  using Word = uint16_t;
  using Lane = float;
  static RANKFOLD_DEVICE_INLINE float unpack(Word word) { return __half2float(__ushort_as_half(word)); }
  static RANKFOLD_DEVICE_INLINE Word pack(float lane) {
    return lane != lane ? 0x7e00 : __half_as_ushort(__float2half_rn(lane));
  }
};

struct Bf16 {
  using Word = uint16_t;
  using Lane = float;
  static RANKFOLD_DEVICE_INLINE float unpack(Word word) { return bit_cast<float>(uint32_t{word} << 16); }
  static RANKFOLD_DEVICE_INLINE Word pack(float lane) {
    return lane != lane ? 0x7fc0 : __bfloat16_as_ushort(__float2bfloat16_rn(lane));
  }
};

template <__nv_fp8_interpretation_t kKind, uint8_t kNan>
struct Fp8 {
  using Word = uint8_t;
  using Lane = float;
  static RANKFOLD_DEVICE_INLINE float unpack(Word word) {
    return __half2float(__nv_cvt_fp8_to_halfraw(word, kKind));
  }
  static RANKFOLD_DEVICE_INLINE Word pack(float lane) {
    const Word sign = bit_cast<uint32_t>(lane) >> 24 & 0x80;  // An overflow to NaN would lose the sign.
    return lane != lane ? kNan : __nv_cvt_float_to_fp8(lane, __NV_NOSAT, kKind) | sign;
  }
};

// In the order of rankfold_type. Each entry defines the kernel rankfold_<name>.
#define RANKFOLD_FOR_EACH_FORMAT(X)           \
  X(int8, Integer<int8_t>)                    \
  X(uint8, Integer<uint8_t>)                  \
  X(int16, Integer<int16_t>)                  \
  X(uint16, Integer<uint16_t>)                \
  X(int32, Integer<int32_t>)                  \
  X(uint32, Integer<uint32_t>)                \
  X(int64, Integer<int64_t>)                  \
  X(uint64, Integer<uint64_t>)                \
  X(fp8e4m3, Fp8<__NV_E4M3, 0x7f>)            \
  X(fp8e5m2, Fp8<__NV_E5M2, 0x7e>)            \
  X(fp16, Fp16)                               \
  X(bf16, Bf16)                               \
  X(fp32, Float<float, uint32_t, 0x7fc00000>) \
  X(fp64, Float<double, uint64_t, 0x7ff8000000000000>)

// ---- Operators ----

template <class T>
RANKFOLD_DEVICE_INLINE T combine(Op op, T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    if (op != Op::min && op != Op::max) return op == Op::prod ? a * b : a + b;
    if (a != a || b != b) return a + b;
    const bool a_is_less = a == b ? bit_cast<int64_t>(double{a}) < 0 : a < b;  // Orders -0 before +0.
    return a_is_less == (op == Op::min) ? a : b;
  } else {
    using Wrapping = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
    if (op == Op::min || op == Op::max) return (a < b) == (op == Op::min) ? a : b;
    if (op == Op::bit_and) return a & b;
    if (op == Op::bit_or) return a | b;
    if (op == Op::bit_xor) return a ^ b;
    const auto x = static_cast<Wrapping>(a);  // NOLINT(bugprone-signed-char-misuse): not a character.
    const auto y = static_cast<Wrapping>(b);  // NOLINT(bugprone-signed-char-misuse)
    return static_cast<T>(op == Op::prod ? x * y : x + y);
  }
}

template <class T>
RANKFOLD_DEVICE_INLINE T decode_factor(uint64_t bits) {
  if constexpr (std::is_floating_point_v<T>) {
    return static_cast<T>(bit_cast<double>(bits));
  } else {
    return static_cast<T>(bits);
  }
}

template <class T>
RANKFOLD_DEVICE_INLINE T divide(T sum, uint32_t divisor) {
  using Wide = std::conditional_t<sizeof(T) < 4, int32_t, T>;
  return static_cast<T>(static_cast<Wide>(sum) / static_cast<Wide>(divisor));
}

// ---- The kernel ----

template <class Word, size_t kCount>
struct alignas(sizeof(Word) * kCount) Words {
  Word values[kCount];
};

template <class Format, size_t kCount>
RANKFOLD_DEVICE_INLINE void reduce_vector(const KernelArguments& arguments, size_t offset) {
  using Lane = typename Format::Lane;
  using Vector = Words<typename Format::Word, kCount>;
  Vector words{};
  Lane accumulators[kCount]{};
  for (uint32_t source = 0; source < arguments.source_count; ++source) {
    words = *reinterpret_cast<const Vector*>(arguments.sources[source] + offset);
    for (size_t i = 0; arguments.op != Op::none && i < kCount; ++i) {
      Lane lane = Format::unpack(words.values[i]);
      if (arguments.op == Op::premul_sum)
        lane = combine(Op::prod, lane, decode_factor<Lane>(arguments.factors[source]));
      accumulators[i] = source == 0 ? lane : combine(arguments.op, accumulators[i], lane);
    }
  }
  for (size_t i = 0; arguments.op != Op::none && i < kCount; ++i)
    words.values[i] =
        Format::pack(arguments.op == Op::avg ? divide(accumulators[i], arguments.divisor) : accumulators[i]);
  for (uint32_t target = 0; target < arguments.target_count; ++target)
    *reinterpret_cast<Vector*>(arguments.targets[target] + offset) = words;
}

// It must not wait for a peer: kernels of different processes do not run concurrently.
template <class Format>
RANKFOLD_DEVICE_INLINE void reduce(const KernelArguments& arguments, size_t thread_index,
                                   size_t thread_count) {
  constexpr size_t kWordBytes = sizeof(typename Format::Word);
  const size_t vectorized_bytes = arguments.is_aligned ? arguments.bytes / kVectorBytes * kVectorBytes : 0;
  for (size_t offset = thread_index * kVectorBytes; offset < vectorized_bytes;
       offset += thread_count * kVectorBytes)
    reduce_vector<Format, kVectorBytes / kWordBytes>(arguments, offset);
  for (size_t offset = vectorized_bytes + thread_index * kWordBytes; offset < arguments.bytes;
       offset += thread_count * kWordBytes)
    reduce_vector<Format, 1>(arguments, offset);
}

}  // namespace rankfold::cuda
