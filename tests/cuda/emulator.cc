// A fake libcuda.so.1 with two GPUs in host memory. It enforces the real driver's rules that expose bugs: the
// host cannot dereference device addresses, enqueued work runs only on synchronization, calls need a current
// context, and a process cannot open its own IPC handles. Kernels are the real source, compiled for the host.
//
// Functions whose names start with the value of EMULATED_CUDA_FAILING_FUNCTION fail with
// CUDA_ERROR_NOT_SUPPORTED.
#include <cuda.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdlib>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "cuda/reduce.h"

using rankfold::cuda::KernelArguments;

struct CUctx_st {};
struct CUmod_st {};
struct CUfunc_st {
  void (*run_thread)(const KernelArguments&, size_t, size_t);
};
struct CUstream_st {
  CUcontext context;
  bool is_capturing = false;
  std::vector<std::function<void()>> queue{};
  std::mutex mutex{};
};

namespace {

constexpr CUdeviceptr kDeviceAddressBit = CUdeviceptr{1}
                                          << 55;  // Makes a device address invalid on the host.

struct IpcHandle {
  pid_t owner_pid;
  int fd;
  size_t bytes;
};
struct Allocation {
  IpcHandle handle;
  uint64_t id;
  CUcontext context;
  bool is_pooled;
};

std::array<CUctx_st, 2> contexts;
std::array<CUstream_st, 2> null_streams{{{contexts.data()}, {contexts.data() + 1}}};
thread_local std::vector<CUcontext> context_stack;
std::mutex mutex;
std::map<CUdeviceptr, Allocation, std::greater<>> allocations;
std::atomic<uint64_t> last_allocation_id;
std::atomic<int> launch_count;

template <class Byte = std::byte>
Byte* to_host_pointer(CUdeviceptr address) {
  return std::bit_cast<Byte*>(address & ~kDeviceAddressBit);
}

CUresult check_call(std::string_view function) {
  const char* const failing_prefix = std::getenv("EMULATED_CUDA_FAILING_FUNCTION");
  if (failing_prefix != nullptr && function.starts_with(failing_prefix)) return CUDA_ERROR_NOT_SUPPORTED;
  return context_stack.empty() ? CUDA_ERROR_INVALID_CONTEXT : CUDA_SUCCESS;
}
#define CHECK_CALL() \
  if (const CUresult result = check_call(__func__); result != CUDA_SUCCESS) return result

CUstream_st& resolve_stream(CUstream stream) {
  return stream != nullptr ? *stream : null_streams[context_stack.back() - contexts.data()];
}

CUresult enqueue(CUstream stream_handle, std::function<void()> work) {
  CUstream_st& stream = resolve_stream(stream_handle);
  const std::lock_guard lock(stream.mutex);
  stream.queue.push_back(std::move(work));
  return stream.context == context_stack.back() ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

// The allocation that contains all `bytes` at `address`, or null.
const std::pair<const CUdeviceptr, Allocation>* find_allocation(CUdeviceptr address, size_t bytes) {
  const std::lock_guard lock(mutex);
  const auto found = allocations.lower_bound(address);
  const bool is_inside =
      found != allocations.end() && address + bytes <= found->first + found->second.handle.bytes;
  return is_inside ? &*found : nullptr;
}

CUresult map_allocation(CUdeviceptr* address, IpcHandle handle, bool is_pooled) {
  void* const memory = mmap(nullptr, handle.bytes, PROT_READ | PROT_WRITE, MAP_SHARED, handle.fd, 0);
  if (memory == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
  const std::lock_guard lock(mutex);
  allocations[*address = std::bit_cast<CUdeviceptr>(memory) | kDeviceAddressBit] = {
      handle, ++last_allocation_id, context_stack.back(), is_pooled};
  return CUDA_SUCCESS;
}

CUresult allocate(CUdeviceptr* address, size_t bytes, bool is_pooled) {
  const int fd = memfd_create("gpu", MFD_CLOEXEC);
  return ftruncate(fd, bytes) == 0 ? map_allocation(address, {getpid(), fd, bytes}, is_pooled)
                                   : CUDA_ERROR_OUT_OF_MEMORY;
}

// Converts `operand` to a host pointer. Returns false if a GPU would fault on it.
template <class Byte>
bool translate_operand(Byte*& operand, const KernelArguments& arguments) {
  const auto address = std::bit_cast<CUdeviceptr>(operand);
  operand = to_host_pointer<Byte>(address);
  return find_allocation(address, arguments.bytes) != nullptr &&
         (!arguments.is_aligned || address % rankfold::cuda::kVectorBytes == 0);
}

}  // namespace

extern "C" int emulated_cuda_launches() { return launch_count; }

extern "C" int emulated_cuda_foreign_allocations() {
  const std::lock_guard lock(mutex);
  return std::ranges::count_if(allocations,
                               [](const auto& entry) { return entry.second.handle.owner_pid != getpid(); });
}

CUresult cuInit(unsigned /*flags*/) { return CUDA_SUCCESS; }
CUresult cuGetErrorString(CUresult /*error*/, const char** text) {
  return *text = "emulated error", CUDA_SUCCESS;
}
CUresult cuDeviceGetCount(int* count) { return *count = contexts.size(), CUDA_SUCCESS; }

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  *device = ordinal;
  return ordinal >= 0 && ordinal < std::ssize(contexts) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  return *uuid = {{static_cast<char>(device + 1)}}, CUDA_SUCCESS;
}
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return *context = &contexts[device], CUDA_SUCCESS;
}
CUresult cuCtxPushCurrent(CUcontext context) { return context_stack.push_back(context), CUDA_SUCCESS; }
CUresult cuCtxPopCurrent(CUcontext* context) {
  return *context = context_stack.back(), context_stack.pop_back(), CUDA_SUCCESS;
}
CUresult cuCtxGetCurrent(CUcontext* context) {
  return *context = context_stack.empty() ? nullptr : context_stack.back(), CUDA_SUCCESS;
}
CUresult cuCtxEnablePeerAccess(CUcontext /*peer*/, unsigned /*flags*/) { return check_call(__func__); }

