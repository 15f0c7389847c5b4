#pragma once

#include <string>

#include "bench/device.h"
#include "bench/pattern.h"
#include "results/test_info.h"

namespace rankfold::bench {

using results::Test;
using results::TestInfo;

struct TestCase {
  const TestInfo* test;
  rankfold_type type;
  rankfold_op op;  // A built-in operator, or kScaledSum.
  int root;
};

// The buffers, call and verification of one TestCase on one rank. If the test has per-rank blocks, counts are
// per block.
class Workload {
 public:
  struct Errors {
    size_t count = 0;
    std::string first;
  };

  Workload(const TestCase& test_case, const Comm& comm, const Device& device);
  Workload(const Workload&) = delete;
  Workload& operator=(const Workload&) = delete;
  ~Workload();

  // Frees the buffers. The next ones hold `capacity` elements and start `misalignment` elements past an
  // aligned address.
  void reserve(size_t capacity, size_t misalignment = 0);
  // Selects the buffer range for subsequent calls. Consecutive values of `slot` select adjacent ranges and
  // wrap around.
  void select(size_t count, bool in_place, size_t slot = 0);
  // The size of the larger buffer, from which bandwidth is computed.
  size_t payload_bytes() const { return std::max(input_.size(), output_.size()); }
  const Comm& comm() const { return comm_; }
  const Device& device() const { return device_; }
  rankfold_choice get_choice() const;

  // Writes input that differs from the previous call's, so that stale output fails verification.
  void write_input();
  void call() const;
  Errors verify_output() const;

 private:
  Device::Bytes get_buffer_slot(Device::Buffer& buffer, size_t blocks, size_t slot);
  void exchange(const std::byte* send_buffer, int target, std::byte* recv_buffer, int source,
                size_t count) const;
  void call_hypercube() const;
  const Pattern& get_expected_pattern(size_t block) const;

  const TestInfo& test_;
  TestCase test_case_;
  const Comm& comm_;
  const Device& device_;
  size_t element_bytes_;
  rankfold_op op_;
  std::vector<Pattern> inputs_;  // Indexed by rank.
  std::optional<Pattern> reduction_;
  size_t capacity_ = 0;
  size_t skew_ = 0;
  size_t count_ = 0;
  size_t pattern_offset_ = 0;
  std::vector<size_t> counts_;
  Device::Buffer input_buffer_{nullptr, nullptr};
  Device::Buffer output_buffer_{nullptr, nullptr};
  Device::Bytes input_;
  Device::Bytes output_;
};

}  // namespace rankfold::bench
