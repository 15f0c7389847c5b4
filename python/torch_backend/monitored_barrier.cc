// Every barrier that times out reports the missing ranks. monitoredBarrier adds the Gloo phrases that
// programs match.
#include "torch_backend/backend.h"

namespace rankfold::pytorch {

void Backend::monitoredBarrier(const c10d::BarrierOptions& options, bool /*wait_all_ranks*/) try {
  c10d::BarrierOptions blocking = options;
  blocking.asyncOp = false;
  blocking.timeout = options.timeout.count() == 0 ? std::chrono::milliseconds(1) : options.timeout;
  barrier(blocking);
} catch (const c10::DistBackendError& error) {
  const std::shared_ptr<Session> active_session = session();
  const char* text = nullptr;
  std::vector<int> is_missing(size_);
  check(rankfold_comm_explain_wait(active_session->comm(), &text, is_missing.data()));
  std::vector<int> missing_ranks;
  for (int rank = 0; rank < size_; ++rank) {
    if (is_missing[rank] != 0) missing_ranks.push_back(rank);
  }
  if (missing_ranks.empty()) throw;
  const std::string gloo_message =
      rank_ == 0 ? "Rank 0 timed out in monitoredBarrier"
                 : c10::str("Rank ", rank_,
                            " successfully reached monitoredBarrier, but received errors while waiting for "
                            "send/recv from rank 0");
  C10_THROW_ERROR(DistBackendError,
                  c10::str(missing_ranks.size() > 1 ? "Ranks " : "Rank ", c10::Join(", ", missing_ranks),
                           " failed to pass monitoredBarrier: ", error.what_without_backtrace(),
                           ". (In Gloo's words: ", gloo_message, ".)"));
}

}  // namespace rankfold::pytorch
