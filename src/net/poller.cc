#include "net/poller.h"

#include <algorithm>

#include "util/error.h"

namespace rankfold::net {

UniqueFd create_epoll() {
  UniqueFd epoll(epoll_create1(EPOLL_CLOEXEC));
  if (!epoll) throw_system_error("create an epoll instance");
  epoll.close_on_fork();
  return epoll;
}

Poller::Registration::Registration(Poller& poller, int fd, uint32_t events, std::function<void()> on_ready)
    : poller_(poller), fd_(fd), events_(events), on_ready_(std::move(on_ready)) {
  update_epoll(EPOLL_CTL_ADD);
}

Poller::Registration::~Registration() {
  epoll_ctl(poller_.epoll_.get(), EPOLL_CTL_DEL, fd_, nullptr);
  for (epoll_event& event : poller_.batch_) {
    if (event.data.ptr == this) event.data.ptr = nullptr;
  }
}

void Poller::Registration::set_events(uint32_t events) {
  if (std::exchange(events_, events) != events) update_epoll(EPOLL_CTL_MOD);
}

void Poller::Registration::update_epoll(int operation) {
  epoll_event event{events_, {.ptr = this}};
  if (epoll_ctl(poller_.epoll_.get(), operation, fd_, &event) != 0)
    throw_system_error("register a socket with epoll");
}

bool Poller::dispatch_events(Clock::time_point deadline) {
  constexpr int kMaxBatchSize = 256;
  if (!wait_for_fd(epoll_.get(), POLLIN, deadline)) return false;  // Unlike epoll_wait, it is interruptible.
  batch_.resize(kMaxBatchSize);
  batch_.resize(std::max(0, epoll_wait(epoll_.get(), batch_.data(), kMaxBatchSize, 0)));
  for (const epoll_event& event : batch_) {
    if (event.data.ptr == nullptr) continue;
    // Calls a copy, because the callback may destroy its registration.
    const std::function<void()> on_ready = static_cast<Registration*>(event.data.ptr)->on_ready_;
    on_ready();
  }
  return true;
}

}  // namespace rankfold::net
