#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "core/types.h"

namespace rankfold {

inline constexpr int kAnyRank = RANKFOLD_ANY_RANK;

// The arguments of a call that must match on all ranks.
struct CollectiveSignature {
  uint64_t count = 0;  // With variable counts: their total if all ranks know it, otherwise 0.
  int32_t root = 0;    // The peer, for send and recv.
  Collective collective = Collective::barrier;
  uint8_t type = RANKFOLD_OPAQUE8;
  Op op = Op::none;
  bool has_variable_counts = false;

  bool operator==(const CollectiveSignature&) const = default;
  size_t bytes() const { return has_variable_counts ? 0 : count * kTypes[type].size; }
};
static_assert(sizeof(CollectiveSignature) == 16);

// "all_reduce(count 8, fp32, sum)"
std::string to_string(CollectiveSignature signature);

// Sequence numbers start at 1. Collectives are counted per communicator; sends and receives per peer and
// direction.
struct SequencedCall {
  uint64_t sequence_number;
  CollectiveSignature signature;
  bool operator==(const SequencedCall&) const = default;
};

struct Block {
  size_t offset = 0;
  size_t bytes = 0;
  size_t end() const { return offset + bytes; }
  bool operator==(const Block&) const = default;
};

enum class Overlap : uint8_t {
  none,
  in_place,
  partial,  // The buffers overlap in another way, so the call reads a copy of the input.
};

inline bool spans_overlap(const std::byte* first, size_t first_bytes, const std::byte* second,
                          size_t second_bytes) {
  const auto a = reinterpret_cast<uintptr_t>(first);
  const auto b = reinterpret_cast<uintptr_t>(second);
  return std::max(a, b) < std::min(a + first_bytes, b + second_bytes);
}

struct CollectiveArgs {
  CollectiveSignature signature;
  const std::byte* input = nullptr;
  std::byte* output = nullptr;
  // One per rank, for a buffer with variable counts. Otherwise empty.
  std::span<const Block> input_blocks{};
  std::span<const Block> output_blocks{};
  uint64_t factor = 0;  // See Operands::factors.
  Overlap overlap = Overlap::none;
  size_t input_bytes = 0;  // From the start of each buffer to the end of its last block.
  size_t output_bytes = 0;

  // The byte range of `chunk` out of `chunks`. No other code maps chunks to bytes.
  Block get_input_chunk(int chunk, int chunks) const;
  Block get_output_chunk(int chunk, int chunks) const;
};

// Arguments for an internal call on the single buffer `data`. A reduction takes the maximum of each byte.
CollectiveArgs make_byte_collective(std::span<std::byte> data, Collective collective, int root);

}  // namespace rankfold
