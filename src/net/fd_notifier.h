#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "net/poller.h"

namespace rankfold::net {

struct FdWatch {
  std::shared_ptr<const UniqueFd> socket;
  short events;  // POLLIN or POLLOUT.
};

// Turns descriptor readiness into FutexEvent notifications, so that a thread sleeping on a futex wakes for
// network traffic too. Notifications may be spurious.
class FdNotifier {
 public:
  explicit FdNotifier(Poller& poller);

  // Notifies `wake_event` once, when any of `watches` is ready. Replaces its earlier watches, so an empty
  // list cancels them; cancel them before destroying `wake_event`. Thread-safe.
  void set_watches(FutexEvent& wake_event, std::vector<FdWatch> watches);

 private:
  struct Waiter {
    FutexEvent* wake_event;
    FdWatch watch;
  };
  void remove_waiters(const FutexEvent* wake_event);
  void notify_waiters();

  // Holds one-shot registrations, which are never deleted: a stale one fires at most once and finds no
  // waiter, and closing a descriptor removes it. Each watch thus costs one system call.
  UniqueFd epoll_ = create_epoll();
  std::mutex mutex_;
  std::multimap<int, Waiter> waiters_by_fd_;
  Poller::Registration registration_;
};

}  // namespace rankfold::net
