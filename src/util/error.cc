#include "util/error.h"

#include <sys/resource.h>
#include <unistd.h>

#include <cerrno>
#include <format>
#include <new>
#include <system_error>

namespace rankfold {
namespace {

// Preallocated, because copying an Error allocates nothing. Never destroyed, because threads may fail during
// exit.
const Error* const kOutOfMemory = new Error(RANKFOLD_OUT_OF_MEMORY, "out of memory");

}  // namespace

Error make_system_error(std::string_view action) {
  const int code = errno;
  const std::string message = std::format("cannot {}: {}", action, std::generic_category().message(code));
  if (code == EMFILE) {
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    return {
        RANKFOLD_SYSTEM_ERROR,
        std::format("{}. Process {} may open {} files, and needs 2 for each rank on its host and up to 3 for "
                    "each other rank, besides its own; raise `ulimit -n`",
                    message, getpid(), limit.rlim_cur)};
  }
  if (code == ENOMEM || code == ENOSPC) {
    return {RANKFOLD_OUT_OF_MEMORY,
            message + ". Free some memory, or raise `ulimit -v` or the container's limit"};
  }
  return {RANKFOLD_SYSTEM_ERROR, message};
}

Error get_current_error() try {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return *kOutOfMemory;
  } catch (const std::system_error& error) {
    return {RANKFOLD_SYSTEM_ERROR, error.what()};
  } catch (const std::exception& error) {
    return {RANKFOLD_INTERNAL_ERROR, error.what()};
  }
} catch (const std::bad_alloc&) {
  return *kOutOfMemory;
}

}  // namespace rankfold
