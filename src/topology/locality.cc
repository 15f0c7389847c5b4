#include "topology/locality.h"

#include <sched.h>

#include <cstdint>
#include <fstream>
#include <utility>

namespace rankfold {

size_t get_llc_bytes() {
  static const size_t bytes = [] {
    size_t kibibytes = 0;
    std::ifstream("/sys/devices/system/cpu/cpu0/cache/index3/size") >> kibibytes;
    return kibibytes > 0 ? kibibytes << 10 : SIZE_MAX;
  }();
  return bytes;
}

bool is_on_remote_numa_node(const std::string& sysfs_path) {
  unsigned thread_node = 0;
  getcpu(nullptr, &thread_node);
  int device_node = -1;
  return std::ifstream(sysfs_path + "/device/numa_node") >> device_node && device_node >= 0 &&
         std::cmp_not_equal(device_node, thread_node);
}

}  // namespace rankfold
