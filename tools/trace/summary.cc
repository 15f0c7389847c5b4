#include "trace/summary.h"

#include <algorithm>
#include <format>
#include <map>
#include <set>

namespace rankfold::tools::trace {
namespace {

using Json = nlohmann::json;
using Outcome = Call::Outcome;
// By a communicator's id, and the rank in it.
using TraceIndex = std::map<std::string_view, std::map<int, const RankTrace*>>;

constexpr size_t kMaxLines = 8;

double to_seconds(int64_t nanoseconds) { return static_cast<double>(nanoseconds) * 1e-9; }

Json tabulate_waits(const std::vector<RankTrace>& traces, const TraceIndex& index) {
  std::map<std::pair<int, int>, std::pair<int64_t, size_t>> totals;
  for (const RankTrace& trace : traces) {
    for (const Call& call : trace.calls) {
      if (call.waited_for == kNoRank) continue;
      auto& [time, count] = totals[{index.at(trace.id).at(call.waited_for)->global_rank, trace.global_rank}];
      time += call.waited;
      ++count;
    }
  }
  std::vector<Json> waits;
  waits.reserve(totals.size());
  for (const auto& [ranks, total] : totals) {
    waits.push_back({{"late", ranks.first},
                     {"waiting", ranks.second},
                     {"seconds", to_seconds(total.first)},
                     {"calls", total.second}});
  }
  std::ranges::stable_sort(waits,
                           [](const Json& a, const Json& b) { return a.at("seconds") > b.at("seconds"); });
  return waits;
}

Json tabulate_ranks(const std::vector<RankTrace>& traces, const Json& waits) {
  struct Totals {
    const RankTrace* trace = nullptr;
    size_t calls = 0;
    double busy = 0;
    double waited = 0;
    double delayed_others = 0;
  };
  std::map<int, Totals> totals;
  for (const RankTrace& trace : traces) {
    Totals& total = totals[trace.global_rank];
    total.trace = &trace;
    total.calls += trace.calls.size();
    for (const Call& call : trace.calls) total.busy += to_seconds(call.end - call.start);
  }
  for (const Json& wait : waits) {
    totals[wait.at("waiting")].waited += wait.at("seconds").get<double>();
    totals[wait.at("late")].delayed_others += wait.at("seconds").get<double>();
  }
  Json ranks = Json::array();
  for (const auto& [rank, total] : totals) {
    ranks.push_back({{"rank", rank},
                     {"host", total.trace->host},
                     {"pid", total.trace->pid},
                     {"calls", total.calls},
                     {"in_calls_s", total.busy},
                     {"waited_s", total.waited},
                     {"kept_waiting_s", total.delayed_others}});
  }
  return ranks;
}

void find_missing_ranks(const TraceIndex& index, std::vector<std::string>& faults) {
  if (index.empty())
    faults.emplace_back(
        "nothing was recorded: no process made a Rankfold communicator with RANKFOLD_TRACE_DIR set");
  for (const auto& [id, ranks] : index) {
    const RankTrace& first = *ranks.begin()->second;
    std::vector<int> missing;
    for (int rank = 0; rank < first.size; ++rank) {
      if (!ranks.contains(rank)) missing.push_back(rank);
    }
    if (missing.empty()) continue;
    faults.push_back(std::format(
        "{}: no record of {}. Pass RANKFOLD_TRACE_DIR to all ranks (Open MPI: -x "
        "RANKFOLD_TRACE_DIR). If hosts do not share that directory, copy their trace files into it and "
        "run `rankfold trace --from DIRECTORY`",
        first.name, format_ranks(missing)));
  }
}

// Reports only the first incomplete call per communicator, since later ones result from it.
void find_incomplete_calls(const std::vector<MatchedCall>& calls, const TraceIndex& index,
                           std::vector<std::string>& faults) {
  std::set<std::string_view> reported;
  for (const MatchedCall& call : calls) {
    std::vector<int> incomplete;
    bool has_failed = false;
    for (const RankCall& rank_call : call) {
      const Outcome outcome = rank_call.call->outcome;
      has_failed |= outcome == Outcome::failed;
      if (outcome == Outcome::failed || (outcome == Outcome::unfinished && !rank_call.trace->is_truncated))
        incomplete.push_back(rank_call.trace->rank);
    }
    const RankCall& first = call.front();
    if (incomplete.empty() || !reported.insert(first.trace->id).second) continue;
    std::map<int, const RankTrace*> others = index.at(first.trace->id);
    for (const RankCall& rank_call : call) others.erase(rank_call.trace->rank);
    std::vector<int> absent;
    for (const auto& [rank, trace] : others) {
      if (!trace->is_truncated && (first.descriptor().peer == kNoRank || first.descriptor().peer == rank))
        absent.push_back(rank);
    }
    faults.push_back(std::format(
        "{}: call {}, {}, {} on {}{}", first.trace->name, first.call->number, first.descriptor().call,
        has_failed ? "failed" : "did not finish", format_ranks(incomplete),
        absent.empty() ? "" : std::format("; {} never started it", format_ranks(absent))));
  }
}

}  // namespace

void attribute_waits(const std::vector<MatchedCall>& calls) {
  for (MatchedCall rank_calls : calls) {
    std::ranges::sort(rank_calls,
                      [](const RankCall& a, const RankCall& b) { return a.call->start < b.call->start; });
    for (const RankCall& rank_call : rank_calls) {
      Call& call = *rank_call.call;
      const int required_rank = rank_call.descriptor().required_rank;
      const auto late = std::find_if(rank_calls.rbegin(), rank_calls.rend(), [&](const RankCall& other) {
        return required_rank == kNoRank ? other.call->start <= call.end
                                        : required_rank == kAllRanks || required_rank == other.trace->rank;
      });
      if (late == rank_calls.rend() || late->call->start <= call.start) continue;
      call.waited_for = late->trace->rank;
      call.waited = std::min(late->call->start, call.end) - call.start;
    }
  }
}

Json summarize(const std::vector<RankTrace>& traces, const std::vector<MatchedCall>& calls,
               const std::vector<AlignedClock>& clocks) {
  TraceIndex index;
  std::set<int> truncated_ranks;
  int64_t length = 0;
  for (const RankTrace& trace : traces) {
    index[trace.id][trace.rank] = &trace;
    if (trace.is_truncated) truncated_ranks.insert(trace.global_rank);
    for (const Call& call : trace.calls) length = std::max(length, call.end);
  }
  std::vector<std::string> faults;
  find_missing_ranks(index, faults);
  find_incomplete_calls(calls, index, faults);
  Json aligned = Json::array();
  for (const AlignedClock& clock : clocks) {
    aligned.push_back({{"host", clock.host},
                       {"offset_s", to_seconds(clock.offset)},
                       {"error_s", clock.error ? Json(to_seconds(*clock.error)) : Json()}});
  }
  const Json waits = tabulate_waits(traces, index);
  return {{"format", "rankfold-trace-summary"},
          {"version", 1},
          {"seconds", to_seconds(length)},
          {"calls", calls.size()},
          {"ranks", tabulate_ranks(traces, waits)},
          {"waits", waits},
          {"clocks", aligned},
          {"cut_off_ranks", truncated_ranks},
          {"faults", faults}};
}

std::string format_summary(const Json& summary) {
  constexpr std::string_view kRow = "{:>5}  {:<16} {:>8} {:>10} {:>10} {:>14}\n";
  std::string text;
  if (!summary.at("ranks").empty()) {
    text = std::format("Traced {} of {} over {}. Open {} in Perfetto.\n\n",
                       format_count(summary.at("calls"), "call"),
                       format_count(summary.at("ranks").size(), "rank"),
                       format_duration(summary.at("seconds")), get_string(summary, "file"));
    text += std::format(kRow, "rank", "host", "calls", "in calls", "waited", "delayed peers");
  }
  for (const Json& rank : summary.at("ranks")) {
    text += std::format(kRow, rank.at("rank").get<int>(), get_string(rank, "host"),
                        rank.at("calls").get<size_t>(), format_duration(rank.at("in_calls_s")),
                        format_duration(rank.at("waited_s")), format_duration(rank.at("kept_waiting_s")));
  }
  const Json& waits = summary.at("waits");
  for (size_t line = 0; line < std::min(waits.size(), kMaxLines); ++line) {
    const Json& wait = waits[line];
    text += std::format("{}Rank {} kept rank {} waiting for {} in {}.\n", line == 0 ? "\n" : "",
                        wait.at("late").get<int>(), wait.at("waiting").get<int>(),
                        format_duration(wait.at("seconds")), format_count(wait.at("calls"), "call"));
  }
  double error = 0;
  for (const Json& clock : summary.at("clocks")) {
    if (clock.at("error_s").is_null()) {
      text +=
          std::format("warning: the calls do not bound the clock of {}, so its wall clock is used instead\n",
                      get_string(clock, "host"));
    } else {
      error = std::max(error, clock.at("error_s").get<double>());
    }
  }
  if (error > 0) text += std::format("Clocks are aligned to within {}.\n", format_duration(error));
  if (const std::vector<int> ranks = summary.at("cut_off_ranks"); !ranks.empty())
    text +=
        std::format("warning: the trace of {} is truncated and lacks the later calls\n", format_ranks(ranks));
  for (const Json& fault : summary.at("faults")) text += std::format("fault: {}\n", fault.get<std::string>());
  return text;
}

}  // namespace rankfold::tools::trace
