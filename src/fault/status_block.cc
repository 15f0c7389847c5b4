#include "fault/status_block.h"

#include "util/json.h"

namespace rankfold {
namespace {

constexpr size_t kMaxRanksPerWaitRecord = 6;  // With more, the JSON might not fit in WaitRecord::text.

}  // namespace

const shm::RankIdentity& publish_identity(const ErrorState& error_state, const BootstrapState& bootstrap) {
  const RankInfo& rank_info = bootstrap.rank_infos[bootstrap.rank];
  shm::StatusBlock& status_block = error_state.local_state().status_block;
  status_block.identity = {decltype(shm::RankIdentity::id)(bootstrap.secret.get_public_id()),
                           decltype(shm::RankIdentity::name)(error_state.name()),
                           static_cast<int>(bootstrap.rank_infos.size()),
                           rank_info.rank,
                           rank_info.global_rank,
                           rank_info.pid,
                           rank_info.pid_namespace,
                           rank_info.host};
  status_block.has_identity = true;
  return status_block.identity;
}

void WaitPublisher::publish(const SequencedCall& call, double elapsed_seconds,
                            std::span<const int> missing_ranks, std::span<const int> awaited_ranks) {
  for (shm::StatusBlock::WaitRecord& record : detector_.error_state().local_state().status_block.waits) {
    if (record_ == nullptr && !record.is_in_use.exchange(true)) record_ = &record;
  }
  if (record_ == nullptr) return;
  const std::span<const int> blocking_ranks = missing_ranks.empty() ? awaited_ranks : missing_ranks;
  Json ranks = Json::array();
  for (const int rank : blocking_ranks.first(std::min(blocking_ranks.size(), kMaxRanksPerWaitRecord))) {
    const RankInfo& rank_info = detector_.rank_infos()[rank];
    ranks.push_back({{"rank", rank}, {"host", rank_info.host.view()}, {"pid", rank_info.pid}});
  }
  record_->text = decltype(record_->text)(to_json_string({{"call", to_string(call)},
                                                          {"seconds", elapsed_seconds},
                                                          {"ranks", ranks},
                                                          {"are_absent", !missing_ranks.empty()}}));
}

void WaitPublisher::clear() {
  if (record_ == nullptr) return;
  record_->text = {};
  std::exchange(record_, nullptr)->is_in_use = false;
}

}  // namespace rankfold
