#include "stream/group.h"

#include <algorithm>

namespace rankfold {
namespace {

void fail_unlaunched_tasks(std::span<const Task> tasks, const Error& error) {
  for (const Task& task : tasks) {
    try {
      if (!task.is_done) task.request.communicator().error_state().raise_error(error);
    } catch (const std::exception&) {  // The local error is set; only the broadcast allocates.
    }
  }
}

}  // namespace

Group& Group::get_thread_instance() {
  [[gnu::tls_model("initial-exec")]] static thread_local Group group;
  return group;
}

Request& Group::reserve_request() {
  Group& group = get_thread_instance();
  if (group.tasks_.size() >= Stream::kMaxQueuedTasks) {
    throw_invalid_argument("the group has reached the limit of {} calls; call rankfold_group_end sooner",
                           Stream::kMaxQueuedTasks);
  }
  return group.tasks_.reserve_task().request;
}

void Group::add_request(Stream* stream) {
  Group& group = get_thread_instance();
  group.streams_.push_back(stream);
  group.tasks_.append().init_as_request();
}

void Group::add_progress_task(std::unique_ptr<ProgressTask> task) {
  Group& group = get_thread_instance();
  group.progress_tasks_.push_back(std::move(task));
  group.streams_.push_back(nullptr);
  group.tasks_.append().init_as_progress_task(*group.progress_tasks_.back());
}

void Group::set_group_error(const Error& error) {
  if (!get_thread_instance().error_) get_thread_instance().error_ = error;
}

void Group::close() {
  if (depth_ == 0) throw_invalid_argument("the group end has no group start before it on this thread");
  if (--depth_ > 0) return;
  Group& group = get_thread_instance();
  std::optional<Error> error = std::exchange(group.error_, std::nullopt);
  try {
    if (!error) group.prepare_streams();
  } catch (const std::exception&) {
    error = get_current_error();
  }
  if (!error) group.launch_tasks(error);
  group.tasks_.clear();
  group.streams_.clear();
  const auto progress_tasks = std::move(group.progress_tasks_);  // Destroyed after they have run.
  group.blocking_tasks_.run_all(error);
}

void Group::prepare_streams() {
  distinct_streams_.clear();
  for (size_t index = 0; index < streams_.size(); ++index) {
    Stream* stream = streams_[index];
    if (stream == nullptr || std::ranges::contains(distinct_streams_, stream)) continue;
    stream->check_can_enqueue(tasks_.size());
    stream->set_offloaded(tasks_.tasks()[index].request.communicator().settings().expansion_mode ==
                          ExpansionMode::progress_thread);
    distinct_streams_.push_back(stream);
  }
}

// A call that has a sequence number must end, or later calls would wait for it forever. So the tasks that are
// not copied to a stream become the blocking batch, which takes no allocation. If copying has failed, they
// fail there in order.
void Group::launch_tasks(std::optional<Error>& error) {
  const std::span<Task> tasks = tasks_.tasks();
  for (Task& task : tasks) {
    task.ends_batch = &task == &tasks.back();
    if (task.kind != Task::Kind::request) continue;
    task.request.assign_sequence_number();
    if (distinct_streams_.empty()) task.request.record_early();
  }
  try {
    for (Stream* stream : distinct_streams_) append_batch(Stream::Submission(*stream).list(), stream);
  } catch (const std::exception&) {
    fail_unlaunched_tasks(tasks, error.emplace(get_current_error()));
  }
  if (!std::ranges::all_of(tasks, &Task::is_done)) std::swap(blocking_tasks_, tasks_);
}

// Copies the tasks of `stream` to `list`. Wherever an allocation can throw, `list` ends in a complete batch.
void Group::append_batch(TaskList& list, const Stream* stream) {
  bool is_first = true;
  for (size_t index = 0; index < streams_.size(); ++index) {
    if (streams_[index] != stream) continue;
    Task& task = tasks_.tasks()[index];
    Task& copy = list.reserve_task();
    copy.request = task.request;
    copy.init_as_request();
    if (!std::exchange(is_first, false)) list.tasks().back().ends_batch = false;
    list.append();
    task.is_done = true;
  }
}

}  // namespace rankfold
