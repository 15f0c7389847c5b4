#include "util/unique_fd.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#include <algorithm>
#include <cerrno>
#include <mutex>
#include <set>

#include "util/error.h"
#include "util/interruption.h"

namespace rankfold {

using namespace std::chrono_literals;

namespace {

std::mutex fork_mutex;

std::set<int>& get_close_on_fork_fds() {
  static auto* const fds = new std::set<int>;
  return *fds;
}

// Replaces each descriptor with a placeholder instead of closing it, because the child's copy of its owner
// may close it.
void replace_in_child() {
  const int placeholder = get_close_on_fork_fds().empty() ? -1 : eventfd(0, EFD_CLOEXEC);
  for (const int fd : get_close_on_fork_fds()) dup3(placeholder, fd, O_CLOEXEC);
  if (placeholder >= 0) close(placeholder);
  fork_mutex.unlock();
}

[[gnu::constructor]] void register_fd_fork_handlers() {
  get_close_on_fork_fds();
  pthread_atfork([] { fork_mutex.lock(); }, [] { fork_mutex.unlock(); }, replace_in_child);
}

}  // namespace

UniqueFd::~UniqueFd() {
  if (fd_ < 0) return;
  const int error = errno;  // Callers may report errno after this destructor has run.
  if (closes_on_fork_) {
    const std::lock_guard lock(fork_mutex);
    get_close_on_fork_fds().erase(fd_);
  }
  close(fd_);
  errno = error;
}

void UniqueFd::close_on_fork() {
  const std::lock_guard lock(fork_mutex);
  closes_on_fork_ = get_close_on_fork_fds().insert(fd_).second;
}

bool poll_until(std::span<pollfd> fds, Clock::time_point deadline) {
  while (true) {
    const auto remaining = std::clamp<Clock::duration>(deadline - Clock::now(), 0s,
                                                       can_be_interrupted() ? Clock::duration(100ms) : 1h);
    const timespec limit{remaining / 1s, (remaining % 1s) / 1ns};
    const int ready = ppoll(fds.data(), fds.size(), &limit, nullptr);
    if (ready > 0) return true;
    if (ready < 0 && errno != EINTR) throw_system_error("wait for a socket");
    if (remaining > 0s) throw_if_interrupted();
    if (Clock::now() >= deadline) return false;
  }
}

size_t reserve_fds(size_t count) {
  constexpr size_t kReservedForProgram = 256;
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const UniqueFd lowest_free(eventfd(0, EFD_CLOEXEC));
  const size_t in_use = lowest_free ? lowest_free.get() : limit.rlim_cur;
  if (const size_t required_limit = in_use + count + kReservedForProgram; limit.rlim_cur < required_limit) {
    limit.rlim_cur = std::min<rlim_t>(required_limit, limit.rlim_max);
    setrlimit(RLIMIT_NOFILE, &limit);
  }
  return limit.rlim_cur - in_use;
}

bool wait_for_fd(int fd, short event, Clock::time_point deadline) {
  pollfd entry{fd, event, 0};
  return poll_until({&entry, 1}, deadline);
}

}  // namespace rankfold
