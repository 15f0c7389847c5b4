#include "selection/registry.h"

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "algorithms/algorithms.h"
#include "util/error.h"
#include "util/text.h"

namespace rankfold {
namespace {

// True if a single hop beats two. On oversubscribed cores, each hop costs a time slice of every rank.
bool is_one_shot_applicable(Collective collective, const SelectionContext& context) {
  // A two-shot broadcast gives the root a share of the copying, which matters most with two ranks.
  if (collective == Collective::broadcast)
    return context.bytes <= (context.rank_count == 2 ? 16 : 256) * kKiB;
  return context.bytes * (context.rank_count - 1) <= (context.is_oversubscribed ? 64 : 24) * kKiB;
}

bool is_leaders_applicable(Collective collective, const SelectionContext& context) {
  if (!context.is_oversubscribed) {
    return context.group_count > 1 && context.rank_count >= 4 * context.group_count &&
           is_one_shot_applicable(collective, context);
  }
  // On oversubscribed cores the total work counts. One leader needs two messages per rank instead of one per
  // pair of ranks, which outweighs the second hop for longer vectors or many ranks.
  const size_t gathered_bytes = context.bytes * (context.rank_count - 1);
  return collective == Collective::all_reduce && context.group_count == 1 &&
         context.rank_count >= (gathered_bytes > 48 * kKiB ? 4 : 12) && gathered_bytes <= 512 * kKiB;
}

using enum AlgorithmScope;

// Sorted by scope.
constexpr auto kRegistry = std::to_array<Algorithm>({
    {.name = "leaders",
     .scope = flat,
     .all_reduce = leaders_all_reduce,
     .broadcast = leaders_broadcast,
     .barrier = leaders_all_reduce,
     .is_applicable = is_leaders_applicable},
    {.name = "one_shot",
     .scope = flat,
     .all_reduce = one_shot_all_reduce,
     .reduce = one_shot_reduce,
     .broadcast = one_shot_broadcast,
     .barrier = one_shot_all_reduce,
     .is_applicable = is_one_shot_applicable},
    {.name = "sliced",
     .scope = flat,
     .all_reduce = two_shot_all_reduce,
     .reduce = two_shot_reduce,
     .broadcast = two_shot_broadcast},
    {.name = "direct",
     .scope = flat,
     .all_gather = direct_all_gather,
     .reduce_scatter = direct_reduce_scatter,
     .all_to_all = direct_all_to_all,
     .gather = direct_gather,
     .scatter = direct_scatter,
     .send = direct_send,
     .recv = direct_recv},
    {.name = "pairwise", .scope = flat, .all_to_all = pairwise_all_to_all},

    {.name = "one_shot",
     .scope = inter_host,
     .all_reduce = one_shot_all_reduce,
     .broadcast = one_shot_broadcast,
     .sums_in_one_hop = true,
     .is_automatic = true},
    {.name = "pairwise",
     .scope = inter_host,
     .aliases = "direct collnet collnetdirect nvls",
     .reduce = two_shot_reduce,
     .broadcast = two_shot_broadcast,
     .all_gather = direct_all_gather,
     .sums_in_one_hop = true,
     .is_automatic = true},
    {.name = "ring",
     .scope = inter_host,
     .aliases = "pipeline",
     .all_gather = ring_all_gather,
     .is_automatic = true},
    {.name = "nhr", .scope = inter_host, .all_gather = nhr_all_gather, .is_automatic = true},
    {.name = "h-d_r", .scope = inter_host, .all_gather = halving_doubling_all_gather},
    {.name = "nhr_v1", .scope = inter_host, .all_gather = grid_all_gather},
    {.name = "nb", .scope = inter_host, .all_gather = bruck_all_gather},
    {.name = "pat", .scope = inter_host, .all_gather = pat_all_gather},
    {.name = "tree",
     .scope = inter_host,
     .aliases = "nvlstree",
     .broadcast = double_tree_broadcast,
     .is_automatic = true},
    {.name = "chain",
     .scope = inter_host,
     .aliases = "collnetchain",
     .all_reduce = one_shot_all_reduce,
     .chains_inside_hosts = true},
});
static_assert(std::ranges::is_sorted(kRegistry, {}, &Algorithm::scope));

Algorithm::Generator get_generator(const Algorithm& algorithm, Collective collective) {
  // In the order of Collective.
  constexpr std::array kGenerators{
      &Algorithm::all_reduce,     &Algorithm::reduce,     &Algorithm::broadcast, &Algorithm::all_gather,
      &Algorithm::reduce_scatter, &Algorithm::all_to_all, &Algorithm::gather,    &Algorithm::scatter,
      &Algorithm::barrier,        &Algorithm::send,       &Algorithm::recv};
  static_assert(kGenerators.size() == kCollectives.size());
  return algorithm.*kGenerators[std::to_underlying(collective)];
}

// The path of the root's block through an all-gather is a broadcast tree. Data streams down it in one round.
Schedule derive_broadcast(Algorithm::Generator all_gather, ScheduleParams params) {
  params.only_chunk = params.root;
  Step relay{0, {kInput}, {kOutput}};
  for (const Step& step : all_gather(params).steps) {
    if (step.chunk != params.root) continue;
    if (step.sources[0].is_peer()) relay.sources = step.sources;
    std::ranges::copy_if(step.targets, std::back_inserter(relay.targets), &Operand::is_peer);
  }
  return {1, {relay}};
}

}  // namespace

bool Algorithm::supports(Collective collective) const {
  if (get_generator(*this, collective) != nullptr) return true;
  if (scope == flat) return false;
  switch (collective) {
    case Collective::reduce_scatter:
      return all_gather != nullptr;
    case Collective::broadcast:
    case Collective::reduce:
      return all_gather != nullptr || broadcast != nullptr;
    default:
      return collective == Collective::all_reduce || collective == Collective::barrier;
  }
}

Schedule Algorithm::generate(Collective collective, const ScheduleParams& params) const {
  if (const Generator generator = get_generator(*this, collective)) return generator(params);
  switch (collective) {
    case Collective::reduce_scatter:
      return reverse_schedule(all_gather(params));
    case Collective::broadcast:
      return derive_broadcast(all_gather, params);
    case Collective::reduce:
      return reverse_schedule(generate(Collective::broadcast, params));
    case Collective::barrier:
      return generate(Collective::all_reduce, params);
    default:
      const Schedule distribution = all_gather != nullptr ? all_gather(params) : broadcast(params);
      return fuse_schedules(reverse_schedule(distribution), distribution);
  }
}

std::span<const Algorithm> get_algorithms(AlgorithmScope scope) {
  return std::ranges::equal_range(kRegistry, scope, {}, &Algorithm::scope);
}

bool has_inter_host_algorithm(Collective collective) {
  return std::ranges::any_of(get_algorithms(inter_host),
                             [&](const Algorithm& algorithm) { return algorithm.supports(collective); });
}

std::vector<std::string_view> get_algorithm_names(Collective collective, int host_count) {
  std::vector<std::string_view> names;
  for (const Algorithm& algorithm :
       get_algorithms(host_count > 1 && has_inter_host_algorithm(collective) ? inter_host : flat)) {
    if (algorithm.supports(collective)) names.push_back(algorithm.name);
  }
  return names;
}

const Algorithm& select_flat_algorithm(Collective collective, const SelectionContext& context,
                                       std::string_view forced_name) {
  const Algorithm* selected = nullptr;
  for (const Algorithm& algorithm : get_algorithms(flat)) {
    if (!algorithm.supports(collective)) continue;
    if (algorithm.name == forced_name) return algorithm;
    if (selected == nullptr &&
        (algorithm.is_applicable == nullptr || algorithm.is_applicable(collective, context)))
      selected = &algorithm;
  }
  if (selected == nullptr)
    throw_error(RANKFOLD_INTERNAL_ERROR, "no algorithm is applicable to {}", get_info(collective).name);
  return *selected;
}

void check_algorithm_name(std::string_view name) {
  std::set<std::string_view> names{"auto"};
  for (const Algorithm& algorithm : get_algorithms(flat)) names.insert(algorithm.name);
  if (!names.contains(name))
    throw_invalid_argument("RANKFOLD_HOST_ALGO=\"{}\" is not allowed; use {}", name, join(names, ", "));
}

}  // namespace rankfold
