// Lets the program interrupt a wait, for example on SIGINT.
#pragma once

#include <functional>

namespace rankfold {

// The process-wide interrupt check. See rankfold_set_interrupt_check().
void set_interrupt_check(int (*check)());
bool is_interrupt_requested();

// Evaluates this thread's innermost InterruptScope or, if there is none, the process-wide check.
bool is_interrupted();
bool can_be_interrupted();
void throw_if_interrupted();

// Replaces the process-wide check on this thread with `check`. If that is empty, waits cannot be interrupted.
class InterruptScope {
 public:
  explicit InterruptScope(std::function<bool()> check = nullptr);
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;
  ~InterruptScope();

 private:
  std::function<bool()> check_;
  const std::function<bool()>* outer_;
};

}  // namespace rankfold
