#include <algorithm>
#include <cstring>

#include "kernels/kernels.h"

namespace rankfold {
namespace {

constexpr size_t kChunkBytes = 128 * kKiB;  // Stays in this core's cache from one target to the next.

}  // namespace

void copy_lines(std::byte* target, const std::byte* source, size_t bytes, bool uses_rep_movsb) {
  if (!uses_rep_movsb) return copy_vectors(target, source, bytes);
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__) && !defined(__SANITIZE_ADDRESS__)
  // memmove would select by size, unaware that another core holds the target.
  asm volatile("rep movsb" : "+D"(target), "+S"(source), "+c"(bytes) : : "memory");
#else
  std::memmove(target, source, bytes);
#endif
}

void run_with_copies(Kernel kernel, const Operands& operands, size_t begin, size_t end) {
  // Several non-temporal targets in one pass run at a third of the speed if they are just ahead of the source
  // within its page.
  Operands first_pass = operands;
  if (!operands.reduces || operands.temporal_count > 0)
    first_pass.non_temporal_count = std::min(operands.non_temporal_count, 1U);
  if (operands.copy_count == 0 && first_pass.non_temporal_count == operands.non_temporal_count)
    return kernel(operands, begin, end);

  static const Kernel kCopyKernel = find_kernel(RANKFOLD_OPAQUE8, Op::none);
  const std::byte* result = operands.reduces ? operands.temporal_targets[0] : operands.sources[0];
  const size_t kernel_target_count = operands.temporal_count + operands.non_temporal_count;
  const bool is_one_copy = kernel_target_count == 0 && operands.copy_count == 1 && !operands.reduces;
  const size_t chunk_bytes = is_one_copy ? end - begin : kChunkBytes;
  for (size_t offset = begin; offset < end; offset += chunk_bytes) {
    const size_t bytes = std::min(chunk_bytes, end - offset);
    if (kernel_target_count > 0) kernel(first_pass, offset, offset + bytes);
    for (size_t target = first_pass.non_temporal_count; target < operands.non_temporal_count; ++target)
      kCopyKernel({.sources = &result,
                   .non_temporal_targets = &operands.non_temporal_targets[target],
                   .source_count = 1,
                   .non_temporal_count = 1},
                  offset, offset + bytes);
    for (size_t target = 0; target < operands.copy_count; ++target)
      copy_lines(operands.copy_targets[target] + offset, result + offset, bytes, operands.uses_rep_movsb);
  }
}

}  // namespace rankfold
