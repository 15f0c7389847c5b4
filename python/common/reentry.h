#pragma once

#include <utility>

namespace rankfold::python {

// Marks this thread as inside a Rankfold call. A SIGINT handler runs in the middle of such a call, so a
// nested call from the handler would deadlock.
class ReentrancyGuard {
 public:
  static constexpr const char* kErrorMessage =
      "a signal handler cannot communicate while the interrupted call is in progress; set a flag in the "
      "handler instead";
  static bool is_entered() { return is_entered_; }

  ReentrancyGuard() : was_entered_(std::exchange(is_entered_, true)) {}
  ReentrancyGuard(const ReentrancyGuard&) = delete;
  ReentrancyGuard& operator=(const ReentrancyGuard&) = delete;
  ~ReentrancyGuard() { is_entered_ = was_entered_; }

 private:
  static inline thread_local bool is_entered_ = false;
  bool was_entered_;
};

}  // namespace rankfold::python
