// Clock offsets are inferred from the traced calls, so tracing adds no traffic. A call cannot end before its
// required ranks have started it, which bounds the offset. Within the bounds, mutually dependent ranks are
// assumed to end simultaneously. One offset per kWindow nanoseconds tracks drift.
#include "trace/clocks.h"

#include <algorithm>
#include <limits>
#include <map>

namespace rankfold::tools::trace {
namespace {

constexpr int64_t kWindow = 1'000'000'000;
constexpr int64_t kUnbounded = std::numeric_limits<int64_t>::max();

// Bounds from one call on the offset from a local clock to the common clock.
struct OffsetBounds {
  int64_t time;
  int64_t lower = -kUnbounded;
  int64_t upper = kUnbounded;
  int64_t estimate = 0;  // Valid only if both bounds are set.
};

struct Clock {
  const RankTrace* first;
  std::map<int64_t, int64_t> offsets{};  // Keyed by local time. Empty until the clock is aligned.
  std::optional<int64_t> error{};

  int64_t to_common(int64_t time) const {
    const auto after = offsets.upper_bound(time);
    if (after == offsets.begin()) return time + after->second;
    const auto before = std::prev(after);
    if (after == offsets.end()) return time + before->second;
    const double fraction =
        static_cast<double>(time - before->first) / static_cast<double>(after->first - before->first);
    return time + before->second +
           static_cast<int64_t>(fraction * static_cast<double>(after->second - before->second));
  }
};
using Clocks = std::map<std::string_view, Clock>;

bool proves_start_of(const RankCall& rank_call, const RankCall& other) {
  const int required_rank = rank_call.descriptor().required_rank;
  return rank_call.call->outcome == Call::Outcome::done &&
         (required_rank == kAllRanks || required_rank == other.trace->rank);
}

// Adds bounds for each unaligned clock in `call`, relative to the required rank if it is aligned, else to the
// first aligned rank.
void collect_bounds(const MatchedCall& call, const Clocks& clocks,
                    std::map<std::string_view, std::vector<OffsetBounds>>& bounds_by_clock) {
  const auto is_aligned = [&](const RankCall& rank_call) {
    return !clocks.at(rank_call.trace->clock).offsets.empty();
  };
  const auto first = std::ranges::find_if(call, is_aligned);
  if (first == call.end()) return;
  for (const RankCall& rank_call : call) {
    if (is_aligned(rank_call)) continue;
    const auto needed = rank_call.descriptor().required_rank < 0
                            ? call.end()
                            : std::find_if(
                                  first, call.end(),
                                  [&](const RankCall& other) {
                                    return proves_start_of(rank_call, other) && is_aligned(other);
                                  });
    const RankCall& reference = needed != call.end() ? *needed : *first;
    const Clock& clock = clocks.at(reference.trace->clock);
    OffsetBounds bounds{rank_call.call->start};
    if (proves_start_of(rank_call, reference))
      bounds.lower = clock.to_common(reference.call->start) - rank_call.call->end;
    if (proves_start_of(reference, rank_call))
      bounds.upper = clock.to_common(reference.call->end) - rank_call.call->start;
    bounds.estimate = clock.to_common(reference.call->end) - rank_call.call->end;
    if (bounds.lower != -kUnbounded || bounds.upper != kUnbounded)
      bounds_by_clock[rank_call.trace->clock].push_back(bounds);
  }
}

void fit_clock(Clock& clock, std::vector<OffsetBounds> samples, int64_t wall_clock_estimate) {
  std::ranges::sort(samples, [](const OffsetBounds& a, const OffsetBounds& b) { return a.time < b.time; });
  int64_t offset = wall_clock_estimate;
  for (auto bounds = samples.begin(); bounds != samples.end();) {
    OffsetBounds window{bounds->time};
    std::vector<int64_t> estimates;
    for (; bounds != samples.end() && bounds->time < window.time + kWindow; ++bounds) {
      window.lower = std::max(window.lower, bounds->lower);
      window.upper = std::min(window.upper, bounds->upper);
      if (bounds->lower != -kUnbounded && bounds->upper != kUnbounded) estimates.push_back(bounds->estimate);
    }
    std::ranges::sort(estimates);
    if (!estimates.empty()) offset = estimates[estimates.size() / 2];
    // Drift within a window can make lower > upper.
    const auto [low, high] = std::minmax(window.lower, window.upper);
    offset = window.lower > window.upper ? low + (high - low) / 2 : std::clamp(offset, low, high);
    if (low != -kUnbounded && high != kUnbounded)
      clock.error = std::max({clock.error.value_or(0), offset - low, high - offset});
    clock.offsets[window.time] = offset;
  }
}

Clocks fit_clocks(const std::vector<RankTrace>& traces, const std::vector<MatchedCall>& calls) {
  Clocks clocks;
  for (const RankTrace& trace : traces) clocks.try_emplace(trace.clock, Clock{&trace});
  const auto wall_clock_estimate = [&](const Clock& clock) {
    return clock.first->wall_clock_offset - traces[0].wall_clock_offset;
  };
  clocks.at(traces[0].clock).error = 0;
  for (const RankTrace& trace : traces) {
    Clock& start = clocks.at(trace.clock);
    if (!start.offsets.empty()) continue;
    start.offsets[0] = wall_clock_estimate(start);
    for (bool made_progress = clocks.size() > 1; made_progress;) {
      std::map<std::string_view, std::vector<OffsetBounds>> bounds_by_clock;
      for (const MatchedCall& call : calls) collect_bounds(call, clocks, bounds_by_clock);
      for (auto& [name, bounds] : bounds_by_clock)
        fit_clock(clocks.at(name), std::move(bounds), wall_clock_estimate(clocks.at(name)));
      made_progress = !bounds_by_clock.empty();
    }
  }
  return clocks;
}

}  // namespace

std::vector<AlignedClock> align_clocks(std::vector<RankTrace>& traces,
                                       const std::vector<MatchedCall>& calls) {
  if (traces.empty()) return {};
  const Clocks clocks = fit_clocks(traces, calls);
  int64_t first = kUnbounded;
  int64_t last = -kUnbounded;
  for (const RankTrace& trace : traces) {
    const Clock& clock = clocks.at(trace.clock);
    for (const Call& call : trace.calls) {
      first = std::min(first, clock.to_common(call.start));
      last = std::max(last, clock.to_common(call.end));
    }
    for (const Step& step : trace.steps) last = std::max(last, clock.to_common(step.end));
  }
  std::vector<AlignedClock> aligned;
  for (RankTrace& trace : traces) {
    const Clock& clock = clocks.at(trace.clock);
    const auto convert = [&](auto& span) {
      span.start = clock.to_common(span.start) - first;
      span.end = std::max(span.start, clock.to_common(span.end) - first);
    };
    for (Call& call : trace.calls) {
      convert(call);
      if (call.outcome == Call::Outcome::unfinished) call.end = last - first;
    }
    std::ranges::for_each(trace.steps, convert);
    if (clock.first == &trace) aligned.push_back({trace.host, clock.offsets.begin()->second, clock.error});
  }
  return aligned;
}

}  // namespace rankfold::tools::trace
