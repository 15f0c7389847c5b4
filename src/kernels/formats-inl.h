// Number formats. Each unpacks one vector of stored Words into kParts vectors of Lanes to compute on.
// Highway includes this once per instruction set, hence the guard that toggles.
#if defined(RANKFOLD_FORMATS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RANKFOLD_FORMATS_INL_H
#undef RANKFOLD_FORMATS_INL_H
#else
#define RANKFOLD_FORMATS_INL_H
#endif

#include <hwy/highway.h>

#include <limits>

#include "core/types.h"

HWY_BEFORE_NAMESPACE();
namespace rankfold::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
using Tag = hn::ScalableTag<T>;
template <class T>
using Vec = hn::Vec<Tag<T>>;

inline constexpr Tag<float> kF32;
inline constexpr Tag<int32_t> kI32;
inline constexpr Tag<uint32_t> kU32;

template <class T>
struct Native {
  using Word = T;
  using Lane = T;
  static constexpr size_t kParts = 1;
  static HWY_INLINE void unpack(Vec<T> word, Vec<T>* parts) { parts[0] = word; }
  static HWY_INLINE Vec<T> pack(const Vec<T>* parts) { return parts[0]; }
};

// Adds the bias that makes truncating the low `kDropped` bits round to nearest even.
template <int kDropped>
HWY_INLINE Vec<uint32_t> add_rounding(Vec<uint32_t> bits) {
  const auto odd = And(hn::ShiftRight<kDropped>(bits), Set(kU32, 1));
  return Add(Add(bits, Set(kU32, (1U << (kDropped - 1)) - 1)), odd);
}

struct Bf16 {
  using Word = uint32_t;
  using Lane = float;
  static constexpr size_t kParts = 2;
  static HWY_INLINE void unpack(Vec<Word> word, Vec<float>* parts) {
    parts[0] = BitCast(kF32, hn::ShiftLeft<16>(word));
    parts[1] = BitCast(kF32, And(word, Set(kU32, 0xffff0000)));
  }
  static HWY_INLINE Vec<Word> pack(const Vec<float>* parts) {
    return Or(hn::ShiftRight<16>(add_rounding<16>(BitCast(kU32, parts[0]))),
              And(add_rounding<16>(BitCast(kU32, parts[1])), Set(kU32, 0xffff0000)));
  }
};

// A small float. Without infinities (E4M3) only the all-ones pattern is NaN, and overflow gives it.
template <int kExponentBits, int kFractionBits, bool kHasInfinity>
struct Minifloat {
  using Word = uint32_t;
  using Lane = float;
  static constexpr int kBits = 1 + kExponentBits + kFractionBits;
  static constexpr size_t kParts = 32 / kBits;
  static constexpr int kBias = (1 << (kExponentBits - 1)) - 1;
  static constexpr int kDropped = 23 - kFractionBits;
  static constexpr int32_t kRebias = (127 - kBias) << 23;
  static constexpr int32_t kAllOnes = (1 << (kBits - 1)) - 1;
  static constexpr int32_t kOverflow = kHasInfinity ? kAllOnes >> kFractionBits << kFractionBits : kAllOnes;
  static constexpr int32_t kNan = kOverflow | 1 << (kFractionBits - 1);
  // The float whose last bit is worth one subnormal step: adding it lets the hardware round.
  static constexpr int32_t kSubnormalScale = (127 + 24 - kBias - kFractionBits) << 23;

