// Initialization, error reporting, devices, contexts, and stream creation.
#include <algorithm>
#include <cstdio>
#include <format>
#include <list>
#include <mutex>
#include <string_view>
#include <utility>

#include "acl_internal.h"

using namespace rankfold;
using namespace rankfold::acl;

namespace {

struct Context {
  int32_t device;
  bool is_primary;  // The context that aclrtSetDevice selects.
  std::vector<std::shared_ptr<Stream>> streams{
      std::make_shared<Stream>()};  // streams[0] is the default stream.
};

struct Runtime {
  std::mutex mutex;
  std::list<std::shared_ptr<Context>> contexts;
  std::atomic<bool> is_initialized{false};
};

// Never destroyed: at exit, streams may still wait for peers.
Runtime& get_runtime() {
  static auto* const instance = new Runtime;
  return *instance;
}

thread_local std::shared_ptr<Context> current_context;
thread_local std::string recent_error;

Context& require_current_context() {
  if (!current_context)
    throw CodedError(ACL_ERROR_RT_CONTEXT_NULL, "this thread has no device; call aclrtSetDevice first");
  return *current_context;
}

// Also validates every setting, so that an invalid value is reported at initialization.
uint32_t get_device_count() {
  const rankfold_config config = make_hccl_config();
  uint32_t count = 0;
  for (size_t index = 0; index < rankfold_setting_count(); ++index) {
    rankfold_setting setting;
    check(rankfold_setting_get(index, &config, &setting));
    require(*setting.problem == '\0', "{}", setting.problem);
    if (std::string_view(setting.name) == "RANKFOLD_DEVICE_COUNT") count = std::stoul(setting.value);
  }
  return count;
}

void check_device(int32_t id) {
  if (const uint32_t count = get_device_count(); id < 0 || static_cast<uint32_t>(id) >= count) {
    throw CodedError(
        ACL_ERROR_RT_INVALID_DEVICEID,
        std::format("device id={} is out of range [0, {}); raise RANKFOLD_DEVICE_COUNT for more", id, count));
  }
}

void activate_context(int32_t id, bool is_primary) {
  check_device(id);
  const std::lock_guard lock(get_runtime().mutex);
  auto& contexts = get_runtime().contexts;
  const auto found = std::ranges::find_if(contexts, [&](const auto& context) {
    return is_primary && context->is_primary && context->device == id;
  });
  current_context = found != contexts.end() ? *found : contexts.emplace_back(new Context{id, is_primary});
}

std::shared_ptr<Context> find_context(aclrtContext handle) {
  const std::lock_guard lock(get_runtime().mutex);
  for (const auto& context : get_runtime().contexts) {
    if (context.get() == handle) return context;
  }
  throw CodedError(ACL_ERROR_RT_CONTEXT_NULL, "`context` is not a valid context, or was destroyed");
}

void synchronize_context(const Context& context) {
  std::unique_lock lock(get_runtime().mutex);
  const std::vector<std::shared_ptr<Stream>> streams = context.streams;
  lock.unlock();
  for (const auto& stream : streams) stream->native.synchronize();
}

}  // namespace

namespace rankfold::acl {

void report_error(const char* message) {
  try {
    recent_error = message;
  } catch (const std::bad_alloc&) {
    recent_error = "out of memory";  // Fits the small-string buffer, so it does not allocate.
  }
  std::fprintf(stderr, "rankfold error: %s\n", message);
}

aclError translate_current_exception() {
  try {
    throw;
  } catch (const CodedError& error) {
    report_error(error.what());
    return error.code;
  } catch (const Error& error) {
    report_error(error.what());
    switch (error.status()) {
      case RANKFOLD_INVALID_ARGUMENT:
      case RANKFOLD_BUSY:
        return ACL_ERROR_INVALID_PARAM;
      case RANKFOLD_UNSUPPORTED:
        return ACL_ERROR_FEATURE_UNSUPPORTED;
      case RANKFOLD_OUT_OF_MEMORY:
        return ACL_ERROR_RT_MEMORY_ALLOCATION;
      case RANKFOLD_TIMEOUT:
        return ACL_ERROR_RT_STREAM_SYNC_TIMEOUT;
      default:
        return ACL_ERROR_INTERNAL_ERROR;
    }
  } catch (const std::exception& error) {
    report_error(error.what());
    return ACL_ERROR_INTERNAL_ERROR;
  }
}

Stream* get_default_stream() {
  if (!current_context) return nullptr;
  const std::lock_guard lock(get_runtime().mutex);
  return current_context->streams.front().get();
}

Stream& get_stream(aclrtStream stream) {
  if (stream != nullptr) return *static_cast<Stream*>(stream);
  require_current_context();
  return *get_default_stream();
}

}  // namespace rankfold::acl

