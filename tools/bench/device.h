#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "rankfold/rankfold.hpp"

namespace rankfold::bench {

// The memory and stream of one rank. All benchmark buffer accesses go through this class.
class Device {
 public:
  struct Options {
    std::string memory = "heap";  // "heap", "malloc" or "gpu".
    rankfold_dialect dialect = RANKFOLD_DIALECT_NATIVE;
    int index = 0;  // Device index on this host.
    bool uses_null_stream = false;
  };
  using Buffer = std::unique_ptr<std::byte, void (*)(void*)>;
  using Bytes = std::span<std::byte>;

  explicit Device(Options options);
  // Returns "gpu" if a CUDA device is present, otherwise "heap".
  static std::string get_default_memory() { return rankfold_cuda_device_count() > 0 ? "gpu" : "heap"; }

  std::string name() const;
  // Returns "domain:bus:device" as nccl-tests prints it; all zeros for host memory.
  std::string pci_address() const;
  int index() const { return options_.index; }

  Buffer allocate(size_t bytes) const;
  // `fill` and `consume` receive `buffer` itself, or a host staging copy if `buffer` is in GPU memory.
  void write(Bytes buffer, const std::function<void(Bytes)>& fill) const;
  void read(Bytes buffer, const std::function<void(Bytes)>& consume) const;
  // Synchronous.
  void copy(Bytes destination, Bytes source) const;

  rankfold_stream* stream() const { return options_.uses_null_stream && !is_gpu_ ? nullptr : stream_.get(); }
  void synchronize() const { stream_.synchronize(); }
  // Returns the duration in microseconds of each of `calls` invocations of `call`. The stream is blocked on
  // an event until all are enqueued, which excludes the enqueue time.
  std::vector<double> time_queued(const Comm& comm, size_t calls, const std::function<void()>& call) const;

 private:
  Options options_;
  bool is_gpu_;
  OwnedStream stream_;
};

}  // namespace rankfold::bench