  static HWY_INLINE Vec<float> decode(Vec<Word> word) {
    const auto magnitude = And(BitCast(kI32, word), Set(kI32, kAllOnes));
    const auto scale = Set(kI32, kSubnormalScale);
    const auto subnormal = Sub(BitCast(kF32, Or(magnitude, scale)), BitCast(kF32, scale));
    auto bits = Add(hn::ShiftLeft<kDropped>(magnitude), Set(kI32, kRebias));
    bits = IfThenElse(Lt(magnitude, Set(kI32, 1 << kFractionBits)), BitCast(kI32, subnormal), bits);
    bits = IfThenElse(Lt(magnitude, Set(kI32, kOverflow)), bits, Or(bits, Set(kI32, 0x7f800000)));
    return CopySignToAbs(BitCast(kF32, bits), BitCast(kF32, hn::ShiftLeft<32 - kBits>(word)));
  }
  static HWY_INLINE Vec<Word> encode(Vec<float> value) {
    const auto magnitude = BitCast(kI32, Abs(value));
    const auto scale = Set(kI32, kSubnormalScale);
    const auto subnormal = Sub(BitCast(kI32, Add(Abs(value), BitCast(kF32, scale))), scale);
    const auto rounded = add_rounding<kDropped>(BitCast(kU32, Sub(magnitude, Set(kI32, kRebias))));
    auto code = Min(BitCast(kI32, hn::ShiftRight<kDropped>(rounded)), Set(kI32, kOverflow));
    code = IfThenElse(Lt(magnitude, Set(kI32, kRebias + (1 << 23))), subnormal, code);
    code = IfThenElse(Gt(magnitude, Set(kI32, 0x7f800000)), Set(kI32, kNan), code);
    return Or(BitCast(kU32, code), hn::ShiftLeft<kBits - 1>(hn::ShiftRight<31>(BitCast(kU32, value))));
  }
  static HWY_INLINE void unpack(Vec<Word> word, Vec<float>* parts) {
    for (size_t i = 0; i < kParts; ++i, word = hn::ShiftRight<kBits>(word)) parts[i] = decode(word);
  }
  static HWY_INLINE Vec<Word> pack(const Vec<float>* parts) {
    auto word = encode(parts[kParts - 1]);
    for (size_t i = kParts - 1; i-- > 0;) word = Or(hn::ShiftLeft<kBits>(word), encode(parts[i]));
    return word;
  }
};

#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128
using Fp16 = Minifloat<5, 10, true>;  // Highway's own fallback neither rounds nor keeps NaN.
template <int kExponentBits>
using Fp8 = Minifloat<kExponentBits, 7 - kExponentBits, kExponentBits == 5>;
#else
struct Fp16 {
  using Word = uint16_t;
  using Lane = float;
  static constexpr size_t kParts = 2;
  static constexpr hn::Rebind<uint16_t, Tag<float>> kHalf{};
  static constexpr hn::Rebind<hwy::float16_t, Tag<float>> kF16{};
  static HWY_INLINE void unpack(Vec<Word> word, Vec<float>* parts) {
    parts[0] = PromoteTo(kF32, BitCast(kF16, LowerHalf(kHalf, word)));
    parts[1] = PromoteTo(kF32, BitCast(kF16, UpperHalf(kHalf, word)));
  }
  static HWY_INLINE Vec<Word> pack(const Vec<float>* parts) {
    return Combine(Tag<Word>(), BitCast(kHalf, DemoteTo(kF16, parts[1])),
                   BitCast(kHalf, DemoteTo(kF16, parts[0])));
  }
};

// Converts through the processor's fp16. E5M2 is its upper byte, and E4M3 is its fraction and exponent times
// 256.
template <int kExponentBits>
struct Fp8 {
  using Word = uint16_t;
  using Lane = float;
  static constexpr size_t kParts = 4;
  static constexpr bool kIsE4M3 = kExponentBits == 4;
  static constexpr Tag<Word> kU16{};
  static constexpr Tag<int16_t> kI16{};
  static constexpr int16_t kE4M3Nan = 0x3f80;

