#pragma once

#include <sys/epoll.h>

#include <functional>
#include <vector>

#include "util/unique_fd.h"

namespace rankfold::net {

// Creates an epoll instance that a forked child does not share, so the child cannot alter its interest list.
UniqueFd create_epoll();

// A level-triggered epoll loop. One thread at a time may use it and its registrations.
class Poller {
 public:
  // Keeps `fd` in the interest list. Destroy it before closing `fd`; a callback may destroy any registration.
  class Registration {
   public:
    Registration(Poller& poller, int fd, uint32_t events, std::function<void()> on_ready);
    Registration(const Registration&) = delete;
    Registration& operator=(const Registration&) = delete;
    ~Registration();

    void set_events(uint32_t events);

   private:
    friend class Poller;
    void update_epoll(int operation);

    Poller& poller_;
    int fd_;
    uint32_t events_;
    std::function<void()> on_ready_;
  };

  // Waits for events and runs their callbacks. Returns false if `deadline` passes first.
  bool dispatch_events(Clock::time_point deadline);

 private:
  UniqueFd epoll_ = create_epoll();
  std::vector<epoll_event> batch_;  // The events being dispatched.
};

}  // namespace rankfold::net
