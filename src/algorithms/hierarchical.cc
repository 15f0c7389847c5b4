#include "algorithms/hierarchical.h"

#include <algorithm>
#include <set>

namespace rankfold {
namespace {

Operand make_partial_operand(int rank) { return {Operand::Kind::make_peer_operand, Lane::pull, rank, true}; }

class HierarchicalBuilder {
 public:
  HierarchicalBuilder(const Schedule& host_schedule, const RankTopology& topology,
                      const HierarchyParams& params)
      : topology_(topology),
        info_(get_info(params.collective)),
        reduces_(info_.reduces || params.collective == Collective::barrier),
        all_need_output_(!info_.output_at_root_only && info_.output != BufferLayout::local_block),
        is_chain_(params.chains_inside_hosts),
        rank_(params.rank),
        root_(params.root),
        rail_count_(is_chain_ ? 1 : params.rail_count),
        host_(topology.get_host(rank_)),
        host_ranks_(topology.get_host_ranks(host_)),
        schedule_{info_.has_blocks() ? topology.rank_count() : host_schedule.chunks * rail_count_,
                  {},
                  host_schedule.rounds} {
    for (const Step& step : host_schedule.steps) {
      const int part_count =
          info_.has_blocks() ? static_cast<int>(topology.get_host_ranks(step.chunk).size()) : rail_count_;
      for (int rail = 0; rail < part_count; ++rail) add_steps(step, rail);
    }
  }

  Schedule take_schedule() { return std::move(schedule_); }

 private:
  int get_rail_leader(int host, int rail) const {
    const std::vector<int>& ranks = topology_.get_host_ranks(host);
    return info_.is_rooted() && host == topology_.get_host(root_) ? root_ : ranks[rail % ranks.size()];
  }

  void add_steps(Step step, int rail) {
    step.chunk =
        info_.has_blocks() ? topology_.get_host_ranks(step.chunk)[rail] : step.chunk * rail_count_ + rail;
    const int leader = get_rail_leader(host_, rail);
    const Step empty_step{.chunk = step.chunk, .sources = {}, .targets = {}, .round = step.round};
    if (reduces_ && host_ranks_.size() > 1 && contains(step.sources, kInput)) {
      if (reduced_chunks_.insert(step.chunk).second) add_local_reduce(empty_step, leader);
      std::replace(step.sources.begin(), step.sources.end(), kInput, kScratch);
    }
    // In a reducing collective, the pull lane carries partial sums.
    for (Operand& source : step.sources) {
      if (!source.is_peer()) continue;
      source.rank = get_rail_leader(source.rank, rail);
      source.is_partial = reduces_ && source.lane == Lane::pull;
    }
    for (Operand& target : step.targets) {
      if (target.is_peer()) target.rank = get_rail_leader(target.rank, rail);
      step.is_partial |= reduces_ && target != kOutput && target.lane == Lane::pull;
    }
    step.reduces |= step.is_partial;
    if (rank_ == leader) schedule_.steps.push_back(step);
    if (all_need_output_ && host_ranks_.size() > 1 && contains(step.targets, kOutput))
      add_local_broadcast(empty_step, leader);
  }

  // The rank `offset` positions along the chain, or -1. A chain has one rail, so it starts at local rank 0.
  int get_chain_neighbor(int offset) const {
    const size_t local_rank = topology_.get_local_rank(rank_) + offset;
    return local_rank < host_ranks_.size() ? host_ranks_[local_rank] : -1;
  }

  // Reduces the host's inputs into the leader's scratch, so that intra-host transfers never wait for the
  // network.
  void add_local_reduce(Step step, int leader) {
    step.reduces = step.is_partial = is_chain_ || rank_ == leader;
    step.sources = {kInput};
    if (is_chain_) {
      if (get_chain_neighbor(1) >= 0) step.sources.push_back(make_partial_operand(get_chain_neighbor(1)));
    } else if (rank_ == leader) {
      step.sources.clear();
      for (const int rank : host_ranks_)
        step.sources.push_back(rank == rank_ ? kInput : make_peer_operand(rank, Lane::pull));
    }
    step.targets = {rank_ == leader
                        ? kScratch
                        : make_peer_operand(is_chain_ ? get_chain_neighbor(-1) : leader, Lane::pull)};
    schedule_.steps.push_back(std::move(step));
  }

  void add_local_broadcast(Step step, int leader) {
    step.sources = {rank_ == leader
                        ? kOutput
                        : make_peer_operand(is_chain_ ? get_chain_neighbor(-1) : leader, Lane::push)};
    if (rank_ != leader) step.targets = {kOutput};
    for (const int rank : host_ranks_) {
      if (is_chain_ ? rank == get_chain_neighbor(1) : rank_ == leader && rank != leader)
        step.targets.push_back(make_peer_operand(rank, Lane::push));
    }
    schedule_.steps.push_back(std::move(step));
  }

  const RankTopology& topology_;
  const CollectiveInfo& info_;
  bool reduces_;
  bool all_need_output_;
  bool is_chain_;
  int rank_;
  int root_;
  int rail_count_;
  int host_;
  const std::vector<int>& host_ranks_;
  std::set<int> reduced_chunks_;
  Schedule schedule_;
};

}  // namespace

Schedule make_hierarchical_schedule(const Schedule& host_schedule, const RankTopology& topology,
                                    const HierarchyParams& params) {
  return HierarchicalBuilder(host_schedule, topology, params).take_schedule();
}

}  // namespace rankfold
