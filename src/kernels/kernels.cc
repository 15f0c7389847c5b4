// Highway compiles this file once per instruction set.
#include "kernels/kernels.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <limits>
#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/kernels.cc"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/formats-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rankfold::HWY_NAMESPACE {
namespace {

// ---- Operators ----

template <class T>
struct Lanes {
  explicit HWY_INLINE Lanes(Vec<T> vector) { StoreU(vector, Tag<T>(), values.data()); }
  HWY_INLINE Vec<T> vector() const { return LoadU(Tag<T>(), values.data()); }
  std::array<T, hn::MaxLanes(Tag<T>())> values;
};

template <class T>
HWY_INLINE Vec<T> multiply(Vec<T> a, Vec<T> b) {
  if constexpr (sizeof(T) == 1) {  // Highway has no 8-bit Mul; the compiler vectorises this.
    Lanes<T> product(a);
    const Lanes<T> other(b);
    for (size_t i = 0; i < other.values.size(); ++i) product.values[i] *= other.values[i];
    return product.vector();
  } else {
    return Mul(a, b);
  }
}

template <class T>
HWY_INLINE Vec<T> divide(Vec<T> sum, uint32_t divisor) {
  if constexpr (std::is_floating_point_v<T>) {
    return Div(sum, Set(Tag<T>(), static_cast<T>(divisor)));
  } else if constexpr (sizeof(T) == 8) {
    // Division is many times slower than this multiplication, whose result is at most 1 below the quotient.
    const uint64_t reciprocal = UINT64_MAX / divisor;
    Lanes<T> lanes(sum);
    for (T& value : lanes.values) {
      const uint64_t sign = std::is_signed_v<T> ? static_cast<int64_t>(value) >> 63 : 0;
      const uint64_t magnitude = (value ^ sign) - sign;
      uint64_t quotient = 0;
      hwy::Mul128(magnitude, reciprocal, &quotient);
      quotient += magnitude - quotient * divisor >= divisor ? 1 : 0;
      value = static_cast<T>((quotient ^ sign) - sign);
    }
    return lanes.vector();
  } else {
    // With the reciprocal rounded up by this much, the product truncates to the exact quotient, and
    // vectorises.
    using Exact = std::conditional_t<sizeof(T) == 4, double, float>;
    const Exact reciprocal = (1 + 8 * std::numeric_limits<Exact>::epsilon()) / static_cast<Exact>(divisor);
    Lanes<T> lanes(sum);
    for (T& value : lanes.values) value = static_cast<T>(static_cast<Exact>(value) * reciprocal);
    return lanes.vector();
  }
}

template <class T, Op kOp>
HWY_INLINE Vec<T> combine(Vec<T> a, Vec<T> b) {
  if constexpr (kOp == Op::prod) {
    return multiply<T>(a, b);
  } else if constexpr (kOp == Op::min) {
    return Min(a, b);
  } else if constexpr (kOp == Op::max) {
    return Max(a, b);
  } else if constexpr (kOp == Op::bit_and) {
    return And(a, b);
  } else if constexpr (kOp == Op::bit_or) {
    return Or(a, b);
  } else if constexpr (kOp == Op::bit_xor) {
    return Xor(a, b);
  } else {
    return Add(a, b);
  }
}

template <class T, Op kOp>
HWY_INLINE Vec<T> scale(Vec<T> value, const Operands& operands, size_t source) {
  if constexpr (kOp != Op::premul_sum) {
    return value;
  } else if constexpr (std::is_floating_point_v<T>) {
    return Mul(value, Set(Tag<T>(), static_cast<T>(std::bit_cast<double>(operands.factors[source]))));
  } else {
    return multiply<T>(value, Set(Tag<T>(), static_cast<T>(operands.factors[source])));
  }
}

template <class T, Op kOp>
HWY_INLINE Vec<T> finalize(Vec<T> value, const Operands& operands) {
  if constexpr (kOp == Op::avg) value = divide<T>(value, operands.divisor);
  if constexpr (std::is_floating_point_v<T>) {
    // Which NaN an instruction gives differs between processors and operand orders.
    value = IfThenElse(IsNaN(value), Set(Tag<T>(), std::numeric_limits<T>::quiet_NaN()), value);
  }
  return value;
}

// ---- Memory ----

// The bytes processed during the latency of one line from another chiplet or from memory.
constexpr size_t kPrefetchDistance = 4 * kKiB;

template <class Word>
constexpr size_t kVectorBytes = hn::MaxLanes(Tag<Word>()) * sizeof(Word);

template <class Word, size_t kCount>
struct WholeVectors {
  static constexpr size_t kVectors = kCount;
  size_t prefetch_distance;
  static HWY_INLINE Vec<Word> load(const std::byte* input) {
    return LoadU(Tag<Word>(), reinterpret_cast<const Word*>(input));
  }
  static HWY_INLINE void store(Vec<Word> word, std::byte* output) {
    StoreU(word, Tag<Word>(), reinterpret_cast<Word*>(output));
  }
  static HWY_INLINE void store_non_temporal(Vec<Word> word, std::byte* output) {
    if (reinterpret_cast<uintptr_t>(output) % kVectorBytes<Word> != 0) return store(word, output);
    Stream(word, Tag<Word>(), reinterpret_cast<Word*>(output));
  }
};

// Edges use no non-temporal stores, and so need no fence.
template <class Word>
struct EdgeVector : WholeVectors<Word, 1> {
  static HWY_INLINE void store_non_temporal(Vec<Word> word, std::byte* output) {
    WholeVectors<Word, 1>::store(word, output);
  }
};

template <class Word>
struct PartialVector {
  static constexpr size_t kVectors = 1;
  size_t bytes;
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  static constexpr Tag<uint8_t> kU8{};
  HWY_INLINE Vec<Word> load(const std::byte* input) const {
    return BitCast(Tag<Word>(), MaskedLoad(FirstN(kU8, bytes), kU8, reinterpret_cast<const uint8_t*>(input)));
  }
  HWY_INLINE void store(Vec<Word> word, std::byte* output) const {
    BlendedStore(BitCast(kU8, word), FirstN(kU8, bytes), kU8, reinterpret_cast<uint8_t*>(output));
  }
#else
  HWY_INLINE Vec<Word> load(const std::byte* input) const {
    Lanes<Word> lanes(Zero(Tag<Word>()));
    std::memcpy(lanes.values.data(), input, bytes);
    return lanes.vector();
  }
  HWY_INLINE void store(Vec<Word> word, std::byte* output) const {
    const Lanes<Word> lanes(word);
    std::memcpy(output, lanes.values.data(), bytes);
  }
#endif
  HWY_INLINE void store_non_temporal(Vec<Word> word, std::byte* output) const { store(word, output); }
};

// ---- The kernel ----

template <class Format, Op kOp, class Access>
HWY_INLINE void reduce_block(const Operands& operands, size_t offset, Access access) {
  using Lane = typename Format::Lane;
  using Word = typename Format::Word;
  constexpr size_t kStep = kVectorBytes<Word>;
  constexpr size_t kLaneVectors = Access::kVectors * Format::kParts;
  const auto read = [&](size_t source, Vec<Lane>* lanes_out) HWY_ATTR {
    for (size_t v = 0; v < Access::kVectors; ++v) {
      const std::byte* input = operands.sources[source] + offset + v * kStep;
      if constexpr (Access::kVectors > 1) {
        if (v * kStep % kCacheLine == 0) hwy::Prefetch(input + access.prefetch_distance);
      }
      Format::unpack(access.load(input), lanes_out + v * Format::kParts);
    }
    for (size_t i = 0; i < kLaneVectors; ++i) lanes_out[i] = scale<Lane, kOp>(lanes_out[i], operands, source);
  };

  Vec<Lane> total[kLaneVectors];  // Not std::array, whose constructor lacks the target's attributes.
  read(0, total);
  for (size_t source = 1; kOp != Op::none && source < operands.source_count; ++source) {
    Vec<Lane> next[kLaneVectors];
    read(source, next);
    for (size_t i = 0; i < kLaneVectors; ++i) total[i] = combine<Lane, kOp>(total[i], next[i]);
  }
  for (size_t i = 0; i < kLaneVectors; ++i) total[i] = finalize<Lane, kOp>(total[i], operands);

  Vec<Word> words[Access::kVectors];
  for (size_t v = 0; v < Access::kVectors; ++v) words[v] = Format::pack(&total[v * Format::kParts]);
  for (size_t target = 0; target < operands.non_temporal_count; ++target) {
    std::byte* output = operands.non_temporal_targets[target] + offset;
    for (size_t v = 0; v < Access::kVectors; ++v) access.store_non_temporal(words[v], output + v * kStep);
  }
  for (size_t target = 0; target < operands.temporal_count; ++target) {
    std::byte* output = operands.temporal_targets[target] + offset;
    for (size_t v = 0; v < Access::kVectors; ++v) access.store(words[v], output + v * kStep);
  }
}

template <class Format, Op kOp>
HWY_NOINLINE HWY_FLATTEN void reduce_edge(const Operands& operands, size_t offset, size_t end) {
  using Word = typename Format::Word;
  for (; offset + kVectorBytes<Word> <= end; offset += kVectorBytes<Word>)
    reduce_block<Format, kOp>(operands, offset, EdgeVector<Word>{});
  if (offset < end) reduce_block<Format, kOp>(operands, offset, PartialVector<Word>{end - offset});
}

template <class Format, Op kOp, size_t kElementBytes>
HWY_NOINLINE HWY_FLATTEN void reduce_body(const Operands& original, size_t offset, size_t end) {
  using Blocks = WholeVectors<typename Format::Word, Format::kParts == 4 ? 1 : 4>;
  constexpr size_t kBlockBytes = Blocks::kVectors * kVectorBytes<typename Format::Word>;
  const Operands operands = original;  // A copy that no store can alias stays in registers.
  const std::byte* aligned_target =
      operands.non_temporal_count > 0 ? operands.non_temporal_targets[0] : operands.temporal_targets[0];
  const size_t head = -reinterpret_cast<uintptr_t>(aligned_target + offset) % kCacheLine;
  if (head != 0 && head % kElementBytes == 0) {
    reduce_edge<Format, kOp>(original, offset, offset + head);
    offset += head;
  }
  for (size_t prefetch_offset = offset; prefetch_offset < std::min(offset + kPrefetchDistance, end);
       prefetch_offset += kCacheLine) {
    for (size_t source = 0; source < operands.source_count; ++source)
      hwy::Prefetch(operands.sources[source] + prefetch_offset);
  }
  // Never prefetch past `end`: an unmapped page costs a page-table walk for each line.
  for (; offset + kBlockBytes <= end; offset += kBlockBytes)
    reduce_block<Format, kOp>(operands, offset,
                              Blocks{std::min(kPrefetchDistance, end - offset - kBlockBytes)});
  if (offset < end) reduce_edge<Format, kOp>(original, offset, end);
  if (operands.non_temporal_count > 0) hwy::FlushStream();
}

template <class Format, Op kOp, size_t kElementBytes>
void reduce(const Operands& operands, size_t begin, size_t end) {
  if (end - begin < 4 * kCacheLine) return reduce_edge<Format, kOp>(operands, begin, end);
  reduce_body<Format, kOp, kElementBytes>(operands, begin, end);
}

// ---- Conversions between a narrow float and fp32, with one element in each word ----

template <class Format, class Narrow>
void widen(const std::byte* input, float* output, size_t count) {
  constexpr size_t kLaneCount = hn::MaxLanes(kF32);
  for (size_t offset = 0; offset < count; offset += kLaneCount) {
    std::array<Narrow, kLaneCount> narrow{};
    offset + kLaneCount <= count
        ? std::memcpy(&narrow, input + offset * sizeof(Narrow), sizeof narrow)
        : std::memcpy(&narrow, input + offset * sizeof(Narrow), (count - offset) * sizeof(Narrow));
    Vec<float> parts[Format::kParts];
    Format::unpack(PromoteTo(kU32, LoadU(hn::Rebind<Narrow, Tag<float>>(), narrow.data())), parts);
    StoreU(parts[0], kF32, output + offset);
  }
}

template <class Format, class Narrow>
void narrow(const float* input, std::byte* output, size_t count) {
  constexpr hn::Rebind<Narrow, Tag<float>> kNarrow;
  for (size_t offset = 0; offset < count; offset += hn::MaxLanes(kF32)) {
    Vec<float> parts[Format::kParts];
    for (Vec<float>& part : parts) part = LoadU(kF32, input + offset);
    StoreU(TruncateTo(kNarrow, Format::pack(parts)), kNarrow, reinterpret_cast<Narrow*>(output) + offset);
  }
}

template <class Format, class Narrow>
Conversions make_conversions() {
  return {widen<Format, Narrow>, narrow<Format, Narrow>};
}

// `SumFormat` serves all operators for which signedness makes no difference.
template <size_t kBytes, class SumFormat, class AvgFormat, class MinFormat, class MaxFormat>
Kernel select_arithmetic_kernel(Op op) {
  switch (op) {
    case Op::prod:
      return reduce<SumFormat, Op::prod, kBytes>;
    case Op::min:
      return reduce<MinFormat, Op::min, kBytes>;
    case Op::max:
      return reduce<MaxFormat, Op::max, kBytes>;
    case Op::avg:
      return reduce<AvgFormat, Op::avg, kBytes>;
    case Op::premul_sum:
      return reduce<SumFormat, Op::premul_sum, kBytes>;
    default:
      return reduce<SumFormat, Op::sum, kBytes>;
  }
}

template <class T>
Kernel select_integer_kernel(Op op) {
  return select_arithmetic_kernel<sizeof(T), Native<std::make_unsigned_t<T>>, Native<T>, Native<T>,
                                  Native<T>>(op);
}

template <class Format, class Bits, int kFractionBits, bool kHasInfinity = true>
Kernel select_float_kernel(Op op) {
  return select_arithmetic_kernel<sizeof(Bits), Format, Format,
                                  Ordered<Bits, kFractionBits, kHasInfinity, Op::min>,
                                  Ordered<Bits, kFractionBits, kHasInfinity, Op::max>>(op);
}

}  // namespace

