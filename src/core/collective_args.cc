#include "core/collective_args.h"

#include <algorithm>
#include <format>

#include "util/error.h"

namespace rankfold {
namespace {

Block locate_chunk(BufferLayout layout, size_t bytes, std::span<const Block> blocks,
                   std::span<const Block> other_blocks, size_t chunk, size_t chunks) {
  if (layout == BufferLayout::all_blocks) return blocks.empty() ? Block{chunk * bytes, bytes} : blocks[chunk];
  if (layout == BufferLayout::local_block)
    return {0, other_blocks.empty() ? bytes : other_blocks[chunk].bytes};
  // A multiple of the cache line size, so that two ranks never write the same line.
  const size_t chunk_bytes = round_up((bytes + chunks - 1) / chunks, kCacheLine);
  const size_t offset = std::min(chunk * chunk_bytes, bytes);
  return {offset, std::min(chunk_bytes, bytes - offset)};
}

}  // namespace

std::string to_string(CollectiveSignature signature) {
  const CollectiveInfo& info = get_info(signature.collective);
  if (signature.collective == Collective::barrier) return "barrier()";
  std::string text = std::format("{}{}(", info.name, signature.has_variable_counts ? "_v" : "");
  if (!signature.has_variable_counts || signature.count > 0)
    text += std::format("{}count {}, ", signature.has_variable_counts ? "total " : "", signature.count);
  text += kTypes[signature.type].name;
  if (info.reduces) text += std::format(", {}", kOpNames[static_cast<size_t>(signature.op)]);
  if (info.is_rooted()) text += std::format(", root {}", signature.root);
  if (is_point_to_point(signature.collective))
    text += signature.root == kAnyRank ? ", any peer" : std::format(", peer {}", signature.root);
  return text + ")";
}

Block CollectiveArgs::get_input_chunk(int chunk, int chunks) const {
  return locate_chunk(get_info(signature.collective).input, signature.bytes(), input_blocks, output_blocks,
                      chunk, chunks);
}

Block CollectiveArgs::get_output_chunk(int chunk, int chunks) const {
  return locate_chunk(get_info(signature.collective).output, signature.bytes(), output_blocks, input_blocks,
                      chunk, chunks);
}

CollectiveArgs make_byte_collective(std::span<std::byte> data, Collective collective, int root) {
  return {.signature = get_info(collective).reduces
                           ? CollectiveSignature{data.size(), root, collective, RANKFOLD_UINT8, Op::max}
                           : CollectiveSignature{data.size(), root, collective},
          .input = data.data(),
          .output = data.data(),
          .overlap = is_point_to_point(collective) ? Overlap::none : Overlap::in_place};
}

}  // namespace rankfold