CUresult cuCtxGetDevice(CUdevice* device) {
  CHECK_CALL();
  return *device = context_stack.back() - contexts.data(), CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  CHECK_CALL();
  return allocate(address, bytes, false);
}

CUresult cuMemAllocAsync(CUdeviceptr* address, size_t bytes, CUstream /*stream*/) {
  CHECK_CALL();
  return allocate(address, bytes, true);
}

CUresult cuMemFree(CUdeviceptr address) {
  CHECK_CALL();
  const std::lock_guard lock(mutex);
  const auto entry = allocations.extract(address);
  if (!entry) return CUDA_ERROR_INVALID_VALUE;
  munmap(to_host_pointer(address), entry.mapped().handle.bytes);
  close(entry.mapped().handle.fd);
  return CUDA_SUCCESS;
}

CUresult cuMemHostRegister(void* /*memory*/, size_t /*bytes*/, unsigned /*flags*/) {
  return check_call(__func__);
}
CUresult cuMemHostUnregister(void* /*memory*/) { return check_call(__func__); }

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** values,
                                CUdeviceptr address) {
  const auto* const entry = find_allocation(address, 1);
  for (unsigned index = 0; entry != nullptr && index < count; ++index) {
    const Allocation& found = entry->second;
    const auto set_attribute = [&](CUpointer_attribute name, auto value) {
      if (attributes[index] == name) *static_cast<decltype(value)*>(values[index]) = value;
    };
    set_attribute(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, unsigned{CU_MEMORYTYPE_DEVICE});
    set_attribute(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, entry->first);
    set_attribute(CU_POINTER_ATTRIBUTE_RANGE_SIZE, found.handle.bytes);
    set_attribute(CU_POINTER_ATTRIBUTE_BUFFER_ID, found.id);
    set_attribute(CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, found.is_pooled ? 0U : 1U);
    set_attribute(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, static_cast<int>(found.context - contexts.data()));
    set_attribute(CU_POINTER_ATTRIBUTE_CONTEXT, found.is_pooled ? nullptr : found.context);
  }
  return CUDA_SUCCESS;
}

