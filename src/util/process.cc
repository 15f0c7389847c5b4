#include "util/process.h"

#include <pthread.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <csignal>
#include <fstream>
#include <string>
#include <utility>

#include "util/interruption.h"
#include "util/unique_fd.h"

namespace rankfold {

uint32_t fork_generation = 0;

namespace {

[[gnu::constructor]] void register_fork_counter() {
  pthread_atfork(nullptr, nullptr, [] { ++fork_generation; });
}

// A new thread inherits its creator's signal mask, so blocking signals around its creation leaves no race.
class SignalBlockGuard {
 public:
  SignalBlockGuard() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous_mask_);
  }
  SignalBlockGuard(const SignalBlockGuard&) = delete;
  SignalBlockGuard& operator=(const SignalBlockGuard&) = delete;
  ~SignalBlockGuard() { pthread_sigmask(SIG_SETMASK, &previous_mask_, nullptr); }

 private:
  sigset_t previous_mask_{};
};

}  // namespace

uint64_t get_pid_namespace() {
  struct stat info{};
  return stat("/proc/self/ns/pid", &info) == 0 ? info.st_ino : 0;
}

bool has_process_exited(int pid) {
  const UniqueFd process(static_cast<int>(syscall(SYS_pidfd_open, pid, 0)));
  return process ? wait_for_fd(process.get(), POLLIN, {}) : errno == ESRCH;
}

bool is_process_stopped(int pid) {
  std::string info;
  std::getline(std::ifstream("/proc/" + std::to_string(pid) + "/stat"), info, '\0');
  const size_t name_end = info.rfind(") ");
  return name_end != std::string::npos && std::tolower(info[name_end + 2]) == 't';
}

BackgroundThread::BackgroundThread(const char* name, std::function<void()> body) {
  const SignalBlockGuard blocked;
  thread_ = std::thread([body = std::move(body)] {
    const InterruptScope uninterruptible;
    body();
  });
  pthread_setname_np(thread_.native_handle(), name);
}

}  // namespace rankfold
