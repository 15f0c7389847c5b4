// Collective calls on random data, checked against the reference implementation.
#pragma once

#include "api/buffer.h"
#include "api/job.h"
#include "reference.h"

// One collective call. All ranks construct it with the same arguments. `seed` determines the inputs, the root
// and the variable counts, and each rank's buffer alignment and in-place mode.
class RandomCollectiveCase {
 public:
  enum Kind {
    all_reduce,
    reduce,
    broadcast,
    all_gather,
    reduce_scatter,
    all_to_all,
    gather,
    scatter,
    all_gather_v,
    reduce_scatter_v,
    all_to_all_v,
    kKindCount
  };

  // `count` is the number of elements per block. Variable counts range from 0 to 4/3 of it.
  RandomCollectiveCase(Kind kind, size_t count, rankfold_type type, rankfold_op op, uint64_t seed,
                       const Comm& comm);

  // Each buffer is in the heap or in malloc memory, and the call is blocking or on `stream`, chosen per rank.
  // With `on_gpu`, `stream` must be a CUDA stream and is always used, and GPU memory replaces the heap.
  // If `seed` is a multiple of 3, no rank uses malloc memory.
  void run(rankfold_stream* stream, bool on_gpu = false) const;
  // A blocking call with all buffers in `memory`.
  void run_in(MemoryKind memory) const;

 private:
  struct Layout;

  void run_and_verify(MemoryKind send_memory, MemoryKind recv_memory, rankfold_stream* stream) const;
  Layout make_layout(size_t block_count, const std::function<size_t(size_t)>& get_count_key) const;
  Layout make_input_layout() const;
  Layout make_output_layout() const;
  reference::Bytes make_input_block(int rank, size_t block, size_t count) const;
  reference::Bytes make_expected_block(size_t block, size_t count) const;
  rankfold_status call_collective(const void* send, void* recv, const Layout& input, const Layout& output,
                                  rankfold_op op, rankfold_stream* stream) const;

  Kind kind_;
  size_t count_;
  rankfold_type type_;
  rankfold_op op_;
  uint64_t seed_;
  const Comm& comm_;
  int rank_;
  int size_;
  int root_;
  size_t element_bytes_;
};

// Runs every collective at block sizes on both sides of each protocol threshold, up to `max_block_bytes`.
// The elements are integers, so the result does not depend on an algorithm's summation order.
void verify_all_collectives(const Comm& comm, size_t max_block_bytes, bool on_gpu = false);

// Needs 9 ranks. Sums 256 and eight ones, each of which is lost if every addition rounds to bf16.
void verify_bf16_sum_precision(Comm& comm);

// All-reduces values from {-1, 0, 1}, for which any summation order and intermediate rounding is exact.
void verify_exact_float_all_reduce(const Comm& comm, rankfold_type type, rankfold_op op, size_t count);
