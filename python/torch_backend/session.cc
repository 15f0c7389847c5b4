#include "torch_backend/session.h"

#include "common/reentry.h"

namespace rankfold::pytorch {

Session::~Session() {
  if (owner_pid_ != getpid()) return;
  if (!queued_.empty() && !queued_.back()->is_finished()) rankfold_comm_abort(comm());
  rankfold_stream_synchronize(stream());
  comm_ = Comm();  // Destroying the communicator fails the unmatched receives.
  for (const auto& transfer : transfers_) transfer->poll();
}

void Session::track_work(c10::intrusive_ptr<StreamWork> work) {
  release_finished();
  const std::lock_guard lock(mutex_);
  queued_.push_back(std::move(work));
}

void Session::track_work(c10::intrusive_ptr<TransferWork> work) {
  release_finished();
  const std::lock_guard lock(mutex_);
  transfers_.push_back(std::move(work));
}

// Transfers complete in any order, so each call polls a bounded number of them, round-robin.
void Session::release_finished() {
  constexpr size_t kMaxPendingPolls = 3;
  c10::SmallVector<c10::intrusive_ptr<Work>, 4> released;
  const std::lock_guard lock(mutex_);
  for (; !queued_.empty() && queued_.front()->is_finished(); queued_.pop_front())
    released.push_back(std::move(queued_.front()));
  for (size_t pending_count = 0; pending_count < std::min(kMaxPendingPolls, transfers_.size());
       transfers_.pop_front()) {
    if (transfers_.front()->isCompleted()) {
      released.push_back(std::move(transfers_.front()));
    } else {
      transfers_.push_back(std::move(transfers_.front()));
      ++pending_count;
    }
  }
}

bool Session::drain(double seconds) {
  std::unique_lock lock(mutex_);
  if (queued_.empty()) return true;
  const c10::intrusive_ptr<StreamWork> last = queued_.back();
  lock.unlock();
  const bool is_drained = last->is_finished() || last->progress_until_complete(*this, seconds);
  release_finished();
  return is_drained;
}

void Session::close(double seconds) {
  is_closing_ = true;
  if (owner_pid_ != getpid()) return;
  if (python::ReentrancyGuard::is_entered()) return void(rankfold_comm_abort(comm()));
  const python::ReentrancyGuard reentrancy_guard;
  std::unique_lock lock(mutex_);
  const auto transfers = transfers_;
  lock.unlock();
  const auto wait_for_send = [&](const c10::intrusive_ptr<TransferWork>& transfer) {
    return transfer->retrieveOpType() != c10d::OpType::SEND ||
           transfer->progress_until_complete(*this, seconds);
  };
  if (!drain(seconds) || !std::ranges::all_of(transfers, wait_for_send)) rankfold_comm_abort(comm());
}

}  // namespace rankfold::pytorch