const char* aclGetRecentErrMsg() { return recent_error.empty() ? nullptr : recent_error.c_str(); }

const char* aclrtGetSocName() { return "RankfoldCPU"; }

aclError aclInit(const char* /*configPath*/) {
  const aclError code = translate_errors(get_device_count);
  return code == ACL_SUCCESS && get_runtime().is_initialized.exchange(true) ? ACL_ERROR_REPEAT_INITIALIZE
                                                                            : code;
}

aclError aclFinalize() {
  get_runtime().is_initialized = false;
  return ACL_SUCCESS;
}

aclError aclrtGetDeviceCount(uint32_t* count) {
  return translate_errors([&] { *require_non_null(count, "count") = get_device_count(); });
}

aclError aclrtSetDevice(int32_t id) {
  return translate_errors([&] { activate_context(id, true); });
}

aclError aclrtGetDevice(int32_t* id) {
  if (!current_context)
    return ACL_ERROR_RT_CONTEXT_NULL;  // Not logged: programs call this to test for a context.
  return translate_errors([&] { *require_non_null(id, "id") = current_context->device; });
}

aclError aclrtResetDevice(int32_t id) {
  return translate_errors([&] {
    check_device(id);
    if (current_context && current_context->device == id)
      synchronize_context(*std::exchange(current_context, nullptr));
  });
}

aclError aclrtSetDeviceSatMode(aclrtFloatOverflowMode mode) {
  return translate_errors([&] {
    if (mode != ACL_RT_OVERFLOW_MODE_INFNAN) {
      throw CodedError(ACL_ERROR_RT_FEATURE_NOT_SUPPORT,
                       "overflow always gives infinity; use ACL_RT_OVERFLOW_MODE_INFNAN");
    }
  });
}

aclError aclrtSynchronizeDevice() {
  return translate_errors([] { synchronize_context(require_current_context()); });
}

aclError aclrtCreateContext(aclrtContext* context, int32_t id) {
  return translate_errors([&] {
    require_non_null(context, "context");
    activate_context(id, false);
    *context = current_context.get();
  });
}

aclError aclrtDestroyContext(aclrtContext context) {
  return translate_errors([&] {
    const std::shared_ptr<Context> destroyed = find_context(context);
    require(!destroyed->is_primary, "a device's primary context cannot be destroyed; use aclrtResetDevice");
    if (current_context == destroyed) current_context = nullptr;
    const std::lock_guard lock(get_runtime().mutex);
    get_runtime().contexts.remove(destroyed);
  });
}

aclError aclrtSetCurrentContext(aclrtContext context) {
  return translate_errors([&] { current_context = find_context(context); });
}

aclError aclrtGetCurrentContext(aclrtContext* context) {
  if (!current_context) return ACL_ERROR_RT_CONTEXT_NULL;
  return translate_errors([&] { *require_non_null(context, "context") = current_context.get(); });
}

aclError aclrtCreateStream(aclrtStream* stream) {
  return translate_errors([&] {
    Context& context = require_current_context();
    const std::lock_guard lock(get_runtime().mutex);
    *require_non_null(stream, "stream") = context.streams.emplace_back(std::make_shared<Stream>()).get();
  });
}

aclError aclrtDestroyStream(aclrtStream stream) {
  return translate_errors([&] {
    std::shared_ptr<Stream> destroyed;
    std::unique_lock lock(get_runtime().mutex);
    for (const auto& context : get_runtime().contexts) {
      auto& streams = context->streams;
      const auto found = std::find_if(streams.begin() + 1, streams.end(),
                                      [&](const auto& candidate) { return candidate.get() == stream; });
      if (found == streams.end()) continue;
      destroyed = *found;
      streams.erase(found);
    }
    lock.unlock();
    require(destroyed != nullptr, "`stream` was not created by aclrtCreateStream, or it was destroyed");
    destroyed->native.synchronize();
  });
}
