// The aclprof API, implemented with Rankfold's per-process trace.
#include <acl/acl_prof.h>

#include <cstring>
#include <mutex>
#include <set>
#include <utility>

#include "acl_internal.h"
#include "rankfold/diagnosis.h"

using namespace rankfold;
using namespace rankfold::acl;

// A trace covers all devices and data types, so a config only pairs aclprofStart with aclprofStop.
struct aclprofConfig {};

namespace {

constexpr const char* kNullConfigMessage = "the argument `config` is NULL";

std::mutex mutex;
std::string output_directory;  // Non-empty between aclprofInit and aclprofFinalize.
std::multiset<const aclprofConfig*> started_configs;

aclError report_and_return(aclError code, const char* message) {
  report_error(message);
  return code;
}

aclError to_acl_error(rankfold_status status) {
  return status == RANKFOLD_OK ? ACL_SUCCESS
                               : report_and_return(ACL_ERROR_INVALID_PARAM, rankfold_last_error());
}

aclError run_if_initialized(auto body) try {
  const std::lock_guard lock(mutex);
  return output_directory.empty() ? report_and_return(ACL_ERROR_UNINITIALIZE, "call aclprofInit first")
                                  : body();
} catch (const std::exception& error) {
  return report_and_return(ACL_ERROR_INTERNAL_ERROR, error.what());
}

}  // namespace

aclError aclprofInit(const char* path, size_t length) try {
  if (path == nullptr || strnlen(path, length) == 0)
    return report_and_return(ACL_ERROR_INVALID_PARAM,
                             "aclprofInit needs the path of a directory, and its length");
  const std::lock_guard lock(mutex);
  if (!output_directory.empty())
    return report_and_return(ACL_ERROR_REPEAT_INITIALIZE, "call aclprofFinalize first");
  output_directory.assign(path, strnlen(path, length));
  return ACL_SUCCESS;
} catch (const std::exception& error) {
  return report_and_return(ACL_ERROR_INTERNAL_ERROR, error.what());
}

aclError aclprofFinalize() {
  return run_if_initialized([] {
    output_directory.clear();
    return std::exchange(started_configs, {}).empty() ? ACL_SUCCESS : to_acl_error(rankfold_trace_stop());
  });
}

aclError aclprofStart(const aclprofConfig* config) {
  return run_if_initialized([&] {
    if (config == nullptr) return report_and_return(ACL_ERROR_INVALID_PARAM, kNullConfigMessage);
    const auto entry = started_configs.insert(config);
    const aclError code = started_configs.size() == 1
                              ? to_acl_error(rankfold_trace_start(output_directory.c_str()))
                              : ACL_SUCCESS;
    if (code != ACL_SUCCESS) started_configs.erase(entry);
    return code;
  });
}

aclError aclprofStop(const aclprofConfig* config) {
  return run_if_initialized([&] {
    if (!started_configs.extract(config))
      return report_and_return(ACL_ERROR_INVALID_PARAM, "`config` was not passed to aclprofStart");
    return started_configs.empty() ? to_acl_error(rankfold_trace_stop()) : ACL_SUCCESS;
  });
}

aclprofConfig* aclprofCreateConfig(uint32_t* /*deviceIds*/, uint32_t /*count*/,
                                   aclprofAicoreMetrics /*metrics*/, const aclprofAicoreEvents* /*events*/,
                                   uint64_t /*dataTypeConfig*/) {
  return new (std::nothrow) aclprofConfig;
}

aclError aclprofDestroyConfig(const aclprofConfig* config) {
  if (config == nullptr) return report_and_return(ACL_ERROR_INVALID_PARAM, kNullConfigMessage);
  delete config;
  return ACL_SUCCESS;
}
