#include "topology/copy_profile.h"

#include <array>
#include <utility>

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace rankfold {
namespace {

// In the order of CopyProfileKind, after `automatic`. The x86 rows without `rep movsb` have larger fragments,
// because each one that is written with non-temporal stores ends in a wait for memory.
constexpr auto kCopyProfiles = std::to_array<CopyProfile>({
    // rep_movsb: x86 with ERMS (enhanced `rep movsb`).
    {.uses_rep_movsb = true},
    // vector: Zen 3 and 4. They report ERMS, but `rep movsb` fetches the lines that it writes, and moves one
    // byte per cycle if the target is just ahead of the source within its page. Two non-temporal targets in
    // one pass already slow each other down.
    {.max_non_temporal_targets = 1, .max_staged_chunk_bytes = 12 * kKiB, .min_fragment_bytes = 64 * kKiB},
    // no_erms: x86 without ERMS, such as Zen 2.
    {.prefers_cma = true, .max_staged_chunk_bytes = 12 * kKiB, .min_fragment_bytes = 64 * kKiB},
    // generic: other architectures. Not tuned on any of them.
    {},
});

CopyProfileKind detect_copy_profile() {
#ifdef __x86_64__
  constexpr unsigned kErmsBit = 1 << 9;
  unsigned features = 0;
  unsigned unused = 0;
  __get_cpuid_count(7, 0, &unused, &features, &unused, &unused);
  if ((features & kErmsBit) == 0) return CopyProfileKind::no_erms;
  return __builtin_cpu_is("amdfam19h") ? CopyProfileKind::vector : CopyProfileKind::rep_movsb;
#else
  return CopyProfileKind::generic;
#endif
}

}  // namespace

const CopyProfile& get_copy_profile(CopyProfileKind kind) {
  static const CopyProfileKind detected = detect_copy_profile();
  return kCopyProfiles.at(std::to_underlying(kind == CopyProfileKind::automatic ? detected : kind) - 1);
}

}  // namespace rankfold
