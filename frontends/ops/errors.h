#pragma once

#include <format>

#include "rankfold/rankfold.hpp"

namespace rankfold::ops {

template <class... Args>
[[noreturn]] void throw_invalid_argument(std::format_string<Args...> message, Args&&... args) {
  throw Error(RANKFOLD_INVALID_ARGUMENT, std::format(message, std::forward<Args>(args)...));
}

// Calls `body`, and rethrows any exception as an Error whose message starts with `get_error_prefix()`.
auto call_with_error_prefix(auto get_error_prefix, auto body) try {
  return body();
} catch (const Error& error) {
  throw Error(error.status(), get_error_prefix() + error.what());
} catch (const std::bad_alloc&) {
  throw Error(RANKFOLD_OUT_OF_MEMORY, get_error_prefix() + "out of memory");
} catch (const std::exception& error) {
  throw Error(RANKFOLD_INTERNAL_ERROR, get_error_prefix() + error.what());
}

}  // namespace rankfold::ops
