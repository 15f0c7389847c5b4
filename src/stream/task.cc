#include "stream/task.h"

#include "stream/stream.h"

namespace rankfold {
namespace {

Progress poll_event_wait(Task& task, const Backoff* expired_backoff) {
  if (!task.event->is_signaled(task.event_generation)) {
    // The recording stream may have no other thread that progresses it.
    const Event::Record record = task.event->get_latest_record();
    if (record.stream) record.stream->progress_once();
    if (expired_backoff != nullptr && record.generation < task.event_generation) {
      const double timeout = Settings::load(nullptr).exec_timeout;
      if (timeout > 0 && Seconds(expired_backoff->get_elapsed()).count() >= timeout) {
        throw_error(RANKFOLD_TIMEOUT, "a stream waited {} s for an event that was not recorded", timeout);
      }
    }
    return Progress::none;
  }
  std::exchange(task.event, nullptr)->get_signal_time(task.event_generation);  // Throws the recorded error.
  return Progress::finished;
}

Progress poll_task(Task& task, const std::optional<Error>& error, const Backoff* expired_backoff) {
  if (task.kind == Task::Kind::request) return poll_or_check(task.request, expired_backoff);
  if (task.kind == Task::Kind::event_wait) return poll_event_wait(task, expired_backoff);
  if (task.kind == Task::Kind::progress_task) return task.progress_task->poll(expired_backoff);
  if (task.kind == Task::Kind::event_record) {
    std::exchange(task.event, nullptr)->signal_event(task.event_generation, error);
  } else {
    task.callback(error ? error->status() : RANKFOLD_OK, task.callback_argument);
  }
  return Progress::finished;
}

}  // namespace

void copy_blocks(CollectiveArgs& args, std::vector<Block>& storage) {
  storage.assign(args.input_blocks.begin(), args.input_blocks.end());
  storage.insert(storage.end(), args.output_blocks.begin(), args.output_blocks.end());
  args.input_blocks = std::span(storage).first(args.input_blocks.size());
  args.output_blocks = std::span(storage).last(args.output_blocks.size());
}

bool TaskList::advance_batch(std::optional<Error>& error, const Backoff* expired_backoff) {
  bool has_progressed = false;
  for (size_t index = first_;; ++index) {
    Task& task = tasks_[index];
    if (!task.is_done) {
      Progress progress = Progress::finished;
      try {
        progress = poll_task(task, error, expired_backoff);
      } catch (const std::exception&) {
        if (!error) error = get_current_error();
      }
      has_progressed |= progress != Progress::none;
      task.is_done = progress == Progress::finished;
    }
    if (task.is_done && index == first_) ++first_;
    if (task.ends_batch) break;
  }
  if (empty()) clear();
  return has_progressed;
}

void TaskList::prepost_sends() {
  const std::span<Task> queue = tasks();
  const auto is_unbatched_request = [](const Task& task) {
    return task.kind == Task::Kind::request && task.ends_batch;
  };
  Request& first = queue[0].request;
  if (!is_unbatched_request(queue[0]) || !first.is_running()) return;
  for (size_t index = first.preposted_count() + 1; index < queue.size() && is_unbatched_request(queue[index]);
       ++index) {
    const CollectiveArgs& args = queue[index].request.args();
    const auto overwrites_input = [&](const Task& task) {
      const CollectiveArgs& earlier_args = task.request.args();
      return spans_overlap(args.input, args.input_bytes, earlier_args.output, earlier_args.output_bytes);
    };
    if (std::any_of(queue.data(), &queue[index], overwrites_input) ||
        !first.prepost_send(queue[index].request))
      return;
  }
}

bool TaskList::pause(Backoff& backoff) const {
  const Task& task = tasks_[first_];
  if (task.kind == Task::Kind::progress_task) return task.progress_task->pause(backoff);
  return task.kind == Task::Kind::request ? task.request.pause(backoff)
                                          : backoff.pause(task.event->wake_event(), true);
}

}  // namespace rankfold
