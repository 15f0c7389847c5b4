#include "bench/pattern.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <random>

namespace rankfold::bench {
namespace {

// Each rank generates the values of all ranks, so large jobs use a shorter period. Both periods are prime.
size_t get_period(int rank_count) { return rank_count <= 32 ? 4099 : 251; }

struct FloatFormat {
  int exponent_bits;
  int fraction_bits;
};

std::optional<FloatFormat> get_float_format(rankfold_type type) {
  constexpr std::array<FloatFormat, 6> kFormats{{{4, 3}, {5, 2}, {5, 10}, {8, 7}, {8, 23}, {11, 52}}};
  if (type < RANKFOLD_FP8_E4M3 || type > RANKFOLD_FP64) return std::nullopt;
  return kFormats[type - RANKFOLD_FP8_E4M3];
}

// Returns the bit pattern of `value`, an integer that `type` represents exactly.
uint64_t encode(int64_t value, rankfold_type type) {
  const std::optional<FloatFormat> format = get_float_format(type);
  if (!format || value == 0) return value;
  const uint64_t magnitude = std::abs(value);
  const int exponent = std::bit_width(magnitude) - 1;
  const uint64_t biased = exponent + (1 << (format->exponent_bits - 1)) - 1;
  const uint64_t fraction =
      (magnitude - (uint64_t{1} << exponent)) << (63 - exponent) >> (63 - format->fraction_bits);
  const uint64_t sign = value < 0 ? 1 : 0;
  return (sign << format->exponent_bits | biased) << format->fraction_bits | fraction;
}

int get_unused_bit_count(rankfold_type type) {
  return 64 - 8 * static_cast<int>(std::min<size_t>(rankfold_type_size(type), 8));
}

bool is_signed(rankfold_type type) { return (type - RANKFOLD_INT8) % 2 == 0; }

// Decodes a value of integer `type` stored in the most significant bits of `bits`.
int64_t decode_high_bits(uint64_t bits, rankfold_type type) {
  const int unused_bits = get_unused_bit_count(type);
  return is_signed(type) ? static_cast<int64_t>(bits) >> unused_bits
                         : static_cast<int64_t>(bits >> unused_bits);
}

// Pairs of ranks get values symmetric around a common center, so the average is an integer.
int64_t make_average_operand(size_t position, uint64_t rotated_rank, int rank_count,
                             uint64_t max_exact_integer) {
  const uint64_t range = std::min<uint64_t>(max_exact_integer / 2, 61);
  const auto distance = static_cast<int64_t>(1 + (position * 7 + rotated_rank / 2 * 3) % range);
  const bool is_unpaired = rotated_rank % 2 == 0 && rotated_rank + 1 == static_cast<uint64_t>(rank_count);
  return static_cast<int64_t>(position % (range + 1)) + (is_unpaired             ? 0
                                                         : rotated_rank % 2 == 0 ? distance
                                                                                 : -distance);
}

// Generates one period of `rank`'s input. Floating-point values are small integers, so every partial result
// is exact in any reduction order.
std::vector<int64_t> generate_values(rankfold_type type, std::optional<rankfold_op> op, int rank,
                                     int rank_count) {
  std::mt19937_64 random(rank);
  const std::optional<FloatFormat> format = get_float_format(type);
  std::vector<int64_t> values(get_period(rank_count));
  for (size_t position = 0; position < values.size(); ++position) {
    const uint64_t bits = random() << get_unused_bit_count(type);
    int64_t& value = values[position];
    if (!format || !op) {
      value = decode_high_bits(bits, type);
      if (op == RANKFOLD_PROD) value |= 1;  // Even factors would make most products wrap to 0.
      continue;
    }
    const uint64_t max_exact_integer = uint64_t{op == kScaledSum ? 1U : 2U} << format->fraction_bits;
    const uint64_t rotated_rank = (position + rank) % rank_count;
    if (op == RANKFOLD_PROD) {
      value = (rotated_rank < 3 ? 1 + static_cast<int64_t>(random() % 2) : 1) * (random() % 2 == 0 ? 1 : -1);
    } else if (op == RANKFOLD_AVG) {
      value = make_average_operand(position, rotated_rank, rank_count, max_exact_integer);
    } else if (op == RANKFOLD_SUM || op == kScaledSum) {  // NOLINT(misc-redundant-expression): they differ.
      value =
          rotated_rank < max_exact_integer
              ? static_cast<int64_t>(random() % (std::max<uint64_t>(max_exact_integer / rank_count, 1) + 1))
              : 0;
    } else {
      value =
          static_cast<int64_t>(random() % (2 * max_exact_integer)) - static_cast<int64_t>(max_exact_integer);
    }
  }
  return values;
}

int64_t combine(int64_t a, int64_t b, rankfold_type type, rankfold_op op) {
  if (op == RANKFOLD_SUM || op == RANKFOLD_AVG || op == kScaledSum)
    return static_cast<int64_t>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
  if (op == RANKFOLD_PROD) return static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
  if (op == RANKFOLD_BIT_AND) return a & b;
  if (op == RANKFOLD_BIT_OR) return a | b;
  if (op == RANKFOLD_BIT_XOR) return a ^ b;
  const bool a_is_less =
      type == RANKFOLD_UINT64 ? static_cast<uint64_t>(a) < static_cast<uint64_t>(b) : a < b;
  return a_is_less == (op == RANKFOLD_MIN) ? a : b;
}

// An integer sum wraps before it is divided.
int64_t compute_average(int64_t sum, rankfold_type type, int rank_count) {
  if (get_float_format(type)) return sum / rank_count;
  const int64_t wrapped = decode_high_bits(static_cast<uint64_t>(sum) << get_unused_bit_count(type), type);
  return is_signed(type) ? wrapped / rank_count
                         : static_cast<int64_t>(static_cast<uint64_t>(wrapped) / rank_count);
}

}  // namespace

template <class Value>
Pattern::Pattern(rankfold_type type, size_t length, Value get_value)
    : element_bytes_(rankfold_type_size(type)), period_(length * element_bytes_) {
  for (size_t position = 0; position < length; ++position) {
    const std::array<uint64_t, 2> words{get_value(position), ~get_value(position)};
    std::memcpy(&period_[position * element_bytes_], words.data(), element_bytes_);
  }
}

Pattern Pattern::make_input(rankfold_type type, std::optional<rankfold_op> op, int rank, int rank_count) {
  const std::vector<int64_t> values = generate_values(type, op, rank, rank_count);
  return {type, values.size(),
          [&](size_t position) { return op ? encode(values[position], type) : values[position]; }};
}

Pattern Pattern::make_reduction(rankfold_type type, rankfold_op op, int rank_count) {
  std::vector<int64_t> totals;
  for (int rank = 0; rank < rank_count; ++rank) {
    std::vector<int64_t> values = generate_values(type, op, rank, rank_count);
    for (size_t i = 0; i < values.size(); ++i) {
      if (op == kScaledSum) values[i] = combine(values[i], get_scale_factor(rank), type, RANKFOLD_PROD);
      if (rank > 0) values[i] = combine(totals[i], values[i], type, op);
    }
    totals = std::move(values);
  }
  if (op == RANKFOLD_AVG) {
    for (int64_t& total : totals) total = compute_average(total, type, rank_count);
  }
  return {type, totals.size(), [&](size_t position) { return encode(totals[position], type); }};
}

std::span<const std::byte> Pattern::get_element(size_t position) const {
  return std::span(period_).subspan(position * element_bytes_ % period_.size(), element_bytes_);
}

void Pattern::fill(std::span<std::byte> buffer, size_t position) const {
  for (size_t byte_offset = 0, start = position * element_bytes_ % period_.size();
       byte_offset < buffer.size(); start = 0) {
    const size_t bytes = std::min(period_.size() - start, buffer.size() - byte_offset);
    std::memcpy(&buffer[byte_offset], &period_[start], bytes);
    byte_offset += bytes;
  }
}

Pattern::Mismatches Pattern::compare(std::span<const std::byte> buffer, size_t position) const {
  Mismatches mismatches;
  for (size_t byte_offset = 0, start = position * element_bytes_ % period_.size();
       byte_offset < buffer.size(); start = 0) {
    const size_t bytes = std::min(period_.size() - start, buffer.size() - byte_offset);
    const bool is_equal = std::memcmp(&buffer[byte_offset], &period_[start], bytes) == 0;
    for (size_t offset = 0; !is_equal && offset < bytes; offset += element_bytes_) {
      if (std::memcmp(&buffer[byte_offset + offset], &period_[start + offset], element_bytes_) == 0) continue;
      if (mismatches.count++ == 0) mismatches.first = (byte_offset + offset) / element_bytes_;
    }
    byte_offset += bytes;
  }
  return mismatches;
}

}  // namespace rankfold::bench