// The reduction kernel's prefetches and target lists would cost a plain copy a fifth of its speed.
void copy_vectors_for_target(std::byte* target, const std::byte* source, size_t bytes) {
  using Block = WholeVectors<uint64_t, 4>;
  constexpr size_t kStep = kVectorBytes<uint64_t>;
  constexpr size_t kBlockBytes = Block::kVectors * kStep;
  size_t offset = std::min(bytes, -reinterpret_cast<uintptr_t>(target) % kCacheLine);
  std::memmove(target, source, offset);
  for (; offset + kBlockBytes <= bytes; offset += kBlockBytes) {
    Vec<uint64_t> words[Block::kVectors];
    for (size_t v = 0; v < Block::kVectors; ++v) words[v] = Block::load(source + offset + v * kStep);
    for (size_t v = 0; v < Block::kVectors; ++v) Block::store(words[v], target + offset + v * kStep);
  }
  std::memmove(target + offset, source + offset, bytes - offset);
}

Conversions select_conversions(rankfold_type type) {
  if (type == RANKFOLD_FP8_E4M3) return make_conversions<Minifloat<4, 3, false>, uint8_t>();
  if (type == RANKFOLD_FP8_E5M2) return make_conversions<Minifloat<5, 2, true>, uint8_t>();
  return type == RANKFOLD_FP16 ? make_conversions<Minifloat<5, 10, true>, uint16_t>()
                               : make_conversions<Bf16, uint16_t>();
}

