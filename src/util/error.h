#pragma once

#include <format>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "rankfold/rankfold.h"

namespace rankfold {

// The C API translates it into a status code and a message.
class Error : public std::runtime_error {
 public:
  Error(rankfold_status status, const std::string& message) : runtime_error(message), status_(status) {}
  rankfold_status status() const { return status_; }

 private:
  rankfold_status status_;
};

template <class... Args>
[[noreturn, gnu::cold, gnu::noinline]] void throw_error(rankfold_status status,
                                                        std::format_string<Args...> format, Args... args) {
  throw Error(status, std::format(format, std::move(args)...));
}

template <class... Args>
[[noreturn]] void throw_invalid_argument(std::format_string<Args...> format, Args... args) {
  throw_error<Args...>(RANKFOLD_INVALID_ARGUMENT, format, std::move(args)...);
}

// An Error for errno, with advice for common causes. The message is "cannot `action`: ...".
Error make_system_error(std::string_view action);
[[noreturn]] inline void throw_system_error(std::string_view action) { throw make_system_error(action); }

// Converts the exception being handled into an Error. It does not fail when memory is exhausted.
Error get_current_error();

}  // namespace rankfold
