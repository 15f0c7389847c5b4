// The subset of the CUDA driver API that Rankfold uses.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <span>

#include "cuda/kernel_arguments.h"

namespace rankfold::cuda {

// A CUstream and its CUcontext.
struct StreamContext {
  void* context;
  void* stream;
};

// An allocation of device memory.
struct Allocation {
  const std::byte* base;
  size_t bytes;
  uint64_t id;  // Unlike the address, it is never reused.
  bool supports_ipc;
  int device;
  void* context;  // Null for an allocation from a memory pool.
};

using Uuid = std::array<char, 16>;
using IpcHandle = std::array<char, 64>;
// Owns a driver object, such as a mapping, a registration or a module.
using Resource = std::shared_ptr<std::byte>;

class Driver {
 public:
  // Returns null if there is no driver or no GPU.
  static const Driver* find();
  // Throws if there is no driver or no GPU.
  static const Driver& get();

  virtual int device_count() const = 0;
  virtual int get_current_device() const = 0;
  virtual void* allocate(size_t bytes, int device) const = 0;
  virtual void free(void* memory) const = 0;

  virtual std::optional<Allocation> find_allocation(const void* memory) const = 0;
  // For a default stream, uses the context of the first of `buffers` that is device memory. Throws if
  // `cuda_stream` is being captured.
  virtual StreamContext get_stream_context(void* cuda_stream,
                                           std::initializer_list<const void*> buffers) const = 0;
  virtual Uuid get_device_uuid(StreamContext stream) const = 0;

  // These two only enqueue work on `stream`.
  virtual void copy_async(StreamContext stream, void* destination, const void* source,
                          size_t bytes) const = 0;
  virtual void launch_kernel(StreamContext stream, const Resource& kernel_module, rankfold_type type,
                             const KernelArguments& arguments) const = 0;
  virtual void synchronize(StreamContext stream) const = 0;

  // These return null, nullopt or false if the driver fails. The caller then falls back to a slower path.
  virtual Resource register_host_memory(StreamContext stream, std::span<std::byte> memory) const = 0;
  virtual Resource load_module(StreamContext stream) const = 0;
  virtual std::optional<IpcHandle> get_ipc_handle(StreamContext stream,
                                                  const Allocation& allocation) const = 0;
  virtual Resource open_ipc_handle(StreamContext stream, const IpcHandle& handle) const = 0;
  // Lets kernels on `stream` access the memory of `peer_context`, a context of this process.
  virtual bool enable_peer_access(StreamContext stream, void* peer_context) const = 0;

 protected:
  ~Driver() = default;
};

}  // namespace rankfold::cuda
