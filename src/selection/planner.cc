#include "selection/planner.h"

#include <algorithm>

#include "algorithms/hierarchical.h"
#include "util/text.h"

namespace rankfold {
namespace {

using Query = Planner::Query;

// Below this size, one leader per host saves more in messages than several leaders gain in parallelism.
constexpr size_t kMinMultiRailBytes = 128 * kKiB;
// One-hop algorithms connect every pair of hosts.
constexpr int kMaxFullMeshHosts = 64;
constexpr size_t kAssumedVariableBlockBytes = 64 * kKiB;
constexpr std::string_view kTuningReason = "measured as the fastest, in RANKFOLD_TUNING_FILE";
constexpr double kIntraHostSeconds = 1e-6;
constexpr double kIntraHostBytesPerSecond = 10e9;

bool is_order_sensitive(const Query& query) {
  return kTypes[query.type].family == TypeFamily::floating && query.op != Op::none && query.op != Op::min &&
         query.op != Op::max;
}

// Relative to fp32. Narrow floats need conversions, so splitting their reduction among the ranks pays off
// sooner.
size_t get_work_per_byte(const Query& query) {
  const size_t size = kTypes[query.type].size;
  if (!is_order_sensitive(query) || size >= sizeof(float)) return 1;
  return size == 2 ? 2 : 8;
}

// A narrow partial sum may be rounded once, except in an average or a scaled sum, where it may overflow
// although the result does not.
bool needs_fp32_partials(const Query& query, const Algorithm& algorithm) {
  return is_order_sensitive(query) && kTypes[query.type].size < sizeof(float) &&
         (!algorithm.sums_in_one_hop || query.op == Op::avg || query.op == Op::premul_sum);
}

}  // namespace

Planner::Planner(RankTopology topology, std::vector<int> leaders, bool is_oversubscribed,
                 const Settings& settings)
    : topology_(std::move(topology)),
      leaders_(std::move(leaders)),
      context_{0, topology_.rank_count(), static_cast<int>(std::set(leaders_.begin(), leaders_.end()).size()),
               is_oversubscribed},
      host_algorithm_(to_lower(settings.host_algorithm)),
      filter_(settings.algorithms, "RANKFOLD_ALGO"),
      tuning_(settings.tuning),
      is_deterministic_(settings.deterministic) {}

std::string_view Planner::find_tuned_algorithm(const Query& query) const {
  if (!tuning_ || query.bytes == 0) return "";
  return tuning_->find(topology_.host_count(), topology_.rank_count(), query.collective,
                       query.bytes * (get_info(query.collective).has_blocks() ? topology_.rank_count() : 1));
}

bool Planner::is_flat(const Query& query) const {
  return topology_.host_count() == 1 || !has_inter_host_algorithm(query.collective) ||
         (is_deterministic_ && is_order_sensitive(query));
}

std::vector<std::string_view> Planner::get_candidates(const Query& query) const {
  if (is_deterministic_ && is_order_sensitive(query) && topology_.host_count() > 1) return {};
  return get_algorithm_names(query.collective, topology_.host_count());
}

std::vector<Planner::Estimate> Planner::estimate_costs(
    const Query& query, const NetworkModel& network,
    const std::function<bool(const Algorithm&)>& is_allowed) const {
  const Collective collective =
      query.collective == Collective::barrier ? Collective::all_reduce : query.collective;
  const bool has_variable_counts = query.bytes == 0 && get_info(collective).has_blocks();
  const auto bytes = static_cast<double>((has_variable_counts ? kAssumedVariableBlockBytes : query.bytes) *
                                         (get_info(collective).has_blocks() ? topology_.rank_count() : 1));
  const double intra_host_seconds =
      topology_.max_ranks_per_host() > 1 ? kIntraHostSeconds + bytes / kIntraHostBytesPerSecond : 0;
  std::vector<Estimate> estimates;
  for (const Algorithm& algorithm : get_algorithms(AlgorithmScope::inter_host)) {
    if (!algorithm.supports(collective) || (is_allowed && !is_allowed(algorithm))) continue;
    const auto generate = [&](int host) {
      return algorithm.generate(collective, {host, topology_.host_count()});
    };
    const ScheduleCost& cost =
        costs_.try_emplace({collective, &algorithm}, topology_.host_count(), generate).first->second;
    const double growth = needs_fp32_partials(query, algorithm) ? 4.0 / kTypes[query.type].size : 1;
    const int intra_host_passes = algorithm.chains_inside_hosts ? topology_.max_ranks_per_host() : 1;
    estimates.push_back(
        {&algorithm, cost.estimate_seconds(network, bytes, growth) + intra_host_passes * intra_host_seconds,
         cost.hops(), cost.messages()});
  }
  std::ranges::stable_sort(estimates, {}, &Estimate::seconds);
  return estimates;
}

std::pair<const Algorithm*, std::string_view> Planner::select_inter_host(const Query& query) const {
  const auto& allowed_names = filter_.get_allowed(query.collective);
  const auto algorithms = get_algorithms(AlgorithmScope::inter_host);
  const bool is_filtered = std::ranges::any_of(algorithms, [&](const Algorithm& algorithm) {
    return allowed_names.contains(algorithm.name) && algorithm.supports(query.collective);
  });
  const std::string_view tuned_name = is_filtered ? "" : find_tuned_algorithm(query);
  for (const Algorithm& algorithm : algorithms) {
    // fp32 partial sums would send more data than was measured.
    if (algorithm.name == tuned_name && !needs_fp32_partials(query, algorithm))
      return {&algorithm, kTuningReason};
  }
  const auto find_fastest = [&](const NetworkModel& network, bool only_one_hop) {
    return estimate_costs(query, network,
                          [&](const Algorithm& algorithm) {
                            if (only_one_hop && !algorithm.sums_in_one_hop) return false;
                            return is_filtered ? allowed_names.contains(algorithm.name)
                                               : algorithm.is_automatic &&
                                                     (!algorithm.sums_in_one_hop ||
                                                      topology_.host_count() <= kMaxFullMeshHosts);
                          })
        .front()
        .algorithm;
  };
  const std::string_view filter_reason =
      "the fastest in the cost model among those that RANKFOLD_ALGO or its alias allows";
  if (!is_order_sensitive(query))
    return {find_fastest(network_, false), is_filtered ? filter_reason : "the fastest in the cost model"};
  // Measurements vary between runs, so they may select only among algorithms with bitwise identical results.
  const Algorithm* nominal = find_fastest(NetworkModel{}, false);
  if (!nominal->sums_in_one_hop) {
    return {nominal, is_filtered ? filter_reason
                                 : "the fastest on a nominal network, so that reruns are bitwise identical"};
  }
  return {find_fastest(network_, true),
          is_filtered ? filter_reason
                      : "the fastest in the cost model among those with bitwise identical results"};
}

Planner::Selection Planner::select_flat(const Query& query, int rank) const {
  SelectionContext context = context_;
  context.bytes = query.bytes * get_work_per_byte(query);
  context.is_oversubscribed &= topology_.host_count() == 1;  // It may differ between hosts.
  const bool is_pairwise = topology_.host_count() > 1 &&
                           filter_.get_allowed(query.collective) == std::set<std::string_view>{"pairwise"};
  const bool may_be_tuned = (host_algorithm_.empty() || host_algorithm_ == "auto") && !is_pairwise &&
                            (topology_.host_count() == 1 || !has_inter_host_algorithm(query.collective));
  const std::string_view tuned_name = may_be_tuned ? find_tuned_algorithm(query) : "";
  const std::string_view forced = is_pairwise          ? "pairwise"
                                  : tuned_name.empty() ? std::string_view(host_algorithm_)
                                                       : tuned_name;
  const Algorithm& algorithm = select_flat_algorithm(query.collective, context, forced);
  const std::string_view reason =
      !tuned_name.empty()                  ? kTuningReason
      : topology_.host_count() == 1        ? "inside a host, selected by message size and cache topology"
      : get_info(query.collective).reduces ? "deterministic mode reduces all inputs in rank order"
                                           : "each block has one destination, and is sent directly";
  return {algorithm.name, reason,
          algorithm.generate(query.collective, {rank, topology_.rank_count(), query.root, leaders_})};
}

Planner::Selection Planner::select(const Query& query, int rank) const {
  if (is_flat(query)) return select_flat(query, rank);

  const auto [algorithm, reason] = select_inter_host(query);
  const int rail_count = query.bytes >= kMinMultiRailBytes ? topology_.max_ranks_per_host() : 1;
  const Schedule host_schedule = algorithm->generate(
      query.collective, {topology_.get_host(rank), topology_.host_count(), topology_.get_host(query.root)});
  Selection selection{algorithm->name, reason,
                      make_hierarchical_schedule(
                          host_schedule, topology_,
                          {query.collective, rank, query.root, rail_count, algorithm->chains_inside_hosts}),
                      needs_fp32_partials(query, *algorithm)};
  selection.schedule.chains_partials = !algorithm->sums_in_one_hop;
  if (get_info(query.collective).reduces &&
      (topology_.max_ranks_per_host() > 1 || !algorithm->sums_in_one_hop)) {
    // With equal rank counts per host, the leaders share the chunks evenly. Otherwise one leader may hold
    // all.
    const bool is_balanced = topology_.min_ranks_per_host() == topology_.max_ranks_per_host() &&
                             !get_info(query.collective).is_rooted() && !algorithm->chains_inside_hosts;
    selection.scratch_chunks = selection.schedule.chunks / (!is_balanced ? 1
                                                            : get_info(query.collective).has_blocks()
                                                                ? topology_.max_ranks_per_host()
                                                                : rail_count);
  }
  return selection;
}

}  // namespace rankfold
