#pragma once

#include <cstdint>

#include "core/types.h"

namespace rankfold::cuda {

inline constexpr size_t kMaxOperands = 128;  // Kernel parameters are limited to 4 KiB.
inline constexpr unsigned kThreadsPerBlock = 256;
inline constexpr size_t kVectorBytes = 16;

// The kernel reduces the sources in order, and writes the result to all targets. A target may be one of the
// sources.
struct KernelArguments {
  uint64_t bytes;
  uint32_t source_count;
  uint32_t target_count;
  uint32_t divisor;
  Op op;
  bool is_aligned;  // Whether all operands are aligned to kVectorBytes.
  // Plain arrays, as device code can't call std::array's members.
  const std::byte* sources[kMaxOperands];
  std::byte* targets[kMaxOperands];
  uint64_t factors[kMaxOperands];  // See Operands::factors.
};

}  // namespace rankfold::cuda
