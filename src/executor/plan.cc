#include "executor/plan.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <map>
#include <numeric>
#include <set>

#include "topology/locality.h"

namespace rankfold {
namespace {

constexpr size_t kMaxCachedSteps = 8192;

// The order of steps within a round: first those that peers wait for, then those that overlap with the wait.
enum class StepRole { accumulate, send, forward, local_copy, receive };

StepRole get_role(const Step& step) {
  if (std::ranges::contains(step.targets, kScratch)) return StepRole::accumulate;
  if (std::ranges::any_of(step.targets, &Operand::is_peer))
    return std::ranges::any_of(step.sources, &Operand::is_peer) ? StepRole::forward : StepRole::send;
  return step.sources.size() == 1 && step.sources[0] == kInput && !step.follows_send ? StepRole::local_copy
                                                                                     : StepRole::receive;
}

// CMA's one copy is slower than staging's two, unless memory is slow (CopyProfile::prefers_cma), or ranks
// must alternate on a core to refill the slots, which shrink as ranks are added.
bool gains_from_cma(Collective collective, const SelectionContext& context, const CopyProfile& profile) {
  const auto is_oversubscribed_with = [&](int min_rank_count) {
    return context.is_oversubscribed && (profile.prefers_cma || context.rank_count >= min_rank_count);
  };
  if (collective == Collective::gather) return is_oversubscribed_with(12);
  if (collective == Collective::scatter && context.rank_count > 2) return true;
  const bool only_copies = collective == Collective::scatter || collective == Collective::all_to_all ||
                           collective == Collective::send;
  return only_copies && (profile.prefers_cma || is_oversubscribed_with(8));
}

template <class T>
uint64_t hash_bytes(const T& value) {
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(&value), sizeof value});
}

// Hashes what must be equal at both ends of a message.
uint64_t hash_message(CollectiveSignature signature, size_t bytes) {
  if (is_point_to_point(signature.collective)) {
    signature.collective = Collective::send;
    signature.root = 0;
  }
  const auto words = std::bit_cast<std::array<uint64_t, 2>>(signature);
  return hash_bytes(std::array{words[0], words[1], uint64_t{bytes}});
}

}  // namespace

Plan::Plan(const PlanContext& plan_context, const CollectiveArgs& call)
    : element_bytes(kTypes[call.signature.type].size),
      unit_factor(kTypes[call.signature.type].family == TypeFamily::floating ? std::bit_cast<uint64_t>(1.0)
                                                                             : 1),
      plan_context_(plan_context),
      selection_(plan_context.planner.select(
          {call.signature.collective, call.signature.bytes(), static_cast<rankfold_type>(call.signature.type),
           call.signature.op, call.signature.root},
          plan_context.rank)),
      partial_width_shift_(selection_.widens ? std::countr_zero(sizeof(float) / element_bytes) : 0) {
  const std::vector<Step>& steps = selection_.schedule.steps;
  std::vector<size_t> order(steps.size());
  std::ranges::iota(order, 0);
  std::ranges::stable_sort(
      order, {}, [&](size_t index) { return std::pair(steps[index].round, get_role(steps[index])); });
  plan_steps.reserve(steps.size());  // Steps point to each other and into themselves, so they must not move.
  std::vector<PlanStep*> by_step_index(steps.size());
  std::map<int, size_t> scratch_index_by_chunk;
  for (const size_t index : order) {
    const Step& step = steps[index];
    PlanStep& plan_step = *(by_step_index[index] = &plan_steps.emplace_back(lower_step(step, call)));
    if (plan_step.shm_channel.receiver_count() > 0)
      plan_step.sinks.insert(plan_step.sinks.begin(), {&plan_step.shm_channel});
    if (rounds.empty() || step.round != rounds.back()[0].step->round) rounds.emplace_back(&plan_step, 0);
    rounds.back() = {rounds.back().data(), rounds.back().size() + 1};
    if (std::ranges::contains(step.sources, kScratch) || std::ranges::contains(step.targets, kScratch)) {
      plan_step.scratch_index =
          scratch_index_by_chunk.try_emplace(step.chunk, scratch_index_by_chunk.size()).first->second;
    }
  }
  scratch_chunk_count_ = scratch_index_by_chunk.size();
  link_steps(by_step_index, call);
  collect_channels();
  if (!call.signature.has_variable_counts && call.signature.bytes() <= kMaxUnswappedBytes) exchanges.clear();
  is_single_local_round_ = plan_context.remote == nullptr && rounds.size() == 1 &&
                           std::ranges::count(steps, StepRole::forward, get_role) <= 1;
  bind(call, 0);
  can_prepost_send = is_single_round_eager && exchanges.empty() && !call.signature.has_variable_counts &&
                     plan_steps.size() > 1 && get_role(*plan_steps[0].step) == StepRole::send &&
                     get_role(*plan_steps[1].step) >= StepRole::local_copy &&
                     plan_steps[0].target == kNoBuffer && plan_steps[0].bytes > 0;
}