  static HWY_INLINE void decode(Vec<Word> upper_byte, Vec<float>* parts) {
    if constexpr (!kIsE4M3) return Fp16::unpack(upper_byte, parts);
    const auto half =
        And(BitCast(kU16, hn::ShiftRight<1>(BitCast(kI16, upper_byte))), Set(kU16, 0x8000 | kE4M3Nan));
    Fp16::unpack(Or(half, And(Add(half, Set(kU16, 0x80)), Set(kU16, 0x4000))), parts);  // Only NaN carries.
    for (size_t i = 0; i < 2; ++i) parts[i] = Mul(parts[i], Set(kF32, 256));
  }
  // Adding a float whose last bit is worth one step of fp8 lets the hardware round, and fp16 then need not.
  static HWY_INLINE Vec<float> round(Vec<float> value) {
    constexpr int32_t kMinExponent = (129 - (1 << (kExponentBits - 1))) << 23;
    const auto power = Min(Max(And(BitCast(kI32, value), Set(kI32, 0x7f800000)), Set(kI32, kMinExponent)),
                           Set(kI32, (127 + 16) << 23));
    const auto rounding_bias = BitCast(kF32, Add(power, Set(kI32, (16 + kExponentBits) << 23 | 1 << 22)));
    const auto rounded =
        Or(Sub(Add(value, rounding_bias), rounding_bias), And(value, SignBit(kF32)));  // Zero keeps its sign.
    return kIsE4M3 ? Mul(rounded, Set(kF32, 1.0F / 256)) : rounded;
  }
  static HWY_INLINE Vec<Word> encode(const Vec<float>* parts) {
    const Vec<float> rounded[]{round(parts[0]), round(parts[1])};
    const auto half = Fp16::pack(rounded);
    if constexpr (!kIsE4M3) return half;
    const auto magnitude = Min(BitCast(kI16, And(half, Set(kU16, 0x7fff))), Set(kI16, kE4M3Nan));
    return Or(And(half, Set(kU16, 0x8000)), BitCast(kU16, hn::ShiftLeft<1>(magnitude)));
  }
  static HWY_INLINE void unpack(Vec<Word> word, Vec<float>* parts) {
    decode(hn::ShiftLeft<8>(word), parts);
    decode(And(word, Set(kU16, 0xff00)), parts + 2);
  }
  static HWY_INLINE Vec<Word> pack(const Vec<float>* parts) {
    return Or(hn::ShiftRight<8>(encode(parts)), encode(parts + 2));
  }
};
#endif

// For MIN and MAX: maps a float to an integer with the same order, -0 below +0, and every NaN beyond all
// numbers.
template <class Bits, int kFractionBits, bool kHasInfinity, Op kOp>
struct Ordered {
  using Word = Bits;
  using Lane = Bits;
  static constexpr size_t kParts = 1;
  static constexpr Tag<Bits> kBits{};
  static constexpr Bits kMagnitude = std::numeric_limits<Bits>::max();
  static constexpr Bits kMaxNonNan =
      kHasInfinity ? kMagnitude >> kFractionBits << kFractionBits : kMagnitude - 1;
  static constexpr Bits kNan = kHasInfinity ? kMaxNonNan | Bits{1} << (kFractionBits - 1) : kMagnitude;
  // Adding it wraps the NaNs at one end of the range around to the other.
  static constexpr Bits kRotation = kOp == Op::min ? kMagnitude - kMaxNonNan : kMaxNonNan - kMagnitude;

  static HWY_INLINE Vec<Bits> mirror_negatives(Vec<Bits> bits) {
    return Xor(bits, IfThenElseZero(Lt(bits, Zero(kBits)), Set(kBits, kMagnitude)));
  }
  static HWY_INLINE void unpack(Vec<Bits> word, Vec<Bits>* parts) {
    parts[0] = Add(mirror_negatives(word), Set(kBits, kRotation));
  }
  static HWY_INLINE Vec<Bits> pack(const Vec<Bits>* parts) {
    const auto word = mirror_negatives(Sub(parts[0], Set(kBits, kRotation)));
    return IfThenElse(Gt(And(word, Set(kBits, kMagnitude)), Set(kBits, kMaxNonNan)), Set(kBits, kNan), word);
  }
};

}  // namespace
}  // namespace rankfold::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
