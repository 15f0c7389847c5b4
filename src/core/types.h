// Data types, reduction operators and collectives, with their properties.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "rankfold/rankfold.h"

namespace rankfold {

enum class TypeFamily : uint8_t { integer, floating, opaque };

struct TypeInfo {
  std::string_view name;
  uint8_t size;
  TypeFamily family;
};

inline constexpr std::array<TypeInfo, 16> kTypes{{
    {"int8", 1, TypeFamily::integer},
    {"uint8", 1, TypeFamily::integer},
    {"int16", 2, TypeFamily::integer},
    {"uint16", 2, TypeFamily::integer},
    {"int32", 4, TypeFamily::integer},
    {"uint32", 4, TypeFamily::integer},
    {"int64", 8, TypeFamily::integer},
    {"uint64", 8, TypeFamily::integer},
    {"fp8e4m3", 1, TypeFamily::floating},
    {"fp8e5m2", 1, TypeFamily::floating},
    {"fp16", 2, TypeFamily::floating},
    {"bf16", 2, TypeFamily::floating},
    {"fp32", 4, TypeFamily::floating},
    {"fp64", 8, TypeFamily::floating},
    {"opaque8", 1, TypeFamily::opaque},
    {"opaque128", 16, TypeFamily::opaque},
}};

// The first eight have the values of the C API's constants.
enum class Op : uint8_t { sum, prod, min, max, avg, bit_and, bit_or, bit_xor, premul_sum, none };

inline constexpr std::array<std::string_view, 10> kOpNames{
    "sum", "prod", "min", "max", "avg", "bit_and", "bit_or", "bit_xor", "premul_sum", "none"};

enum class Collective : uint8_t {
  all_reduce,
  reduce,
  broadcast,
  all_gather,
  reduce_scatter,
  all_to_all,
  gather,
  scatter,
  barrier,
  send,
  recv,
};

// The contents of a collective's input or output buffer.
enum class BufferLayout : uint8_t { none, vector, local_block, all_blocks };

struct CollectiveInfo {
  std::string_view name;
  BufferLayout input;
  BufferLayout output;
  bool reduces = false;
  bool input_at_root_only = false;
  bool output_at_root_only = false;

  constexpr bool is_rooted() const { return input_at_root_only || output_at_root_only; }
  constexpr bool has_blocks() const {
    return input == BufferLayout::all_blocks || output == BufferLayout::all_blocks;
  }
};

inline constexpr std::array<CollectiveInfo, 11> kCollectives{{
    {"all_reduce", BufferLayout::vector, BufferLayout::vector, true},
    {"reduce", BufferLayout::vector, BufferLayout::vector, true, false, true},
    {"broadcast", BufferLayout::vector, BufferLayout::vector, false, true},
    {"all_gather", BufferLayout::local_block, BufferLayout::all_blocks},
    {"reduce_scatter", BufferLayout::all_blocks, BufferLayout::local_block, true},
    {"all_to_all", BufferLayout::all_blocks, BufferLayout::all_blocks},
    {"gather", BufferLayout::local_block, BufferLayout::all_blocks, false, false, true},
    {"scatter", BufferLayout::all_blocks, BufferLayout::local_block, false, true},
    {"barrier", BufferLayout::none, BufferLayout::none},
    {"send", BufferLayout::vector, BufferLayout::none},
    {"recv", BufferLayout::none, BufferLayout::vector},
}};

constexpr const CollectiveInfo& get_info(Collective collective) {
  return kCollectives[static_cast<size_t>(collective)];
}

constexpr std::optional<Collective> find_collective(std::string_view name) {
  for (size_t index = 0; index < kCollectives.size(); ++index) {
    if (kCollectives[index].name == name) return static_cast<Collective>(index);
  }
  return std::nullopt;
}

constexpr bool is_point_to_point(Collective collective) {
  return collective == Collective::send || collective == Collective::recv;
}

inline constexpr size_t kKiB = 1024;
inline constexpr size_t kMiB = 1024 * kKiB;
inline constexpr size_t kCacheLine = 64;

constexpr size_t round_up(size_t value, size_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

}  // namespace rankfold
