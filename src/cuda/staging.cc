#include "cuda/staging.h"

#include <algorithm>
#include <bit>
#include <vector>

#include "memory/heap.h"

namespace rankfold::cuda {
namespace {

// The bytes of each block that one slice holds.
size_t get_slice_bytes(const CollectiveArgs& args, int rank_count) {
  const bool has_blocks = get_info(args.signature.collective).has_blocks();
  return std::max(std::bit_floor(4 * kMiB / (has_blocks ? rank_count : 1)), 64 * kKiB);
}

}  // namespace

// One slice of the blocks of the input or the output. A call with variable counts has a single slice.
struct Staging::Slice {
  enum class Side { input, output };

  Slice(const CollectiveArgs& args, Side side, int rank_count, size_t index) : buffer_index(index % 2) {
    const CollectiveInfo& info = get_info(args.signature.collective);
    const bool is_input = side == Side::input;
    const std::span<const Block> variable_blocks = is_input ? args.input_blocks : args.output_blocks;
    const size_t buffer_bytes = is_input ? args.input_bytes : args.output_bytes;
    if (args.signature.has_variable_counts) {
      device_blocks.assign(variable_blocks.begin(), variable_blocks.end());
      if (variable_blocks.empty()) device_blocks.push_back({0, buffer_bytes});
    } else if (buffer_bytes > 0) {
      const int block_count =
          (is_input ? info.input : info.output) == BufferLayout::all_blocks ? rank_count : 1;
      const size_t block_bytes = args.signature.bytes();
      const size_t slice_bytes = get_slice_bytes(args, rank_count);
      const size_t offset = index * slice_bytes;
      for (int block = 0; block < block_count; ++block)
        device_blocks.push_back({block * block_bytes + offset, std::min(slice_bytes, block_bytes - offset)});
    }
    for (const Block& block : device_blocks)
      host_blocks.push_back({std::exchange(bytes, bytes + block.bytes), block.bytes});
  }

  size_t buffer_index;
  std::vector<Block> device_blocks;  // In the user's buffer.
  std::vector<Block> host_blocks;    // Packed, in the staging buffer.
  size_t bytes = 0;
};

std::byte* Staging::PinnedBuffer::reserve(size_t required_bytes, StreamContext stream) {
  if (required_bytes <= capacity) return memory.get();
  Driver::get().synchronize(stream);
  registration = nullptr;
  memory = nullptr;
  capacity = 0;
  const size_t bytes =
      round_up(required_bytes, std::clamp(std::bit_ceil(required_bytes), get_page_size(), kHugePage));
  memory = Resource(Heap::get_instance().allocate(bytes, true),
                    [](std::byte* block) { Heap::get_instance().free(block); });
  capacity = bytes;
  registration = Driver::get().register_host_memory(stream, {memory.get(), bytes});
  return memory.get();
}

bool Staging::has_multiple_slices(const CollectiveArgs& args, int rank_count) {
  return args.signature.bytes() > get_slice_bytes(args, rank_count);
}

void Staging::copy_to_host(const CollectiveArgs& args, const Slice& slice, StreamContext stream) {
  std::byte* const buffer = input_buffers_[slice.buffer_index].reserve(slice.bytes, stream);
  for (size_t block = 0; block < slice.host_blocks.size(); ++block) {
    Driver::get().copy_async(stream, buffer + slice.host_blocks[block].offset,
                             args.input + slice.device_blocks[block].offset, slice.host_blocks[block].bytes);
  }
}

void Staging::copy_to_device(const CollectiveArgs& args, const Slice& slice, StreamContext stream) const {
  const std::byte* const buffer = output_buffers_[slice.buffer_index].memory.get();
  for (size_t block = 0; block < slice.host_blocks.size(); ++block) {
    Driver::get().copy_async(stream, args.output + slice.device_blocks[block].offset,
                             buffer + slice.host_blocks[block].offset, slice.host_blocks[block].bytes);
  }
}

HostCalls Staging::generate_host_calls(const CollectiveArgs& args, int rank_count, StreamContext stream) {
  using Side = Slice::Side;
  const size_t block_bytes = args.signature.bytes();
  const size_t slice_bytes = get_slice_bytes(args, rank_count);
  const size_t slice_count = std::max<size_t>((block_bytes + slice_bytes - 1) / slice_bytes, 1);
  copy_to_host(args, Slice(args, Side::input, rank_count, 0), stream);
  for (size_t index = 0; index < slice_count; ++index) {
    const Slice input(args, Side::input, rank_count, index);
    const Slice output(args, Side::output, rank_count, index);
    CollectiveArgs host_call{args.signature, input_buffers_[input.buffer_index].memory.get(),
                             output_buffers_[output.buffer_index].reserve(output.bytes, stream)};
    host_call.factor = args.factor;
    if (!args.input_blocks.empty()) host_call.input_blocks = input.host_blocks;
    if (!args.output_blocks.empty()) host_call.output_blocks = output.host_blocks;
    if (!args.signature.has_variable_counts)
      host_call.signature.count =
          std::min(slice_bytes, block_bytes - index * slice_bytes) / kTypes[args.signature.type].size;
    Driver::get().synchronize(stream);
    if (index + 1 < slice_count) copy_to_host(args, Slice(args, Side::input, rank_count, index + 1), stream);
    if (index > 0) copy_to_device(args, Slice(args, Side::output, rank_count, index - 1), stream);
    co_yield host_call;
  }
  copy_to_device(args, Slice(args, Side::output, rank_count, slice_count - 1), stream);
  Driver::get().synchronize(stream);
}

}  // namespace rankfold::cuda
