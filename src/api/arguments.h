// Validates the arguments of a collective or point-to-point C function, and fills in a Request.
#pragma once

#include <algorithm>

#include "bootstrap/all_gather.h"
#include "comm/request.h"

namespace rankfold {

// The per-rank arrays of a `_v` function, in elements. Null `displacements` means that the blocks are packed.
struct VariableCounts {
  const size_t* counts = nullptr;
  const size_t* displacements = nullptr;
};

struct CallArguments {
  Collective collective;
  const void* send = nullptr;
  void* recv = nullptr;
  size_t count = 0;
  rankfold_type type = RANKFOLD_OPAQUE8;
  rankfold_op op = RANKFOLD_SUM;
  int root = 0;
  const VariableCounts* send_counts = nullptr;
  const VariableCounts* recv_counts = nullptr;
};

inline constexpr size_t kMaxElements = size_t{1} << 48;
// A count up to this is within kMaxElements for any number of ranks, so its check needs no division.
inline constexpr size_t kMaxUncheckedCount = kMaxElements / kMaxRanks;

// Any other `op` may be a pre-multiplied sum that a communicator has created.
constexpr bool is_builtin_op(rankfold_op op) { return op >= RANKFOLD_SUM && op <= RANKFOLD_BIT_XOR; }

[[noreturn, gnu::cold]] void throw_call_error(CollectiveSignature signature, const char* reason,
                                              rankfold_status status = RANKFOLD_INVALID_ARGUMENT);
std::string format_rank_range_error(std::string_view parameter, int rank, const Communicator& communicator);
[[noreturn, gnu::cold]] void throw_root_out_of_range(CollectiveSignature signature,
                                                     const Communicator& communicator);
// The value of CollectiveArgs::factor for `type`.
uint64_t encode_premul_factor(const PremulFactor& factor, rankfold_type type);
// Validates `send` and `recv`, either of which may be null, and sets the blocks of `args`. The blocks stay
// valid until this thread's next call with variable counts.
void set_variable_blocks(CollectiveArgs& args, const VariableCounts* send, const VariableCounts* recv,
                         int rank, int size);
bool are_blocks_in_place(const CollectiveArgs& args, int rank, int size);

// Whether an input block overlaps an output block. The buffers' extents can overlap without that, if one
// buffer lies in a gap between the other's blocks.
bool do_blocks_overlap(const CollectiveArgs& args);

// The bytes from the start of a buffer to the end of its last block.
[[gnu::always_inline]] inline size_t get_buffer_extent(BufferLayout layout, size_t bytes,
                                                       std::span<const Block> blocks,
                                                       std::span<const Block> other_blocks, int rank,
                                                       int size) {
  if (layout == BufferLayout::none) return 0;
  if (layout != BufferLayout::all_blocks) return other_blocks.empty() ? bytes : other_blocks[rank].bytes;
  size_t end = bytes * size;
  for (const Block& block : blocks) end = block.bytes > 0 ? std::max(end, block.end()) : end;
  return end;
}

[[gnu::always_inline]] inline void check_buffers(CollectiveArgs& args, const CollectiveInfo& info, int rank,
                                                 int size) {
  const bool is_root = rank == args.signature.root;
  const size_t bytes = args.signature.bytes();
  args.input_bytes = get_buffer_extent(info.input_at_root_only && !is_root ? BufferLayout::none : info.input,
                                       bytes, args.input_blocks, args.output_blocks, rank, size);
  const size_t output_bytes = args.output_bytes =
      get_buffer_extent(info.output_at_root_only && !is_root ? BufferLayout::none : info.output, bytes,
                        args.output_blocks, args.input_blocks, rank, size);
  if (args.input == nullptr && args.input_bytes > 0)
    throw_call_error(args.signature, "the send buffer is NULL");
  if (args.output == nullptr && output_bytes > 0)
    throw_call_error(args.signature, "the receive buffer is NULL");

  if (spans_overlap(args.input, args.input_bytes, args.output, output_bytes)) {
    const bool is_in_place = info.input == BufferLayout::vector ? args.input == args.output
                                                                : are_blocks_in_place(args, rank, size);
    args.overlap = is_in_place ? Overlap::in_place : Overlap::partial;
    if (!is_in_place && args.signature.has_variable_counts && !do_blocks_overlap(args))
      args.overlap = Overlap::none;
  }
}

// Writes `request` in place, field by field. Copying a struct whose fields were just stored would stall on
// store forwarding.
[[gnu::always_inline]] inline void fill_request(Request& request, const CallArguments& arguments,
                                                Communicator& communicator) {
  const CollectiveInfo& info = get_info(arguments.collective);
  if (static_cast<size_t>(arguments.type) >= kTypes.size()) {
    throw_invalid_argument("type={} is not a type; use a constant such as RANKFOLD_FP32",
                           static_cast<int>(arguments.type));
  }
  const Op op = !info.reduces                 ? Op::none
                : is_builtin_op(arguments.op) ? static_cast<Op>(arguments.op)
                                              : Op::premul_sum;
  const CollectiveSignature signature{arguments.count, arguments.root, arguments.collective,
                                      static_cast<uint8_t>(arguments.type), op};
  CollectiveArgs& args = request.args();
  args.signature = signature;
  args.input = static_cast<const std::byte*>(arguments.send);
  args.output = static_cast<std::byte*>(arguments.recv);
  args.input_blocks = args.output_blocks = {};
  args.overlap = Overlap::none;
  args.factor = op == Op::premul_sum
                    ? encode_premul_factor(communicator.get_premul_factor(arguments.op), arguments.type)
                    : 0;
  if (info.reduces && !can_reduce(arguments.type, op))
    throw_call_error(signature, "the operator is not supported for this type", RANKFOLD_UNSUPPORTED);
  if (arguments.root < 0 || arguments.root >= communicator.size())
    throw_root_out_of_range(signature, communicator);
  if (arguments.count > kMaxUncheckedCount &&
      arguments.count > kMaxElements / (info.has_blocks() ? communicator.size() : 1))
    throw_call_error(
        signature, "count exceeds the limit of 2^48 elements per buffer; counts are in elements, not bytes");
  if (arguments.send_counts != nullptr || arguments.recv_counts != nullptr) {
    set_variable_blocks(args, arguments.send_counts, arguments.recv_counts, communicator.rank(),
                        communicator.size());
  }
  check_buffers(args, info, communicator.rank(), communicator.size());
  request.bind(communicator, communicator.get_queue(signature));
}

}  // namespace rankfold
