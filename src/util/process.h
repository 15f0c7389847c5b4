// Forks, process states, and threads that do not disturb the host program.
#pragma once

#include <cstdint>
#include <functional>
#include <thread>

namespace rankfold {

// Incremented in each forked child. An object created under another value was inherited from the parent.
extern uint32_t fork_generation;

// The inode of this process's pid namespace, or 0 if it is unknown.
uint64_t get_pid_namespace();
bool has_process_exited(int pid);
// Whether `pid` is stopped by a signal or a debugger.
bool is_process_stopped(int pid);

// A library thread. All signals are blocked in it, and its waits cannot be interrupted.
class BackgroundThread {
 public:
  BackgroundThread(const char* name, std::function<void()> body);
  BackgroundThread(const BackgroundThread&) = delete;
  BackgroundThread& operator=(const BackgroundThread&) = delete;
  ~BackgroundThread() {
    if (thread_.joinable()) thread_.join();
  }

  void detach() { thread_.detach(); }

 private:
  std::thread thread_;
};

}  // namespace rankfold
