#pragma once

#include <generator>

#include "core/collective_args.h"
#include "cuda/driver.h"

namespace rankfold::cuda {

// A coroutine that yields calls on host memory, and must be resumed only when each has completed. The CUDA
// calls of a group can thus wait for their peers concurrently, while each is written as sequential code.
using HostCalls = std::generator<const CollectiveArgs&>;

// The host-staged path, double-buffered: while the ranks exchange one slice of every block, the GPU copies
// the previous and the next slice. The staging buffers are in the shared heap, so the transports need no
// further copy.
class Staging {
 public:
  // If so, ranks with different counts could agree on the first slices, and must compare signatures first.
  static bool has_multiple_slices(const CollectiveArgs& args, int rank_count);
  HostCalls generate_host_calls(const CollectiveArgs& args, int rank_count, StreamContext stream);

 private:
  struct PinnedBuffer {
    std::byte* reserve(size_t required_bytes, StreamContext stream);

    Resource memory;
    Resource registration;
    size_t capacity = 0;
  };
  struct Slice;

  void copy_to_host(const CollectiveArgs& args, const Slice& slice, StreamContext stream);
  void copy_to_device(const CollectiveArgs& args, const Slice& slice, StreamContext stream) const;

  std::array<PinnedBuffer, 2> input_buffers_;
  std::array<PinnedBuffer, 2> output_buffers_;
};

}  // namespace rankfold::cuda
