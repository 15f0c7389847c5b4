// The C boundary: handles, argument checks and the translation of exceptions to statuses.
#pragma once

#include <memory>
#include <string_view>

#include "stream/stream.h"

struct rankfold_stream {
  std::shared_ptr<rankfold::Stream> stream;
  std::optional<void*> cuda_stream{};  // Empty for a host stream. Null is CUDA's default stream.
};

namespace rankfold {

// Stores the message of `error` for rankfold_last_error(), logs it, and returns its status.
rankfold_status report_error(const Error& error);
// Returns a C string that stays valid until this thread stores another with the same `key` and `index`.
const char* store_string(std::string value, std::string_view key, int index = 0);

template <class Body>
rankfold_status translate_errors(Body body) {
  try {
    body();
    return RANKFOLD_OK;
  } catch (const std::exception&) {
    return report_error(get_current_error());
  }
}

// Dereferences `argument`, the C parameter `name`. Throws if it is null.
template <class T>
T& require_non_null(T* argument, const char* name) {
  if (argument == nullptr) throw_invalid_argument("the argument `{}` is NULL", name);
  return *argument;
}

inline void check_timeout(double timeout_seconds) {
  if (!(timeout_seconds >= 0))
    throw_invalid_argument("timeout_seconds={} is not a valid timeout; use 0 or more", timeout_seconds);
}

inline Clock::time_point make_checked_deadline(double timeout_seconds) {
  check_timeout(timeout_seconds);
  return make_deadline(timeout_seconds);
}

// rankfold_comm is never defined: a handle is the address of a Communicator.
inline rankfold_comm* to_handle(std::unique_ptr<Communicator> communicator) {
  return reinterpret_cast<rankfold_comm*>(communicator.release());
}
inline Communicator* from_handle(const rankfold_comm* comm) {
  return reinterpret_cast<Communicator*>(const_cast<rankfold_comm*>(comm));
}

// Throws if `comm` is null or was inherited through fork().
[[gnu::always_inline]] inline Communicator& get_communicator(const rankfold_comm* comm) {
  Communicator& communicator = require_non_null(from_handle(comm), "comm");
  communicator.throw_if_inherited();
  return communicator;
}

inline bool is_valid_rank(const rankfold_comm* comm, int rank) {
  return comm != nullptr && rank >= 0 && rank < from_handle(comm)->size();
}

}  // namespace rankfold
