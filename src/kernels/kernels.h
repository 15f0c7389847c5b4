// Copies and reductions from several sources into several targets, in one pass.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/types.h"

namespace rankfold {

// A target may be the same memory as a source, but must not overlap one otherwise.
struct Operands {
  // Without `rep movsb`, a separate copy pass gains nothing over more stores in a kernel that runs anyway.
  bool is_single_pass() const { return !uses_rep_movsb && (reduces || non_temporal_count > 0); }
  void add_target(std::byte* target, bool is_non_temporal) {
    (is_non_temporal    ? non_temporal_targets[non_temporal_count++]
     : is_single_pass() ? temporal_targets[temporal_count++]
                        : copy_targets[copy_count++]) = target;
  }

  const std::byte** sources = nullptr;         // Combined in this order.
  uint64_t* factors = nullptr;                 // Per source, for premul_sum: a double's bits, or an integer.
  std::byte** temporal_targets = nullptr;      // For ordinary stores.
  std::byte** non_temporal_targets = nullptr;  // For stores that bypass the cache.
  std::byte** copy_targets = nullptr;          // For copy_lines(); see run_with_copies().
  uint32_t source_count = 0;
  uint32_t temporal_count = 0;
  uint32_t non_temporal_count = 0;
  uint32_t copy_count = 0;
  bool reduces = false;
  bool uses_rep_movsb = false;  // See CopyProfile.
  uint32_t divisor = 1;         // For avg.
};

// Processes bytes [begin, end) of every operand. Under StandardFloatMode, results depend on neither the range
// nor the instruction set.
using Kernel = void (*)(const Operands& operands, size_t begin, size_t end);

constexpr bool can_reduce(rankfold_type type, Op op) {
  const bool bitwise = op == Op::bit_and || op == Op::bit_or || op == Op::bit_xor;
  return kTypes[type].family == TypeFamily::integer ||
         (kTypes[type].family == TypeFamily::floating && !bitwise);
}

// The best kernel for this processor. Op::none copies its one source.
Kernel find_kernel(rankfold_type type, Op op);

// Conversions between a float type narrower than 32 bits and fp32. They write whole vectors, and read whole
// vectors of floats, so the length of those arrays must be a multiple of 16.
struct Conversions {
  void (*widen)(const std::byte* source, float* target, size_t count);
  void (*narrow)(const float* source, std::byte* target, size_t count);
};
Conversions find_conversions(rankfold_type type);

// Copies with vector loads and stores, where memcpy might select a slow `rep movsb`.
void copy_vectors(std::byte* target, const std::byte* source, size_t bytes);

// Copies into cache lines that another core may hold: with `rep movsb` (see CopyProfile), or copy_vectors().
void copy_lines(std::byte* target, const std::byte* source, size_t bytes, bool uses_rep_movsb);

// Runs `kernel`, and fills operands.copy_targets, which kernels ignore, with copy_lines(). If there is a
// cached result to copy from, each non-temporal target gets a pass of its own.
void run_with_copies(Kernel kernel, const Operands& operands, size_t begin, size_t end);

}  // namespace rankfold
