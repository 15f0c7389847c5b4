#pragma once

#include <poll.h>
#include <unistd.h>

#include <span>
#include <utility>

#include "util/backoff.h"

namespace rankfold {

// Owns a file descriptor.
class UniqueFd {
 public:
  UniqueFd() = default;
  explicit UniqueFd(int fd) : fd_(fd) {}
  UniqueFd(UniqueFd&& other) noexcept { *this = std::move(other); }
  UniqueFd& operator=(UniqueFd&& other) noexcept {
    std::swap(fd_, other.fd_);
    std::swap(closes_on_fork_, other.closes_on_fork_);
    return *this;
  }
  ~UniqueFd();

  // Closes the descriptor in forked children. A child that kept a socket open would hide the death of its
  // parent.
  void close_on_fork();
  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
  bool closes_on_fork_ = false;
};

// Both return false if `deadline` passes first. They retry after a signal, and throw on an interrupt request.
bool poll_until(std::span<pollfd> fds, Clock::time_point deadline);
bool wait_for_fd(int fd, short event, Clock::time_point deadline);

// Raises the soft RLIMIT_NOFILE, up to the hard limit, so that `count` more descriptors can be opened.
// Returns the approximate number that can be opened.
size_t reserve_fds(size_t count);

}  // namespace rankfold
