// Internal declarations of libacl_rt. libhccl and libmsprofiler use them too.
#pragma once

#include <acl/acl.h>

#include <atomic>
#include <format>
#include <memory>
#include <vector>

#include "rankfold/rankfold.hpp"

namespace rankfold::acl {

// The object behind an aclrtStream handle.
struct Stream {
  OwnedStream native;
  std::atomic<bool> stops_on_failure{false};
};

// An exception that carries a specific aclError.
struct CodedError : std::runtime_error {
  CodedError(aclError error_code, const std::string& message) : runtime_error(message), code(error_code) {}
  aclError code;
};

// Stores `message` for aclGetRecentErrMsg. Also prints it, because acl programs usually show only the code.
ACL_FUNC_VISIBILITY void report_error(const char* message);
// Null if this thread has no context.
ACL_FUNC_VISIBILITY Stream* get_default_stream();
Stream& get_stream(aclrtStream stream);
aclError translate_current_exception();

inline rankfold_config make_hccl_config() {
  rankfold_config config = RANKFOLD_CONFIG_INIT;
  config.dialect = RANKFOLD_DIALECT_HCCL;
  return config;
}

template <class... Args>
void require(bool condition, std::format_string<Args...> message, Args&&... args) {
  if (!condition) throw Error(RANKFOLD_INVALID_ARGUMENT, std::format(message, std::forward<Args>(args)...));
}

struct NullArgument : Error {
  explicit NullArgument(const char* name)
      : Error(RANKFOLD_INVALID_ARGUMENT, std::format("the argument `{}` is NULL", name)) {}
};

template <class T>
T* require_non_null(T* argument, const char* name) {
  if (argument == nullptr) throw NullArgument(name);
  return argument;
}

template <class Body>
aclError translate_errors(Body body) {
  try {
    body();
    return ACL_SUCCESS;
  } catch (const std::exception&) {
    return translate_current_exception();
  }
}

}  // namespace rankfold::acl
