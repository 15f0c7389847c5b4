// The direct path, for ranks on one host. The lowest rank on each GPU is its leader: it maps all ranks'
// buffers and reduces one chunk of them. Only leaders launch kernels, as a GPU switches slowly between
// processes.
#pragma once

#include <map>
#include <vector>

#include "core/collective_args.h"
#include "cuda/driver.h"
#include "memory/heap_view.h"

namespace rankfold::cuda {

enum class BufferKind : uint64_t { unused, host, not_exported, exported };

// A rank's call and buffers, which the ranks all-gather.
struct BufferDescriptor {
  struct Buffer {
    BufferKind kind = BufferKind::unused;
    const std::byte* address = nullptr;
    uint64_t offset = 0;  // From the start of its allocation.
    uint64_t allocation_id = 0;
    IpcHandle handle{};
  };
  CollectiveSignature signature;
  uint64_t factor = 0;
  ProcessToken process{};
  void* context = nullptr;
  Uuid device_uuid{};
  uint64_t free_count = 0;  // The number of exported allocations that have since been freed.
  Buffer input{};
  Buffer output{};
};

class SharedBuffers {
 public:
  BufferDescriptor export_buffers(const CollectiveArgs& args, StreamContext stream);
  // On a leader, maps the buffers of all `descriptors` and loads the kernels. Returns false if it cannot.
  bool import_buffers(std::span<const BufferDescriptor> descriptors, int rank, StreamContext stream);
  // Returns when this rank's chunk is complete.
  void launch_reduction(const CollectiveArgs& args, StreamContext stream) const;

 private:
  struct ImportCache {
    void* context = nullptr;  // The local context in which the mappings are valid.
    uint64_t free_count = 0;
    std::map<uint64_t, Resource> mappings;  // By allocation id.
  };
  struct RankOperands {
    const std::byte* input;
    std::byte* output;
    uint64_t factor;
  };
  BufferDescriptor::Buffer export_buffer(const std::byte* memory, size_t bytes, StreamContext stream);
  static std::optional<std::byte*> import_buffer(const BufferDescriptor::Buffer& buffer,
                                                 const BufferDescriptor& owner, ImportCache& cache,
                                                 const BufferDescriptor& local, StreamContext stream);
  void launch_chunk(KernelArguments& arguments, rankfold_type type, size_t bytes, StreamContext stream) const;

  std::map<uint64_t, std::pair<const std::byte*, IpcHandle>> exports_;  // By allocation id.
  uint64_t free_count_ = 0;
  std::vector<ImportCache> import_caches_;  // By rank.
  std::map<void*, Resource> modules_;       // By context.

  std::vector<RankOperands> operands_;  // By rank. Empty unless this rank is a leader.
  size_t chunk_index_ = 0;
  size_t chunk_count_ = 1;
};

}  // namespace rankfold::cuda
