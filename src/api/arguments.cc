#include "api/arguments.h"

#include <bit>
#include <numeric>
#include <vector>

#include "api/boundary.h"

namespace rankfold {
namespace {

std::span<const Block> make_blocks(const VariableCounts* variable_counts, size_t rank_count,
                                   size_t element_bytes, std::vector<Block>& blocks) {
  if (variable_counts == nullptr) return {};
  require_non_null(variable_counts->counts, "counts");
  blocks.resize(rank_count);
  for (size_t rank = 0, packed_offset = 0; rank < rank_count; ++rank) {
    const size_t count = variable_counts->counts[rank];
    const size_t displacement = variable_counts->displacements != nullptr && count > 0
                                    ? variable_counts->displacements[rank]
                                    : packed_offset;
    if (count > kMaxElements || displacement > kMaxElements) {
      throw_invalid_argument(
          "the block of rank {} has count={} and displacement={}, which exceeds the limit of 2^48 elements "
          "per buffer",
          rank, count, displacement);
    }
    blocks[rank] = {displacement * element_bytes, count * element_bytes};
    packed_offset += count;
  }
  return blocks;
}

// The non-empty `blocks`, sorted by offset. The result stays valid until this thread's next call.
std::span<const Block> sort_blocks(std::span<const Block> blocks) {
  [[gnu::tls_model("initial-exec")]] static thread_local std::vector<Block> sorted;
  sorted.assign(blocks.begin(), blocks.end());
  std::erase_if(sorted, [](const Block& block) { return block.bytes == 0; });
  std::ranges::sort(sorted, {}, &Block::offset);
  return sorted;
}

bool are_disjoint(std::span<const Block> blocks) {
  const std::span<const Block> sorted = sort_blocks(blocks);
  return std::ranges::adjacent_find(
             sorted, [](const Block& a, const Block& b) { return a.end() > b.offset; }) == sorted.end();
}

}  // namespace

void throw_call_error(CollectiveSignature signature, const char* reason, rankfold_status status) {
  throw_error(status, "{}: {}", to_string(signature), reason);
}

std::string format_rank_range_error(std::string_view parameter, int rank, const Communicator& communicator) {
  return std::format("{}={} is out of range [0, {}) for communicator {}", parameter, rank,
                     communicator.size(), communicator.name());
}

void throw_root_out_of_range(CollectiveSignature signature, const Communicator& communicator) {
  const char* const parameter = is_point_to_point(signature.collective) ? "peer" : "root";
  throw_call_error(signature, format_rank_range_error(parameter, signature.root, communicator).c_str());
}

uint64_t encode_premul_factor(const PremulFactor& factor, rankfold_type type) {
  if (kTypes[type].family != TypeFamily::integer) return std::bit_cast<uint64_t>(factor.real);
  if (!factor.integer)
    throw_invalid_argument("a pre-multiplied sum of {} needs an integer factor, not {}", kTypes[type].name,
                           factor.real);
  return *factor.integer;
}

void set_variable_blocks(CollectiveArgs& args, const VariableCounts* send, const VariableCounts* recv,
                         int rank, int size) {
  [[gnu::tls_model("initial-exec")]] static thread_local std::vector<Block> input;
  [[gnu::tls_model("initial-exec")]] static thread_local std::vector<Block> output;
  args.signature.has_variable_counts = true;
  args.input_blocks = make_blocks(send, size, kTypes[args.signature.type].size, input);
  args.output_blocks = make_blocks(recv, size, kTypes[args.signature.type].size, output);
  if ((send == nullptr || recv == nullptr) && !get_info(args.signature.collective).is_rooted()) {
    const size_t* counts = (send != nullptr ? send : recv)->counts;
    args.signature.count = std::accumulate(counts, counts + size, uint64_t{0});
  }
  if (!are_disjoint(args.output_blocks)) {
    throw_call_error(args.signature, "the receive blocks overlap; check the displacements");
  }
  if (send != nullptr && recv != nullptr && input[rank].bytes != output[rank].bytes) {
    throw_invalid_argument(
        "{0}: send_counts[{1}]={2} and recv_counts[{1}]={3} differ; a rank's counts for itself must be equal",
        to_string(args.signature), rank, send->counts[rank], recv->counts[rank]);
  }
}

bool do_blocks_overlap(const CollectiveArgs& args) {
  const Block whole_input{0, args.input_bytes};
  const Block whole_output{0, args.output_bytes};
  const auto inputs = args.input_blocks.empty() ? std::span(&whole_input, 1) : args.input_blocks;
  const auto outputs =
      sort_blocks(args.output_blocks.empty() ? std::span(&whole_output, 1) : args.output_blocks);
  const auto input = reinterpret_cast<uintptr_t>(args.input);
  const auto output = reinterpret_cast<uintptr_t>(args.output);
  return std::ranges::any_of(inputs, [&](const Block& input_block) {
    const auto next = std::ranges::partition_point(outputs, [&](const Block& output_block) {
      return output + output_block.end() <= input + input_block.offset;
    });
    return input_block.bytes > 0 && next != outputs.end() &&
           output + next->offset < input + input_block.end();
  });
}

bool are_blocks_in_place(const CollectiveArgs& args, int rank, int size) {
  if (args.signature.collective == Collective::all_to_all) {
    return args.input == args.output && std::ranges::equal(args.input_blocks, args.output_blocks);
  }
  return args.input + args.get_input_chunk(rank, size).offset ==
         args.output + args.get_output_chunk(rank, size).offset;
}

}  // namespace rankfold
