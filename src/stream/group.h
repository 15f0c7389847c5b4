#pragma once

#include <optional>
#include <vector>

#include "stream/stream.h"

namespace rankfold {

// The calls that a thread makes between rankfold_group_start and the outermost rankfold_group_end. They are
// launched together, as one batch per stream and one for the calls that block.
class Group {
 public:
  static bool is_open() { return depth_ > 0; }
  static void open() { ++depth_; }
  static void close();

  // Fill in the returned request, and then call one of the next two functions.
  static Request& reserve_request();
  // The call blocks in close() if `stream` is null.
  static void add_request(Stream* stream);
  // `task` performs the request, and blocks in close().
  static void add_progress_task(std::unique_ptr<ProgressTask> task);

  // Makes close() launch nothing and throw the first such error. If one call is invalid, the others might
  // wait for it forever.
  static void set_group_error(const Error& error);

 private:
  static Group& get_thread_instance();
  void prepare_streams();
  void launch_tasks(std::optional<Error>& error);
  void append_batch(TaskList& list, const Stream* stream);

  [[gnu::tls_model("initial-exec")]] static inline thread_local int depth_ = 0;
  TaskList tasks_;                // A task that has been copied to its stream is marked done.
  std::vector<Stream*> streams_;  // One per task.
  std::vector<Stream*> distinct_streams_;
  TaskList blocking_tasks_;
  std::vector<std::unique_ptr<ProgressTask>> progress_tasks_;
  std::optional<Error> error_;
};

}  // namespace rankfold
