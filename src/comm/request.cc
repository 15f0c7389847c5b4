#include "comm/request.h"

#include "fault/explanations.h"

namespace rankfold {

void Request::begin_instrumentation() {
  communicator_->call_logger().add_reference();
  is_instrumented_ = true;
  is_running_ = false;
}

void Request::end_instrumentation(bool has_succeeded) {
  if (!std::exchange(is_instrumented_, false)) return;
  if (queue_->traced_call) queue_->traced_call->end(has_succeeded);
  queue_->traced_call.reset();
  queue_->watchdog.reset();
  is_running_ = true;
  communicator_->call_logger().remove_reference();
}

Progress Request::poll_instrumented() {
  Executor& executor = queue_->executor;
  if (!is_instrumented_) {
    start();
    begin_instrumentation();
    CallLogger& call_logger = communicator_->call_logger();
    call_logger.log_call_start(get_sequenced_call(), args_, executor.plan());
    if (call_logger.tracer().is_on() && sequence_number_ > 0)
      queue_->traced_call.emplace(call_logger.tracer(), sequence_number_, args_, executor);
  }
  const Progress progress = queue_->traced_call ? queue_->traced_call->poll(executor) : executor.poll();
  if (progress == Progress::finished) {
    end_instrumentation(true);
    mark_complete();
  }
  return progress;
}

Progress Request::check_watchdog(const Backoff& backoff) {
  if (is_running_) begin_instrumentation();
  if (!is_instrumented_) return Progress::none;
  try {
    const std::vector<int> awaited_ranks = queue_->executor.get_awaited_ranks();
    std::optional<Watchdog>& watchdog = queue_->watchdog;
    if (!watchdog || watchdog->call() != get_sequenced_call())
      watchdog.emplace(communicator_->failure_detector(), communicator_->watchdog_config(),
                       get_sequenced_call());
    const std::optional<Error> error = watchdog->check_call(backoff, awaited_ranks);
    if (!error) return Progress::none;
    if (error->status() == RANKFOLD_ABORTED) throw *error;
    // The lost rank may have completed its part since the last poll.
    const Progress progress = poll_instrumented();
    if (progress == Progress::none && queue_->executor.get_awaited_ranks() == awaited_ranks) throw *error;
    return progress;
  } catch (...) {
    handle_exception();
  }
}

void Request::run() {
  assign_sequence_number();
  for (Backoff backoff;;) {
    Progress progress = poll(&backoff);
    if (progress == Progress::none && pause(backoff)) progress = check_watchdog(backoff);
    if (progress == Progress::finished) return;
    if (progress == Progress::some) backoff.reset();
  }
}

bool Request::prepost_send(const Request& later) {
  if (later.queue_ != queue_ || later.sequence_number_ != sequence_number_ + preposted_count() + 1 ||
      !queue_->executor.prepost_send(later.args_, later.sequence_number_))
    return false;
  // A peer that made a different call reads this record to report the mismatch.
  communicator_->flight_recorder().record_call(later.get_sequenced_call());
  return true;
}

void Request::cancel() {
  if (queue_->completed_count == sequence_number_) return;
  try {
    poll();
  } catch (const Error&) {  // It is the communicator's error, which the caller already has.
  }
}

void Request::handle_exception() {
  ErrorState& error_state = communicator_->error_state();
  FailureDetector& detector = communicator_->failure_detector();
  try {
    throw;
  } catch (const SignatureMismatch& mismatch) {
    error_state.raise_error(explain_signature_mismatch(detector, get_sequenced_call(), mismatch.sender));
  } catch (const transport::PeerUnreachable& unreachable) {
    if (!error_state.has_failed())
      error_state.raise_error(explain_lost_connection(detector, get_sequenced_call(), unreachable));
  } catch (const std::exception&) {
    error_state.raise_error(get_current_error());
  }
  const Error error = error_state.get_error();
  communicator_->release_buffers();
  if (queue_->executor.shares_buffers()) error_state.wait_for_peer_writes();
  communicator_->call_logger().log_failure(error);
  end_instrumentation(false);
  mark_complete();
  throw Error(error);
}

}  // namespace rankfold
