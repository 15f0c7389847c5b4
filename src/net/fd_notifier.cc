#include "net/fd_notifier.h"

#include <array>

namespace rankfold::net {

static_assert(POLLIN == EPOLLIN && POLLOUT == EPOLLOUT);

FdNotifier::FdNotifier(Poller& poller)
    : registration_(poller, epoll_.get(), EPOLLIN, [this] { notify_waiters(); }) {}

void FdNotifier::set_watches(FutexEvent& wake_event, std::vector<FdWatch> watches) {
  const std::lock_guard lock(mutex_);
  remove_waiters(&wake_event);
  for (FdWatch& watch : watches) {
    const int fd = watch.socket->get();
    waiters_by_fd_.emplace(fd, Waiter{&wake_event, std::move(watch)});
    // epoll has one entry per descriptor, so it gets the union of the waiters' events.
    epoll_event event{EPOLLONESHOT, {.fd = fd}};
    for (auto [waiter, end] = waiters_by_fd_.equal_range(fd); waiter != end; ++waiter)
      event.events |= waiter->second.watch.events;
    // A failure only delays the waiter, as every futex sleep has a timeout.
    if (epoll_ctl(epoll_.get(), EPOLL_CTL_MOD, fd, &event) != 0)
      epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event);
  }
}

void FdNotifier::remove_waiters(const FutexEvent* wake_event) {
  std::erase_if(waiters_by_fd_, [&](const auto& entry) { return entry.second.wake_event == wake_event; });
}

void FdNotifier::notify_waiters() {
  std::array<epoll_event, 64> events;
  const std::lock_guard lock(mutex_);
  const int count = epoll_wait(epoll_.get(), events.data(), events.size(), 0);
  for (int index = 0; index < count; ++index) {
    const int fd = events[index].data.fd;
    while (waiters_by_fd_.contains(fd)) {
      FutexEvent* const wake_event = waiters_by_fd_.find(fd)->second.wake_event;
      wake_event->notify();
      remove_waiters(wake_event);
    }
  }
}

}  // namespace rankfold::net
