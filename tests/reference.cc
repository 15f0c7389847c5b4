#include "reference.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <random>

namespace reference {
namespace {

// Each case has a constant length and is inlined. Sanitizers make a variable-length memcpy slow.
void copy_element(void* destination, const void* source, size_t size) {
  switch (size) {
    case 1:
      return void(std::memcpy(destination, source, 1));
    case 2:
      return void(std::memcpy(destination, source, 2));
    case 4:
      return void(std::memcpy(destination, source, 4));
    default:
      return void(std::memcpy(destination, source, 8));
  }
}

uint64_t load_element(const Bytes& bytes, size_t index, size_t size) {
  uint64_t bits = 0;
  copy_element(&bits, &bytes[index * size], size);
  return bits;
}

template <class Accumulator>
Bytes reduce_floats(const std::vector<Bytes>& inputs, rankfold_type type, rankfold_op op,
                    const std::vector<double>& factors) {
  const FloatFormat format = FloatFormat::from_type(type);
  const size_t size = get_type_size(type);
  Bytes result(inputs[0].size());
  for (size_t index = 0; index < result.size() / size; ++index) {
    Accumulator total = 0;
    for (size_t rank = 0; rank < inputs.size(); ++rank) {
      // volatile forces the product to be rounded before the addition.
      const volatile Accumulator term =
          static_cast<Accumulator>(format.decode(load_element(inputs[rank], index, size))) *
          static_cast<Accumulator>(op == kPremulSum ? factors[rank] : 1);
      const bool is_less = term < total || (term == total && std::signbit(term));
      if (rank == 0 || std::isnan(term)) {
        total = term;
      } else if (op == RANKFOLD_MIN || op == RANKFOLD_MAX) {
        total = !std::isnan(total) && is_less == (op == RANKFOLD_MIN) ? term : total;
      } else {
        total = op == RANKFOLD_PROD ? total * term : total + term;
      }
    }
    const uint64_t bits =
        format.encode(op == RANKFOLD_AVG ? total / static_cast<Accumulator>(inputs.size()) : total);
    copy_element(&result[index * size], &bits, size);
  }
  return result;
}

// Sums and products wrap around.
template <class T>
T combine_integers(T left, T right, rankfold_op op) {
  switch (op) {
    case RANKFOLD_PROD:
      return static_cast<T>(static_cast<uint64_t>(left) * static_cast<uint64_t>(right));
    case RANKFOLD_MIN:
      return left < right ? left : right;
    case RANKFOLD_MAX:
      return left < right ? right : left;
    case RANKFOLD_BIT_AND:
      return left & right;
    case RANKFOLD_BIT_OR:
      return left | right;
    case RANKFOLD_BIT_XOR:
      return left ^ right;
    default:
      return static_cast<T>(static_cast<uint64_t>(left) + static_cast<uint64_t>(right));
  }
}

template <class T>
Bytes reduce_integers(const std::vector<Bytes>& inputs, rankfold_op op, const std::vector<double>& factors) {
  Bytes result(inputs[0].size());
  const size_t count = result.size() / sizeof(T);
  T* const totals = reinterpret_cast<T*>(result.data());
  for (size_t rank = 0; rank < inputs.size(); ++rank) {
    const T* const values = reinterpret_cast<const T*>(inputs[rank].data());
    const auto factor = static_cast<T>(static_cast<int64_t>(op == kPremulSum ? factors[rank] : 1));
    for (size_t index = 0; index < count; ++index) {
      const T term = combine_integers(values[index], factor, RANKFOLD_PROD);
      totals[index] = rank == 0 ? term : combine_integers(totals[index], term, op);
    }
  }
  for (size_t index = 0; op == RANKFOLD_AVG && index < count; ++index)
    totals[index] /= static_cast<T>(inputs.size());
  return result;
}

}  // namespace

size_t get_type_size(rankfold_type type) {
  static constexpr std::array<size_t, 16> kSizes{1, 1, 2, 2, 4, 4, 8, 8, 1, 1, 2, 2, 4, 8, 1, 16};
  return kSizes.at(type);
}

FloatFormat FloatFormat::from_type(rankfold_type type) {
  static constexpr std::array<FloatFormat, 6> kFormats{{{4, 3}, {5, 2}, {5, 10}, {8, 7}, {8, 23}, {11, 52}}};
  return kFormats.at(type - RANKFOLD_FP8_E4M3);
}

double FloatFormat::decode_magnitude(uint64_t code) const {
  const int exponent = static_cast<int>(code >> fraction_bits);
  const uint64_t implicit_bit = uint64_t{1} << fraction_bits;
  const int bias = (1 << (exponent_bits - 1)) - 1;
  return std::ldexp(static_cast<double>(code % implicit_bit + (exponent > 0 ? implicit_bit : 0)),
                    std::max(exponent, 1) - bias - fraction_bits);
}

double FloatFormat::decode(uint64_t bits) const {
  const uint64_t code = bits & (get_sign_mask() - 1);
  const double value = code < get_overflow_code()                          ? decode_magnitude(code)
                       : code == get_overflow_code() && exponent_bits != 4 ? INFINITY
                                                                           : NAN;
  return (bits & get_sign_mask()) != 0 ? -value : value;
}

uint64_t FloatFormat::encode(double value) const {
  if (std::isnan(value)) return get_overflow_code() | uint64_t{1} << (fraction_bits - 1);
  const uint64_t sign = std::signbit(value) ? get_sign_mask() : 0;
  if (std::isinf(value)) return sign | get_overflow_code();
  const int min_exponent = 2 - (1 << (exponent_bits - 1));
  const int exponent = std::max(std::ilogb(value), min_exponent);
  // The significand includes the implicit bit, so adding it to the exponent field also handles subnormals and
  // a carry from rounding.
  const auto significand =
      static_cast<uint64_t>(std::rint(std::ldexp(std::abs(value), fraction_bits - exponent)));
  const uint64_t code = (static_cast<uint64_t>(exponent - min_exponent) << fraction_bits) + significand;
  return sign | std::min(code, get_overflow_code());
}

Bytes reduce(const std::vector<Bytes>& inputs, rankfold_type type, rankfold_op op,
             const std::vector<double>& factors) {
  if (type == RANKFOLD_FP64) return reduce_floats<double>(inputs, type, op, factors);
  if (is_float(type)) return reduce_floats<float>(inputs, type, op, factors);
  static constexpr std::array kReducersByType{reduce_integers<int8_t>,  reduce_integers<uint8_t>,
                                              reduce_integers<int16_t>, reduce_integers<uint16_t>,
                                              reduce_integers<int32_t>, reduce_integers<uint32_t>,
                                              reduce_integers<int64_t>, reduce_integers<uint64_t>};
  return kReducersByType.at(type)(inputs, op, factors);
}

Bytes make_random_bytes(size_t count, uint64_t seed) {
  SplitMix64 random{SplitMix64{seed}()};
  Bytes bytes((count + 7) / 8 * 8);
  for (std::byte *word = bytes.data(), *end = word + bytes.size(); word < end; word += 8) {
    const uint64_t bits = random();
    std::memcpy(word, &bits, 8);
  }
  bytes.resize(count);
  return bytes;
}

Bytes make_random_elements(rankfold_type type, size_t count, uint64_t seed) {
  const size_t size = get_type_size(type);
  Bytes bytes = make_random_bytes(count * size, seed);
  if (!is_float(type)) return bytes;
  const FloatFormat format = FloatFormat::from_type(type);
  const std::array<uint64_t, 6> special_values{0,
                                               format.get_sign_mask(),
                                               1,
                                               format.get_overflow_code(),
                                               format.get_overflow_code() - 1,
                                               format.encode(NAN)};
  SplitMix64 random{~seed};
  std::normal_distribution<double> normal(0, 4);
  for (size_t index = 0; index < count; ++index) {
    const uint64_t category = random() % 32;
    if (category < 3) continue;
    const uint64_t bits =
        category < 6 ? special_values[random() % special_values.size()] : format.encode(normal(random));
    copy_element(&bytes[index * size], &bits, size);
  }
  return bytes;
}

}  // namespace reference
