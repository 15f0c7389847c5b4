#include "schedule/schedule.h"

#include <algorithm>
#include <array>
#include <format>
#include <map>
#include <tuple>
#include <utility>

#include "util/text.h"

namespace rankfold {
namespace {

std::string to_string(const OperandList& operands) {
  std::vector<std::string> names;
  names.reserve(operands.size());
  for (const Operand& operand : operands) {
    constexpr std::array kKindNames{"input", "output", "scratch"};
    names.push_back(operand.is_peer() ? std::format("rank {}", operand.rank)
                                      : kKindNames.at(static_cast<size_t>(operand.kind)));
  }
  return join(names, ", ");
}

}  // namespace

bool contains(const OperandList& operands, Operand operand) {
  return std::ranges::contains(operands, operand);
}

Schedule reverse_schedule(const Schedule& schedule) {
  Schedule result = schedule;
  for (Step& step : result.steps) step.round = schedule.rounds - 1 - step.round;
  std::stable_sort(result.steps.begin(), result.steps.end(),
                   [](const Step& a, const Step& b) { return a.round < b.round; });
  // A step that forwarded a chunk from the output now adds the received chunk to a running sum.
  std::vector<bool> has_sum(schedule.chunks);
  for (Step& step : result.steps) {
    std::swap(step.sources, step.targets);
    const Operand accumulator = has_sum[step.chunk] ? kScratch : kInput;
    std::replace(step.sources.begin(), step.sources.end(), kOutput, accumulator);
    for (OperandList* side : {&step.sources, &step.targets}) {
      for (Operand& operand : *side) operand.lane = Lane::pull;
    }
    if (step.targets[0] == kOutput) {
      step.sources.insert(step.sources.begin(), accumulator);
      step.targets = {kScratch};
      has_sum[step.chunk] = true;
    } else if (step.targets[0] == kInput) {
      step.targets = {kOutput};
      step.reduces = true;
    }
  }
  return result;
}

Schedule fuse_schedules(Schedule first, const Schedule& second) {
  const int fused_round = first.rounds - 1;
  first.rounds = fused_round + second.rounds;
  std::map<int, size_t> final_step_by_chunk;
  for (size_t index = 0; index < first.steps.size(); ++index) {
    if (contains(first.steps[index].targets, kOutput)) final_step_by_chunk[first.steps[index].chunk] = index;
  }
  for (Step step : second.steps) {
    if (contains(step.sources, kInput)) {
      first.steps[final_step_by_chunk.at(step.chunk)].targets = step.targets;
    } else {
      step.round += fused_round;
      first.steps.push_back(std::move(step));
    }
  }
  return first;
}

std::vector<std::vector<uint32_t>> get_channel_dependencies(const Schedule& schedule) {
  constexpr int kEveryPeer = -1;
  std::vector<std::vector<uint32_t>> dependencies(schedule.steps.size());
  std::map<std::tuple<bool, int, Lane>, uint32_t> last_step_by_channel;
  for (uint32_t index = 0; index < schedule.steps.size(); ++index) {
    const Step& step = schedule.steps[index];
    if (index > 0 && step.round != schedule.steps[index - 1].round) last_step_by_channel.clear();
    const auto add_dependency = [&](bool is_send, int rank, Lane lane) {
      const auto [last_step, is_first] = last_step_by_channel.try_emplace({is_send, rank, lane}, index);
      if (!is_first) dependencies[index].push_back(std::exchange(last_step->second, index));
    };
    for (const Operand& source : step.sources) {
      if (source.is_peer()) add_dependency(false, source.rank, source.lane);
    }
    int receiver_count = 0;
    for (const Operand& target : step.targets) {
      if (!target.is_peer()) continue;
      add_dependency(true, target.rank, target.lane);
      if (++receiver_count == 2)
        add_dependency(true, kEveryPeer, target.lane);  // Multicast sends share one set of staging slots.
    }
  }
  return dependencies;
}

std::vector<int> find_producers(const Schedule& schedule) {
  std::vector<int> producers(schedule.steps.size(), -1);
  std::map<std::tuple<int, int, Operand::Kind>, int> last_writer;
  for (size_t index = 0; index < schedule.steps.size(); ++index) {
    const Step& step = schedule.steps[index];
    for (const Operand& source : step.sources) {
      const auto writer = last_writer.find({step.round, step.chunk, source.kind});
      if (writer != last_writer.end()) producers[index] = writer->second;
    }
    for (const Operand& target : step.targets) {
      if (!target.is_peer()) last_writer[{step.round, step.chunk, target.kind}] = static_cast<int>(index);
    }
  }
  return producers;
}

int find_followed_send(const Schedule& schedule, const Step& follower) {
  for (size_t index = 0; follower.follows_send && index < schedule.steps.size(); ++index) {
    const Step& step = schedule.steps[index];
    if (&step != &follower && step.round == follower.round && step.chunk == follower.chunk &&
        step.sources.size() == 1 && step.sources[0] == kInput) {
      return static_cast<int>(index);
    }
  }
  return -1;
}

std::string to_string(const Step& step) {
  return std::format("round {}, chunk {}: {} {} -> {}", step.round, step.chunk,
                     step.reduces ? "reduce" : "copy", to_string(step.sources), to_string(step.targets));
}

}  // namespace rankfold
