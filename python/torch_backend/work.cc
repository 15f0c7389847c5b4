#include "torch_backend/work.h"

#include <ATen/record_function.h>

#include <cmath>

#include "torch_backend/callback_thread_pool.h"
#include "torch_backend/errors.h"
#include "torch_backend/session.h"

namespace rankfold::pytorch {

Work::Work(const std::shared_ptr<Session>& session, const Description& description)
    : c10d::Work(rankfold_comm_rank(session->comm()), description.type,
                 at::hasCallbacks() && description.name != nullptr
                     ? session->get_profiler_name(description.name).c_str()
                     : nullptr,
                 at::hasCallbacks() ? std::optional(description.inputs.vec()) : std::nullopt),
      session_(session),
      results_(description.results.vec()) {}

void Work::set_result(rankfold_status status, const char* message) {
  std::exception_ptr error;
  try {
    status == RANKFOLD_OK ? staging_.copy_back() : void(error = to_exception(status, message));
  } catch (...) {
    error = std::current_exception();
  }
  finish(error);
  if (const std::lock_guard lock(mutex_); future_)
    run_on_callback_thread(
        [self = c10::intrusive_ptr<Work>::reclaim_copy(this)] { self->complete_future(); });
  is_finished_ = true;
}

void Work::complete_future() {
  if (future_is_claimed_.exchange(true)) return;
  exception_ ? future_->setError(exception_) : future_->markCompleted(c10::IValue(results_));
}

c10::intrusive_ptr<c10::ivalue::Future> Work::getFuture() {
  std::unique_lock lock(mutex_);
  if (future_) return future_;
  future_ = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
  const bool is_completed = completed_;
  lock.unlock();
  if (is_completed) {
    complete_future();
  } else if (const std::shared_ptr<Session> session = session_.lock()) {
    ensure_progress(*session);
  }
  return future_;
}

bool Work::isCompleted() {
  poll();
  return is_finished_;
}

bool Work::wait(std::chrono::milliseconds timeout) {
  if (const std::shared_ptr<Session> session = session_.lock()) {
    const python::ReentrancyGuard reentrancy_guard = enter_call();
    const double seconds = timeout.count() > 0 ? std::chrono::duration<double>(timeout).count() : INFINITY;
    TORCH_CHECK_WITH(DistBackendError, is_finished_ || progress_until_complete(*session, seconds),
                     "Operation timed out! ", rankfold_comm_name(session->comm()), ": after ", seconds,
                     " s, ", explain_wait(*session));
    session->release_finished();
  }
  std::unique_lock lock(mutex_);
  cv_.wait(lock, [&] { return completed_; });  // Another thread may be closing the session.
  const c10::intrusive_ptr<c10::ivalue::Future> future = future_;
  lock.unlock();
  if (future) {
    complete_future();
    future->wait();
  }
  if (exception_) raise_error(exception_);
  synchronize();
  return true;
}

void Work::abort() {
  if (const std::shared_ptr<Session> session = session_.lock()) check(rankfold_comm_abort(session->comm()));
}

void StreamWork::set_call_timeout(Timeouts& timeouts, std::chrono::milliseconds timeout,
                                  rankfold_stream* stream) {
  timeouts_ = &timeouts;
  timeout_ = timeout;
  const auto callback = [](rankfold_status /*status*/, void* argument) {
    auto& work = *static_cast<StreamWork*>(argument);
    work.timeout_scope_.emplace(*work.timeouts_, Timeouts::queued_call, work.timeout_);
  };
  check(rankfold_stream_call(stream, callback, this));
}

void StreamWork::enqueue_completion(rankfold_comm* comm, rankfold_stream* stream) {
  comm_ = comm;
  const auto callback = [](rankfold_status status, void* argument) {
    auto& work = *static_cast<StreamWork*>(argument);
    work.timeout_scope_.reset();
    if (status != RANKFOLD_OK) rankfold_comm_status(work.comm_);  // Sets rankfold_last_error().
    work.set_result(status, rankfold_last_error());
  };
  check(rankfold_stream_call(stream, callback, this));
}

bool StreamWork::progress_until_complete(Session& session, double seconds) {
  const auto is_complete = [](void* work) { return static_cast<StreamWork*>(work)->is_finished() ? 1 : 0; };
  const rankfold_status status = rankfold_stream_work_until(session.stream(), is_complete, this, seconds);
  if (status != RANKFOLD_BUSY) check(status);
  return status == RANKFOLD_OK;
}

void StreamWork::ensure_progress(Session& session) { check(rankfold_stream_hand_over(session.stream())); }

std::string StreamWork::explain_wait(Session& session) const {
  const char* text = nullptr;
  check(rankfold_comm_explain_wait(session.comm(), &text, nullptr));
  return text;
}

void TransferWork::post(const at::Tensor& tensor, int peer, int tag, rankfold_comm* comm) {
  const at::ScalarType dtype = tensor.scalar_type();
  const ElementType element = get_element_type(dtype);
  const size_t count = tensor.numel() * element.component_count;
  peer_ = peer;
  tag_ = tag;
  check(opType_ == c10d::OpType::SEND ? rankfold_send_tagged(staging().input(tensor, dtype), count,
                                                             element.type, peer, tag, comm, &transfer_)
                                      : rankfold_recv_tagged(staging().output(tensor, dtype), count,
                                                             element.type, peer, tag, comm, &transfer_));
}

void TransferWork::poll() {
  if (is_finished() || rankfold_transfer_is_done(transfer_) == 0) return;
  std::call_once(finish_once_, [this] {
    const rankfold_status status = rankfold_transfer_wait(transfer_, 0, &peer_);
    set_result(status, rankfold_last_error());
  });
}

bool TransferWork::progress_until_complete(Session& /*session*/, double seconds) {
  const rankfold_status status = rankfold_transfer_wait(transfer_, seconds, nullptr);
  poll();
  if (!is_finished() && status != RANKFOLD_BUSY) check(status);
  return is_finished();
}

// Waits in short time slices, so that any number of transfers can share the callback threads.
void TransferWork::ensure_progress(Session& /*session*/) {
  run_on_callback_thread([self = c10::intrusive_ptr<TransferWork>::reclaim_copy(this)] {
    constexpr double kTimeSliceSeconds = 0.25;
    const std::shared_ptr<Session> session = self->session_.lock();
    if (session && !session->is_closing() && !self->progress_until_complete(*session, kTimeSliceSeconds))
      self->ensure_progress(*session);
  });
}

std::string TransferWork::explain_wait(Session& session) const {
  if (peer_ == RANKFOLD_ANY_RANK) return c10::str("no rank has sent a message with tag ", tag_);
  return c10::str("rank ", rankfold_comm_global_rank(session.comm(), peer_), " has not ",
                  opType_ == c10d::OpType::SEND ? "received the" : "sent a", " message with tag ", tag_);
}

bool CoalescedWork::isCompleted() {
  return std::ranges::all_of(parts_, [](const auto& part) { return part->isCompleted(); });
}

bool CoalescedWork::wait(std::chrono::milliseconds timeout) {
  using namespace std::chrono_literals;
  const auto start = std::chrono::steady_clock::now();
  for (const auto& part : parts_) {
    const auto elapsed =
        std::chrono::floor<std::chrono::milliseconds>(std::chrono::steady_clock::now() - start);
    part->wait(timeout > 0ms ? std::max(timeout - elapsed, 1ms) : timeout);
  }
  return true;
}

}  // namespace rankfold::pytorch
