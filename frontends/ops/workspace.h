#pragma once

#include <span>
#include <vector>

namespace rankfold::ops {

inline constexpr size_t kAlignment = 64;
constexpr size_t align_up(size_t bytes) { return (bytes + kAlignment - 1) / kAlignment * kAlignment; }

// A buffer that is live from step `first` to step `last`, inclusive.
struct Lifetime {
  size_t bytes;
  size_t first;
  size_t last;
};

// The values of RANKFOLD_OPS_WORKSPACE_ALGORITHM. Each policy extends the previous one.
enum class AllocationPolicy { no_reuse, best_fit, split_blocks, coalesce_blocks };

struct WorkspaceLayout {
  std::vector<size_t> offsets;
  size_t bytes = 0;
};

// Assigns an offset to each buffer. `lifetimes` must be sorted by `first`.
WorkspaceLayout plan_workspace(std::span<const Lifetime> lifetimes, AllocationPolicy policy);

}  // namespace rankfold::ops
