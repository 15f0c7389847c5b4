// Argument checks, and the translation of exceptions to ncclResult_t.
#pragma once

#include <nccl.h>

#include <format>
#include <utility>

#include "rankfold/rankfold.hpp"

// Defines pNAME, through which a profiler that wraps NAME calls the real function.
#define DEFINE_PROFILING_ALIAS(name) \
  extern "C" [[gnu::alias(#name), gnu::visibility("default")]] decltype(name) p##name

namespace rankfold::nccl {

// An exception that carries a specific ncclResult_t.
struct CodedError : std::runtime_error {
  CodedError(ncclResult_t error_code, const std::string& message)
      : runtime_error(message), code(error_code) {}
  ncclResult_t code;
};

// Returns the current exception's code, and stores its message for ncclGetLastError. Also prints it, because
// NCCL programs usually show only the code.
ncclResult_t report_current_exception();

template <class Body>
ncclResult_t translate_errors(Body body) {
  try {
    body();
    return ncclSuccess;
  } catch (const std::exception&) {
    return report_current_exception();
  }
}

template <class... Args>
void require(bool condition, std::format_string<Args...> message, Args&&... args) {
  if (!condition) [[unlikely]] {
    throw CodedError(ncclInvalidArgument, std::format(message, std::forward<Args>(args)...));
  }
}

template <class T>
T& require_non_null(T* argument, const char* name) {
  require(argument != nullptr, "the argument `{}` is NULL", name);
  return *argument;
}

inline void require_rank(const char* name, int rank, int size) {
  require(rank >= 0 && rank < size, "{}={} is out of range [0, {})", name, rank, size);
}

}  // namespace rankfold::nccl