PlanStep Plan::lower_step(const Step& step, const CollectiveArgs& call) const {
  shm::ConnectionTable& local = plan_context_.local;
  PlanStep lowered{.width_shift = step.is_partial ? partial_width_shift_ : uint8_t{0},
                   .is_partial = step.is_partial,
                   .has_stable_source = step.is_plain_send(),
                   .shm_channel = {local.segment().base(), local.local_heap(), plan_context_.copy_profile},
                   .step = &step};
  std::vector<bool> is_source_wide;
  for (const Operand& operand : step.sources) {
    PlanStep::Source& source = lowered.sources.emplace_back();
    source.width_shift = operand.is_partial ? partial_width_shift_ : 0;
    is_source_wide.push_back(source.width_shift > 0);
    if (!operand.is_peer()) {
      source.buffer = static_cast<Buffer>(operand.kind);
    } else if (local.is_local(operand.rank)) {
      source.channel = source.shm_channel = &local.recv_channel(operand);
    } else {
      source.channel = &plan_context_.remote->get_connection(operand.rank, operand.lane).recv_channel();
    }
  }
  for (const Operand& operand : step.targets) {
    if (!operand.is_peer()) {
      const bool is_source = call.overlap == Overlap::in_place && step.is_plain_send();
      lowered.target = is_source ? kNoBuffer : static_cast<Buffer>(operand.kind);
    } else if (local.is_local(operand.rank)) {
      lowered.shm_channel.add_receiver(local.get_ring_writer(operand), local.get_shared_slots(operand.lane),
                                       operand.lane);
    } else {
      lowered.sinks.push_back(
          {&plan_context_.remote->get_connection(operand.rank, operand.lane).send_channel()});
    }
  }

  const auto type = static_cast<rankfold_type>(call.signature.type);
  const Op op = step.is_partial && call.signature.op == Op::avg ? Op::sum : call.signature.op;
  const bool is_identity = step.is_partial && step.sources.size() == 1 &&
                           (step.sources[0].is_partial || (lowered.width_shift == 0 && op != Op::premul_sum));
  lowered.reduces = step.reduces && !is_identity;
  lowered.kernel = find_kernel(type, lowered.reduces ? op : Op::none);
  if (lowered.reduces && (lowered.width_shift > 0 || std::ranges::contains(is_source_wide, true))) {
    lowered.mixed_reduction =
        std::make_unique<MixedReduction>(type, op, std::move(is_source_wide), lowered.width_shift > 0);
  }
  return lowered;
}

// Sets the dependencies between steps, and what follows from them.
void Plan::link_steps(const std::vector<PlanStep*>& by_step_index, const CollectiveArgs& call) {
  const Schedule& schedule = selection_.schedule;
  const bool is_in_place = call.overlap == Overlap::in_place;
  const auto dependencies = get_channel_dependencies(schedule);
  const std::vector<int> producers = find_producers(schedule);
  std::map<transport::SendChannel*, std::pair<int, PlanStep::Sink*>> last_use;  // The round, and the sink.
  for (size_t index = 0; index < schedule.steps.size(); ++index) {
    const Step& step = schedule.steps[index];
    PlanStep& plan_step = *by_step_index[index];
    for (const uint32_t earlier : dependencies[index])
      plan_step.dependencies.push_back(by_step_index[earlier]);
    const int followed_send = is_in_place ? find_followed_send(schedule, step) : -1;
    if (producers[index] >= 0) {
      plan_step.streaming_dependency = by_step_index[producers[index]];
      plan_step.has_stable_source = false;
    } else if (followed_send >= 0) {
      plan_step.streaming_dependency = by_step_index[followed_send];
      by_step_index[followed_send]->has_stable_source = false;
    }
    for (PlanStep::Sink& sink : plan_step.sinks) {
      if (sink.channel == &plan_step.shm_channel) continue;
      const auto [round, previous] = std::exchange(last_use[sink.channel], {step.round, &sink});
      if (previous != nullptr && round == step.round) previous->more_follows = true;
    }
  }
  for (const auto& [channel, use] : last_use) network_send_channels.push_back(channel);
  for (PlanStep& step : plan_steps) {
    const Buffer result = step.reduces                         ? step.target
                          : step.sources[0].channel != nullptr ? kNoBuffer
                                                               : step.sources[0].buffer;
    step.has_stable_result = result == kOutputBuffer
                                 ? !step.is_partial
                                 : result == kInputBuffer && (!is_in_place || step.has_stable_source);
  }
}

