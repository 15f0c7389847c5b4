// Memory allocation, memcpy and memset.
#include <cstring>
#include <fstream>
#include <functional>

#include "acl_internal.h"

using namespace rankfold;
using namespace rankfold::acl;

namespace {

using Task = std::function<void()>;

void check_destination(void* destination, size_t capacity, size_t count) {
  require(count <= capacity, "count={} exceeds the destination's size of {} bytes", count, capacity);
  if (count > 0) require_non_null(destination, "dst");
}

Task make_copy_task(void* destination, size_t capacity, const void* source, size_t count) {
  check_destination(destination, capacity, count);
  if (count == 0) return [] {};
  require_non_null(source, "src");
  return [=] { std::memmove(destination, source, count); };
}

Task make_fill_task(void* destination, size_t capacity, int32_t value, size_t count) {
  check_destination(destination, capacity, count);
  if (count == 0) return [] {};
  return [=] { std::memset(destination, value, count); };
}

void enqueue_task(aclrtStream handle, Task task) {
  struct QueuedTask {
    Task task;
    bool stops_on_failure;
  };
  const Stream& stream = get_stream(handle);
  auto queued = std::make_unique<QueuedTask>(QueuedTask{std::move(task), stream.stops_on_failure});
  const rankfold_callback run = [](rankfold_status status, void* argument) {
    const std::unique_ptr<QueuedTask> owned(static_cast<QueuedTask*>(argument));
    if (status == RANKFOLD_OK || !owned->stops_on_failure) owned->task();
  };
  check(rankfold_stream_call(stream.native.get(), run, queued.get()));
  std::ignore = queued.release();
}

}  // namespace

aclError aclrtMalloc(void** memory, size_t size, aclrtMemMallocPolicy /*policy*/) {
  return aclrtMallocHost(memory, size);
}

aclError aclrtMallocHost(void** memory, size_t size) {
  return translate_errors([&] {
    require(size > 0, "size=0 is invalid; allocate at least 1 byte");
    const rankfold_config config = make_hccl_config();
    check(rankfold_malloc_configured(memory, size, &config));
  });
}

aclError aclrtFree(void* memory) {
  return translate_errors([&] { check(rankfold_free(memory)); });
}

aclError aclrtFreeHost(void* memory) { return aclrtFree(memory); }

aclError aclrtGetMemInfo(aclrtMemAttr /*attr*/, size_t* freeBytes, size_t* totalBytes) {
  return translate_errors([&] {
    *require_non_null(freeBytes, "freeBytes") = *require_non_null(totalBytes, "totalBytes") = 0;
    std::ifstream meminfo("/proc/meminfo");
    std::string name;
    std::string unit;
    for (size_t kibibytes = 0; meminfo >> name >> kibibytes && std::getline(meminfo, unit);) {
      if (name == "MemTotal:") *totalBytes = kibibytes * 1024;
      if (name == "MemAvailable:") *freeBytes = kibibytes * 1024;
    }
    if (*totalBytes == 0) throw Error(RANKFOLD_SYSTEM_ERROR, "cannot read /proc/meminfo; mount /proc");
  });
}

aclError aclrtMemcpy(void* dst, size_t destMax, const void* src, size_t count, aclrtMemcpyKind /*kind*/) {
  return translate_errors([&] { make_copy_task(dst, destMax, src, count)(); });
}

aclError aclrtMemcpyAsync(void* dst, size_t destMax, const void* src, size_t count, aclrtMemcpyKind /*kind*/,
                          aclrtStream stream) {
  return translate_errors([&] { enqueue_task(stream, make_copy_task(dst, destMax, src, count)); });
}

aclError aclrtMemset(void* memory, size_t maxCount, int32_t value, size_t count) {
  return translate_errors([&] { make_fill_task(memory, maxCount, value, count)(); });
}

aclError aclrtMemsetAsync(void* memory, size_t maxCount, int32_t value, size_t count, aclrtStream stream) {
  return translate_errors([&] { enqueue_task(stream, make_fill_task(memory, maxCount, value, count)); });
}