Kernel select_kernel(rankfold_type type, Op op) {
  if (op == Op::none) return reduce<Native<uint64_t>, Op::none, 1>;
  if (op == Op::bit_and) return reduce<Native<uint64_t>, Op::bit_and, 1>;
  if (op == Op::bit_or) return reduce<Native<uint64_t>, Op::bit_or, 1>;
  if (op == Op::bit_xor) return reduce<Native<uint64_t>, Op::bit_xor, 1>;
  static constexpr std::array<Kernel (*)(Op), RANKFOLD_FP64 + 1> kByType{
      select_integer_kernel<int8_t>,
      select_integer_kernel<uint8_t>,
      select_integer_kernel<int16_t>,
      select_integer_kernel<uint16_t>,
      select_integer_kernel<int32_t>,
      select_integer_kernel<uint32_t>,
      select_integer_kernel<int64_t>,
      select_integer_kernel<uint64_t>,
      select_float_kernel<Fp8<4>, int8_t, 3, false>,
      select_float_kernel<Fp8<5>, int8_t, 2>,
      select_float_kernel<Fp16, int16_t, 10>,
      select_float_kernel<Bf16, int16_t, 7>,
      select_float_kernel<Native<float>, int32_t, 23>,
      select_float_kernel<Native<double>, int64_t, 52>,
  };
  return kByType.at(type)(op);
}

}  // namespace rankfold::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rankfold {

HWY_EXPORT(select_kernel);
HWY_EXPORT(select_conversions);
HWY_EXPORT(copy_vectors_for_target);

void copy_vectors(std::byte* target, const std::byte* source, size_t bytes) {
  HWY_DYNAMIC_DISPATCH(copy_vectors_for_target)(target, source, bytes);
}

Conversions find_conversions(rankfold_type type) { return HWY_DYNAMIC_DISPATCH(select_conversions)(type); }

Kernel find_kernel(rankfold_type type, Op op) { return HWY_DYNAMIC_DISPATCH(select_kernel)(type, op); }

}  // namespace rankfold
#endif
