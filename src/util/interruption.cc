#include "util/interruption.h"

#include <atomic>
#include <utility>

#include "util/error.h"

namespace rankfold {
namespace {

std::atomic<int (*)()> program_check{nullptr};
thread_local const std::function<bool()>* scoped_check = nullptr;

}  // namespace

void set_interrupt_check(int (*check)()) { program_check = check; }

bool is_interrupt_requested() {
  const auto check = program_check.load();
  return check != nullptr && check() != 0;
}

bool is_interrupted() {
  return scoped_check != nullptr ? *scoped_check && (*scoped_check)() : is_interrupt_requested();
}

bool can_be_interrupted() {
  return scoped_check != nullptr ? static_cast<bool>(*scoped_check) : program_check != nullptr;
}

void throw_if_interrupted() {
  if (is_interrupted()) throw_error(RANKFOLD_ABORTED, "interrupted while waiting for other ranks");
}

InterruptScope::InterruptScope(std::function<bool()> check)
    : check_(std::move(check)), outer_(std::exchange(scoped_check, &check_)) {}

InterruptScope::~InterruptScope() { scoped_check = outer_; }

}  // namespace rankfold
