#include "kernels/mixed_precision.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "kernels/float_mode.h"

namespace rankfold {

MixedReduction::MixedReduction(rankfold_type type, Op op, std::vector<bool> source_is_wide,
                               bool targets_are_wide)
    : element_bytes_(kTypes[type].size),
      conversions_(find_conversions(type)),
      kernel_(find_kernel(RANKFOLD_FP32, op)),
      source_is_wide_(std::move(source_is_wide)),
      targets_are_wide_(targets_are_wide) {}

void MixedReduction::run(const Operands& operands, size_t bytes) {
  constexpr size_t kBlockElements = 1024;  // A few blocks fit in the L1 cache.
  using Floats = std::array<float, kBlockElements>;
  static thread_local std::vector<Floats> widened;
  static thread_local std::vector<const std::byte*> sources;
  widened.resize(std::max<size_t>(widened.size(), operands.source_count));
  sources.resize(operands.source_count);
  Floats result{};
  std::array<uint16_t, kBlockElements> narrowed;
  auto* result_bytes = reinterpret_cast<std::byte*>(result.data());
  const Operands block{.sources = sources.data(),
                       .factors = operands.factors,
                       .temporal_targets = &result_bytes,
                       .source_count = operands.source_count,
                       .temporal_count = 1,
                       .divisor = operands.divisor};

  const StandardFloatMode float_mode;
  for (size_t index = 0; index < bytes / element_bytes_; index += kBlockElements) {
    const size_t count = std::min(kBlockElements, bytes / element_bytes_ - index);
    for (size_t source = 0; source < sources.size(); ++source) {
      if (source_is_wide_[source]) {
        sources[source] = operands.sources[source] + index * sizeof(float);
      } else {
        conversions_.widen(operands.sources[source] + index * element_bytes_, widened[source].data(), count);
        sources[source] = reinterpret_cast<const std::byte*>(widened[source].data());
      }
    }
    kernel_(block, 0, count * sizeof(float));
    if (!targets_are_wide_)
      conversions_.narrow(result.data(), reinterpret_cast<std::byte*>(narrowed.data()), count);
    const void* output = targets_are_wide_ ? static_cast<void*>(result.data()) : narrowed.data();
    const size_t width = targets_are_wide_ ? sizeof(float) : element_bytes_;
    for (const auto targets : {std::span(operands.temporal_targets, operands.temporal_count),
                               std::span(operands.non_temporal_targets, operands.non_temporal_count),
                               std::span(operands.copy_targets, operands.copy_count)}) {
      for (std::byte* target : targets) std::memcpy(target + index * width, output, count * width);
    }
  }
}

}  // namespace rankfold
