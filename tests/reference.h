// Scalar reference implementation of the reductions, and random test data. Shares no code with the library.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "rankfold/rankfold.h"

namespace reference {

using Bytes = std::vector<std::byte>;

// Stands for an operator from rankfold_op_create_premul_sum.
inline constexpr rankfold_op kPremulSum = 8;

size_t get_type_size(rankfold_type type);

inline bool is_float(rankfold_type type) { return type >= RANKFOLD_FP8_E4M3 && type <= RANKFOLD_FP64; }

// A binary floating-point format. A code is a bit pattern without its sign bit.
struct FloatFormat {
  int exponent_bits;
  int fraction_bits;

  static FloatFormat from_type(rankfold_type type);

  uint64_t get_sign_mask() const { return uint64_t{1} << (exponent_bits + fraction_bits); }
  // The code of infinity, or of NaN for E4M3, which has no infinity.
  uint64_t get_overflow_code() const {
    return exponent_bits == 4 ? 0x7f : (get_sign_mask() - 1) >> fraction_bits << fraction_bits;
  }

  // The value of `code` if no exponent were reserved for infinity and NaN.
  double decode_magnitude(uint64_t code) const;
  double decode(uint64_t bits) const;
  // Rounds `value` to nearest, ties to even.
  uint64_t encode(double value) const;
};

// Reduces `inputs`, one per rank, in rank order. Floats narrower than 32 bits accumulate in fp32 and are
// rounded once. kPremulSum needs one of `factors` per rank.
Bytes reduce(const std::vector<Bytes>& inputs, rankfold_type type, rankfold_op op,
             const std::vector<double>& factors = {});

// The SplitMix64 generator. Unlike std::mt19937_64 it is free to seed.
struct SplitMix64 {
  using result_type = uint64_t;
  uint64_t state;

  static constexpr uint64_t min() { return 0; }
  static constexpr uint64_t max() { return UINT64_MAX; }
  uint64_t operator()() {
    uint64_t bits = state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
  }
};

Bytes make_random_bytes(size_t count, uint64_t seed);

// Most floats have similar magnitudes, so that the summation order changes the result. The rest are arbitrary
// bit patterns and special values.
Bytes make_random_elements(rankfold_type type, size_t count, uint64_t seed);

}  // namespace reference
