// Cache size and device locality. Each reads one sysfs file: loading hwloc's topology for them would add 5 ms
// to the first call, and 18 ms with I/O devices, even on a host with two cores.
#pragma once

#include <cstddef>
#include <string>

namespace rankfold {

// The size of the last-level cache that one core can use (glibc reports the whole socket's), or SIZE_MAX.
size_t get_llc_bytes();

// Whether the device at `sysfs_path` is attached to another NUMA node than the one that runs this thread.
bool is_on_remote_numa_node(const std::string& sysfs_path);

}  // namespace rankfold