// Fills `pending_connections` and `exchanges`.
void Plan::collect_channels() {
  shm::ConnectionTable& local = plan_context_.local;
  std::set<transport::Connection*> connections;
  std::set<const shm::RingWriter*> ring_writers;
  const auto is_local_peer = [&](const Operand& operand) {
    if (!operand.is_peer() || local.is_local(operand.rank)) return operand.is_peer();
    connections.insert(&plan_context_.remote->get_connection(operand.rank, operand.lane));
    return false;
  };
  for (const Step& step : selection_.schedule.steps) {
    for (const Operand& target : step.targets) {
      if (is_local_peer(target)) ring_writers.insert(&local.get_ring_writer(target));
    }
  }
  for (const Step& step : selection_.schedule.steps) {
    for (const Operand& source : step.sources) {
      if (is_local_peer(source) && ring_writers.erase(&local.get_ring_writer(source)) > 0)
        exchanges.emplace_back(&local.recv_channel(source), &local.get_ring_writer(source));
    }
  }
  pending_connections.assign(connections.begin(), connections.end());
}

void Plan::bind(const CollectiveArgs& call, size_t slice) {
  const int chunk_count = selection_.schedule.chunks;
  size_t slice_bytes = SIZE_MAX;
  if (selection_.scratch_chunks > 0) {
    size_t max_chunk_bytes = 1;
    for (int chunk = 0; chunk < chunk_count; ++chunk)
      max_chunk_bytes = std::max(max_chunk_bytes, call.get_input_chunk(chunk, chunk_count).bytes);
    const size_t max_slice_bytes = std::max(
        (plan_context_.scratch_limit / selection_.scratch_chunks) >> partial_width_shift_, kCacheLine);
    slice_count = (max_chunk_bytes + max_slice_bytes - 1) / max_slice_bytes;
    slice_bytes = round_up((max_chunk_bytes + slice_count - 1) / slice_count, kCacheLine);
    scratch_bytes = scratch_chunk_count_ * slice_bytes << partial_width_shift_;
  }
  const size_t slot_bytes = plan_context_.local.segment().slot_bytes() >> partial_width_shift_;
  const SelectionContext& context = plan_context_.planner.context();
  const bool prefers_cma = gains_from_cma(call.signature.collective, context, plan_context_.copy_profile);
  size_t output_bytes = 0;
  is_single_round_eager = is_single_local_round_;
  signature_hash = hash_message(call.signature, 0);
  for (PlanStep& step : plan_steps) {
    const Block input = call.get_input_chunk(step.step->chunk, chunk_count);
    const Block output = call.get_output_chunk(step.step->chunk, chunk_count);
    const size_t chunk_bytes = std::ranges::contains(step.step->sources, kInput) ? input.bytes : output.bytes;
    const size_t start = std::min(slice * slice_bytes, chunk_bytes);
    step.bytes = std::min(slice_bytes, chunk_bytes - start);
    step.offsets = {input.offset + start, output.offset + start,
                    step.scratch_index * slice_bytes << partial_width_shift_};
    if (step.bytes == 0) step.offsets = {};
    step.signature = hash_message(call.signature, chunk_bytes);
    step.is_rendezvous = step.bytes > std::min(kMaxEagerBytes, slot_bytes);
    if (step.is_rendezvous) {
      step.shm_channel.configure_rendezvous({
          .bytes = step.bytes,
          .slot_bytes = slot_bytes,
          .width_shift = step.width_shift,
          .is_exchange = !exchanges.empty(),
          .is_whole_vector = chunk_count == 1,
          .allows_cma =
              prefers_cma && step.has_stable_source && step.target == kNoBuffer && step.sinks.size() == 1,
          .is_oversubscribed = context.is_oversubscribed,
      });
    } else {
      step.shm_channel.configure_eager(step.bytes);
    }
    is_single_round_eager &= !step.is_rendezvous && step.dependencies.empty();
    output_bytes += step.target == kOutputBuffer ? chunk_bytes : 0;
  }
  // Outputs that together fill their last-level cache would only evict data that is still needed.
  const size_t ranks_per_cache = plan_context_.remote != nullptr ? plan_context_.local.ranks().size()
                                                                 : context.rank_count / context.group_count;
  const size_t output_count = get_info(call.signature.collective).output_at_root_only ? 1 : ranks_per_cache;
  const bool exceeds_cache =
      std::max(output_bytes * output_count, call.signature.bytes() * ranks_per_cache) >=
      std::min(get_llc_bytes(), plan_context_.copy_profile.max_usable_cache_bytes);
  for (PlanStep& step : plan_steps) step.exceeds_cache = exceeds_cache;
}

size_t PlanCache::Hash::operator()(const Key& key) const { return hash_bytes(key.signature); }

void PlanCache::load_plan(const Key& key, const CollectiveArgs& call) {
  last_plan_ = nullptr;
  auto entry = plans_.find(key);
  if (entry == plans_.end()) {
    if (cached_step_count_ > kMaxCachedSteps) {
      plans_.clear();
      cached_step_count_ = 0;
    }
    entry = plans_.try_emplace(key, plan_context_, call).first;
    cached_step_count_ += entry->second.plan_steps.size();
  }
  last_key_ = key;
  last_plan_ = &entry->second;
}

}  // namespace rankfold
