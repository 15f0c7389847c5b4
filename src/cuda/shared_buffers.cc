#include "cuda/shared_buffers.h"

#include <set>

#include "memory/heap.h"

namespace rankfold::cuda {

BufferDescriptor::Buffer SharedBuffers::export_buffer(const std::byte* memory, size_t bytes,
                                                      StreamContext stream) {
  const Driver& driver = Driver::get();
  if (bytes == 0) return {};
  const std::optional<Allocation> allocation = driver.find_allocation(memory);
  if (!allocation) return {BufferKind::host};
  if (!allocation->supports_ipc || allocation->context != stream.context) return {BufferKind::not_exported};
  if (!exports_.contains(allocation->id)) {
    // Memory stays allocated while any process maps it, so peers drop their mappings when free_count changes.
    free_count_ += std::erase_if(exports_, [&](const auto& entry) {
      const std::optional<Allocation> current = driver.find_allocation(entry.second.first);
      return !current || current->id != entry.first;
    });
    const std::optional<IpcHandle> handle = driver.get_ipc_handle(stream, *allocation);
    if (!handle) return {BufferKind::not_exported};
    exports_[allocation->id] = {allocation->base, *handle};
  }
  return {BufferKind::exported, memory, static_cast<uint64_t>(memory - allocation->base), allocation->id,
          exports_[allocation->id].second};
}

BufferDescriptor SharedBuffers::export_buffers(const CollectiveArgs& args, StreamContext stream) {
  BufferDescriptor descriptor{args.signature, args.factor, Heap::get_instance().token(), stream.context,
                              Driver::get().get_device_uuid(stream)};
  descriptor.input = export_buffer(args.input, args.input_bytes, stream);
  descriptor.output = export_buffer(args.output, args.output_bytes, stream);
  descriptor.free_count = free_count_;
  // One block's result would overwrite another's input.
  if (args.overlap != Overlap::none && args.signature.collective == Collective::all_to_all &&
      descriptor.input.kind == BufferKind::exported) {
    descriptor.input.kind = BufferKind::not_exported;
  }
  return descriptor;
}

std::optional<std::byte*> SharedBuffers::import_buffer(const BufferDescriptor::Buffer& buffer,
                                                       const BufferDescriptor& owner, ImportCache& cache,
                                                       const BufferDescriptor& local, StreamContext stream) {
  const Driver& driver = Driver::get();
  if (buffer.kind == BufferKind::unused) return nullptr;
  if (owner.process == local.process) {  // A process cannot open its own IPC handles.
    if (owner.context != stream.context && !driver.enable_peer_access(stream, owner.context))
      return std::nullopt;
    return const_cast<std::byte*>(buffer.address);
  }
  if (cache.free_count != owner.free_count || cache.context != stream.context)
    cache = {stream.context, owner.free_count, {}};
  const auto [mapping, is_new] = cache.mappings.try_emplace(buffer.allocation_id);
  if (is_new) mapping->second = driver.open_ipc_handle(stream, buffer.handle);
  return mapping->second ? std::optional(mapping->second.get() + buffer.offset) : std::nullopt;
}

bool SharedBuffers::import_buffers(std::span<const BufferDescriptor> descriptors, int rank,
                                   StreamContext stream) {
  const BufferDescriptor& local = descriptors[rank];
  std::set<Uuid> devices;
  bool is_leader = false;
  for (const BufferDescriptor& descriptor : descriptors) {
    if (!devices.insert(descriptor.device_uuid).second || &descriptor != &local) continue;
    is_leader = true;
    chunk_index_ = devices.size() - 1;
  }
  chunk_count_ = devices.size();
  operands_.clear();
  if (!is_leader) return true;

  const auto [cached_module, is_new] = modules_.try_emplace(stream.context);
  if (is_new) cached_module->second = Driver::get().load_module(stream);
  import_caches_.resize(descriptors.size());
  for (size_t peer = 0; peer < descriptors.size(); ++peer) {
    const auto input =
        import_buffer(descriptors[peer].input, descriptors[peer], import_caches_[peer], local, stream);
    const auto output =
        import_buffer(descriptors[peer].output, descriptors[peer], import_caches_[peer], local, stream);
    if (!input || !output) return false;
    operands_.push_back({*input, *output, descriptors[peer].factor});
  }
  return cached_module->second != nullptr;
}

// Launches the kernel on this rank's chunk of `bytes`, and clears the operand lists of `arguments`.
void SharedBuffers::launch_chunk(KernelArguments& arguments, rankfold_type type, size_t bytes,
                                 StreamContext stream) const {
  const size_t chunk_bytes =
      round_up((bytes + chunk_count_ - 1) / chunk_count_, kThreadsPerBlock * kVectorBytes);
  const size_t offset = std::min(chunk_index_ * chunk_bytes, bytes);
  arguments.bytes = std::min(chunk_bytes, bytes - offset);
  uintptr_t address_bits = 0;
  for (const std::byte*& source : std::span(arguments.sources, arguments.source_count))
    address_bits |= reinterpret_cast<uintptr_t>(source += offset);
  for (std::byte*& target : std::span(arguments.targets, arguments.target_count))
    address_bits |= reinterpret_cast<uintptr_t>(target += offset);
  arguments.is_aligned = address_bits % kVectorBytes == 0;
  if (arguments.bytes > 0) Driver::get().launch_kernel(stream, modules_.at(stream.context), type, arguments);
  arguments.source_count = arguments.target_count = 0;
}

// Follows the collective's definition, not a schedule: it launches one kernel per block, with the inputs that
// are reduced into the block as sources, and the outputs that receive it as targets.
void SharedBuffers::launch_reduction(const CollectiveArgs& args, StreamContext stream) const {
  if (operands_.empty()) return;
  const CollectiveInfo& info = get_info(args.signature.collective);
  const int size = static_cast<int>(operands_.size());
  const size_t bytes = args.signature.bytes();
  const bool has_block_per_source = info.output == BufferLayout::all_blocks;
  const bool has_block_per_target = info.input == BufferLayout::all_blocks;
  KernelArguments arguments{};
  arguments.divisor = size;
  arguments.op = args.signature.op;
  for (int source_block = 0; source_block < (has_block_per_source ? size : 1); ++source_block) {
    for (int target_block = 0; target_block < (has_block_per_target ? size : 1); ++target_block) {
      for (int rank = 0; rank < size; ++rank) {
        const bool is_root = rank == args.signature.root;
        if (has_block_per_source ? rank == source_block : is_root || !info.input_at_root_only) {
          arguments.factors[arguments.source_count] = operands_[rank].factor;
          arguments.sources[arguments.source_count++] = operands_[rank].input + target_block * bytes;
        }
        if (has_block_per_target ? rank == target_block : is_root || !info.output_at_root_only)
          arguments.targets[arguments.target_count++] = operands_[rank].output + source_block * bytes;
      }
      launch_chunk(arguments, info.reduces ? static_cast<rankfold_type>(args.signature.type) : RANKFOLD_UINT8,
                   bytes, stream);
    }
  }
  Driver::get().synchronize(stream);
}

}  // namespace rankfold::cuda
