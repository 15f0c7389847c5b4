// Errors, the version and memory.
#include <array>
#include <memory>
#include <mutex>

#include "errors.h"

using namespace rankfold::nccl;
using rankfold::check;

namespace {

std::mutex error_mutex;
std::array<char, 4096> last_error;

ncclResult_t to_nccl_result(const rankfold::Error& error) {
  switch (error.status()) {
    case RANKFOLD_INVALID_ARGUMENT:
      return ncclInvalidArgument;
    case RANKFOLD_UNSUPPORTED:
    case RANKFOLD_MISMATCH:
    case RANKFOLD_BUSY:
      return ncclInvalidUsage;
    case RANKFOLD_TIMEOUT:
    case RANKFOLD_PEER_LOST:
    case RANKFOLD_ABORTED:
      return ncclRemoteError;
    case RANKFOLD_INTERNAL_ERROR:
      return ncclInternalError;
    default:
      return std::string_view(error.what()).contains("CUDA cannot") ? ncclUnhandledCudaError
                                                                    : ncclSystemError;
  }
}

ncclResult_t report_error(ncclResult_t code, const char* message) {
  std::fprintf(stderr, "rankfold: %s\n", message);
  const std::lock_guard lock(error_mutex);
  std::snprintf(last_error.data(), last_error.size(), "%s", message);
  return code;
}

}  // namespace

ncclResult_t rankfold::nccl::report_current_exception() try { throw; } catch (const CodedError& error) {
  return report_error(error.code, error.what());
} catch (const Error& error) {
  return report_error(to_nccl_result(error), error.what());
} catch (const std::exception& error) {
  return report_error(ncclSystemError, error.what());
}

const char* ncclGetLastError(ncclComm_t /*comm*/) {
  static thread_local const std::unique_ptr<decltype(last_error)> copy(
      new (std::nothrow) decltype(last_error));
  const std::lock_guard lock(error_mutex);
  return copy ? (*copy = last_error).data() : "out of memory";
}
DEFINE_PROFILING_ALIAS(ncclGetLastError);

const char* ncclGetErrorString(ncclResult_t result) {
  static constexpr std::array kMessages{"no error",
                                        "unhandled cuda error",
                                        "unhandled system error",
                                        "internal error",
                                        "invalid argument",
                                        "invalid usage",
                                        "remote process exited or there was a network error",
                                        "NCCL operation in progress"};
  return static_cast<size_t>(result) < kMessages.size() ? kMessages[result] : "unknown result code";
}
DEFINE_PROFILING_ALIAS(ncclGetErrorString);

ncclResult_t ncclGetVersion(int* version) {
  return translate_errors([&] { require_non_null(version, "version") = NCCL_VERSION_CODE; });
}
DEFINE_PROFILING_ALIAS(ncclGetVersion);

// Nothing to reset: until logging has started, each new communicator reads NCCL_DEBUG again.
void ncclResetDebugInit() {}
DEFINE_PROFILING_ALIAS(ncclResetDebugInit);
extern "C" RANKFOLD_NCCL_API void ncclResetDebugInitInternal() {}

ncclResult_t ncclMemAlloc(void** ptr, size_t size) {
  return translate_errors([&] {
    check(rankfold_cuda_device_count() > 0 ? rankfold_cuda_malloc(ptr, size, rankfold_cuda_current_device())
                                           : rankfold_malloc(ptr, size));
  });
}
DEFINE_PROFILING_ALIAS(ncclMemAlloc);

ncclResult_t ncclMemFree(void* ptr) {
  return translate_errors(
      [&] { check(rankfold_cuda_device_count() > 0 ? rankfold_cuda_free(ptr) : rankfold_free(ptr)); });
}
DEFINE_PROFILING_ALIAS(ncclMemFree);