CUresult cuIpcGetMemHandle(CUipcMemHandle* handle, CUdeviceptr address) {
  CHECK_CALL();
  const auto* const entry = find_allocation(address, 1);
  if (entry == nullptr || entry->second.is_pooled) return CUDA_ERROR_INVALID_VALUE;
  std::memcpy(handle, &entry->second.handle, sizeof(IpcHandle));
  return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr* address, CUipcMemHandle ipc_handle, unsigned /*flags*/) {
  CHECK_CALL();
  IpcHandle handle{};
  std::memcpy(&handle, &ipc_handle, sizeof handle);
  if (handle.owner_pid == getpid()) return CUDA_ERROR_INVALID_CONTEXT;
  const std::string path = "/proc/" + std::to_string(handle.owner_pid) + "/fd/" + std::to_string(handle.fd);
  handle.fd = open(path.c_str(), O_RDWR | O_CLOEXEC);
  return map_allocation(address, handle, false);
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address) { return cuMemFree(address); }

CUresult cuStreamCreate(CUstream* stream, unsigned /*flags*/) {
  CHECK_CALL();
  return *stream = new CUstream_st{context_stack.back()}, CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) { return delete stream, CUDA_SUCCESS; }
CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  return *context = stream->context, CUDA_SUCCESS;
}
CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode /*mode*/) {
  return stream->is_capturing = true, CUDA_SUCCESS;
}
CUresult cuStreamEndCapture(CUstream stream, CUgraph* /*graph*/) {
  return stream->is_capturing = false, CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  CHECK_CALL();
  *status =
      resolve_stream(stream).is_capturing ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream_handle) {
  CHECK_CALL();
  CUstream_st& stream = resolve_stream(stream_handle);
  const std::lock_guard lock(stream.mutex);
  for (const std::function<void()>& work : std::exchange(stream.queue, {})) work();
  return CUDA_SUCCESS;
}

CUresult cuMemcpyAsync(CUdeviceptr destination, CUdeviceptr source, size_t bytes, CUstream stream) {
  CHECK_CALL();
  for (const CUdeviceptr address : {destination, source}) {
    if ((address & kDeviceAddressBit) != 0 && find_allocation(address, bytes) == nullptr)
      return CUDA_ERROR_INVALID_VALUE;
  }
  return enqueue(stream, [=] { std::memcpy(to_host_pointer(destination), to_host_pointer(source), bytes); });
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  constexpr uint32_t kFatbinMagic = 0xba55ed50;
  CHECK_CALL();
  if (*static_cast<const uint32_t*>(image) != kFatbinMagic) return CUDA_ERROR_INVALID_IMAGE;
  return *module = new CUmod_st, CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) { return delete module, CUDA_SUCCESS; }

CUresult cuModuleGetFunction(CUfunction* function, CUmodule /*module*/, const char* name) {
  using namespace rankfold::cuda;
#define ENTRY(type, ...) {"rankfold_" #type, {reduce<__VA_ARGS__>}},
  static std::map<std::string, CUfunc_st> kernels{RANKFOLD_FOR_EACH_FORMAT(ENTRY)};
  if (!kernels.contains(name)) return CUDA_ERROR_NOT_FOUND;
  return *function = &kernels.at(name), CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned block_count, unsigned /*y*/, unsigned /*z*/,
                        unsigned threads_per_block, unsigned /*block_y*/, unsigned /*block_z*/,
                        unsigned /*shared*/, CUstream stream, void** parameters, void** /*extra*/) {
  CHECK_CALL();
  KernelArguments arguments = *static_cast<KernelArguments*>(parameters[0]);
  bool is_valid = true;
  for (uint32_t index = 0; index < arguments.source_count; ++index)
    is_valid &= translate_operand(arguments.sources[index], arguments);
  for (uint32_t index = 0; index < arguments.target_count; ++index)
    is_valid &= translate_operand(arguments.targets[index], arguments);
  if (!is_valid) return CUDA_ERROR_ILLEGAL_ADDRESS;
  ++launch_count;
  return enqueue(stream, [=, thread_count = size_t{block_count} * threads_per_block] {
    for (size_t thread_index = thread_count; thread_index-- > 0;)
      function->run_thread(arguments, thread_index, thread_count);
  });
}
