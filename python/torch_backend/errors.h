#pragma once

#include <exception>
#include <string>

#include "common/reentry.h"
#include "rankfold/rankfold.h"

namespace rankfold::pytorch {

// Returns the exception that Python should see for `status`.
std::exception_ptr to_exception(rankfold_status status, const std::string& message);
// Throws `error`. On the main thread, an exception that a SIGINT handler raised during the wait takes
// precedence.
[[noreturn]] void raise_error(const std::exception_ptr& error);

void raise_if_interrupted();

// Throws if called from a signal handler inside another call. Use it before waiting, or before taking a lock
// that a waiting call holds.
[[nodiscard]] python::ReentrancyGuard enter_call();

inline void check(rankfold_status status) {
  if (status != RANKFOLD_OK) raise_error(to_exception(status, rankfold_last_error()));
}

}  // namespace rankfold::pytorch
