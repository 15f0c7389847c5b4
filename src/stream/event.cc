#include "stream/event.h"

#include <algorithm>

#include "stream/stream.h"

namespace rankfold {

uint64_t Event::add_record(const std::shared_ptr<Stream>& stream) {
  const std::lock_guard lock(mutex_);
  stream_ = stream;
  return ++recorded_generation_;
}

uint64_t Event::add_wait() {
  const std::lock_guard lock(mutex_);
  return awaited_generation_ = std::max(recorded_generation_, reset_generation_ + 1);
}

void Event::reset() {
  const std::lock_guard lock(mutex_);
  reset_generation_ = std::max(recorded_generation_, awaited_generation_);
}

Event::Record Event::get_latest_record() const {
  const std::lock_guard lock(mutex_);
  return {recorded_generation_ > reset_generation_ ? recorded_generation_ : 0, stream_.lock()};
}

void Event::signal_event(uint64_t generation, const std::optional<Error>& error) {
  const Clock::time_point now = Clock::now();
  if (const std::lock_guard lock(mutex_); generation > signaled_generation_) {
    signal_time_ = now;
    error_ = error;
    signaled_generation_ = generation;
  }
  wake_event_.notify();
}

Clock::time_point Event::get_signal_time(uint64_t generation) const {
  if (!is_signaled(generation)) throw_error(RANKFOLD_BUSY, "the stream has not reached the event yet");
  const std::lock_guard lock(mutex_);
  if (error_) throw Error(*error_);
  return signal_time_;
}

Clock::time_point Event::query() const {
  const Record record = get_latest_record();
  if (record.generation == 0) throw_error(RANKFOLD_BUSY, "the event has not been recorded");
  if (record.stream && !is_signaled(record.generation)) record.stream->progress_once();
  return get_signal_time(record.generation);
}

void Event::synchronize() const {
  const Record record = get_latest_record();
  if (record.generation == 0) return;
  const auto is_done = [&] { return is_signaled(record.generation); };
  if (record.stream && !is_done()) record.stream->wait_until(is_done, Clock::time_point::max());
  get_signal_time(record.generation);
}

}  // namespace rankfold
