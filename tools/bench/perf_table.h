// Output of the *_perf programs, in the format of nccl-tests.
#pragma once

#include <array>
#include <span>

#include "bench/perf_options.h"
#include "results/run.h"

namespace rankfold::bench {

// All-gathered as raw bytes.
struct PerfRank {
  int group;
  int pid;
  int device;
  std::array<char, 16> pci_address;
  std::array<char, 64> device_name;
};

// The result for one size, either in place or out of place.
struct PerfCell {
  results::Row row;
  double cpu_microseconds = 0;
  std::optional<size_t> wrong_count;  // Wrong elements, summed over ranks. Empty if unchecked.
};

std::string format_perf_header(const PerfOptions& options, const results::Run& run,
                               std::span<const PerfRank> ranks);
// cells[0] is the out-of-place result, and cells[1] the in-place result.
std::string format_perf_row(const PerfOptions& options, std::span<const PerfCell, 2> cells);
std::string format_perf_footer(const PerfOptions& options, size_t failed_cell_count,
                               double mean_bus_bandwidth, bool is_too_slow, long peak_kibibytes);

}  // namespace rankfold::bench
