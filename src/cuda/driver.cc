#include "cuda/driver.h"

#include <cuda.h>

#include <algorithm>
#include <bit>
#include <format>

#include "util/dynamic_library.h"

asm(".pushsection .rodata\n"
    ".balign 64\n"
    ".hidden rankfold_gpu_kernels\n"
    ".globl rankfold_gpu_kernels\n"
    "rankfold_gpu_kernels: .incbin \"" RANKFOLD_FATBIN
    "\"\n"
    ".popsection");
extern "C" const char rankfold_gpu_kernels[];

namespace rankfold::cuda {
namespace {

const DynamicLibrary& get_library() {
  static const DynamicLibrary driver("libcuda.so.1", "GPU buffers need NVIDIA's driver");
  return driver;
}

// cuda.h defines some function names as macros for versioned symbols, so `name` is expanded before it is
// stringified.
#define STRINGIFY(name) #name
#define CUDA(name)                                                                            \
  ([] {                                                                                       \
    static auto* const function = get_library().find_symbol<decltype(name)>(STRINGIFY(name)); \
    return function;                                                                          \
  }())

void check_result(CUresult result, std::string_view action) {
  if (result == CUDA_SUCCESS) return;
  const char* text = "unknown error";
  CUDA(cuGetErrorString)(result, &text);
  throw_error(result == CUDA_ERROR_OUT_OF_MEMORY ? RANKFOLD_OUT_OF_MEMORY : RANKFOLD_SYSTEM_ERROR,
              "CUDA cannot {}: {}", action, text != nullptr ? text : "unknown error");
}

CUdeviceptr to_device_pointer(const void* memory) { return reinterpret_cast<CUdeviceptr>(memory); }
std::byte* to_pointer(CUdeviceptr address) { return std::bit_cast<std::byte*>(address); }
CUstream to_cuda_stream(StreamContext stream) { return static_cast<CUstream>(stream.stream); }

// Makes `context` current for a scope. The push fails only if the program has destroyed the context, and then
// the calls in the scope report the error.
class ScopedContext {
 public:
  explicit ScopedContext(void* context)
      : is_pushed_(CUDA(cuCtxPushCurrent)(static_cast<CUcontext>(context)) == CUDA_SUCCESS) {}
  ScopedContext(const ScopedContext&) = delete;
  ScopedContext& operator=(const ScopedContext&) = delete;
  // NOLINTNEXTLINE(bugprone-exception-escape): every driver that has cuCtxPushCurrent has cuCtxPopCurrent.
  ~ScopedContext() {
    if (CUcontext popped = nullptr; is_pushed_) CUDA(cuCtxPopCurrent)(&popped);
  }

 private:
  bool is_pushed_;
};

Resource make_resource(StreamContext stream, void* object, auto release) {
  return {static_cast<std::byte*>(object), [=](std::byte* pointer) {
            const ScopedContext scoped_context(stream.context);
            release(pointer);
          }};
}

// The context that the CUDA runtime also uses. It is never released.
void* retain_primary_context(int ordinal) {
  CUdevice device = 0;
  CUcontext context = nullptr;
  check_result(CUDA(cuDeviceGet)(&device, ordinal), std::format("find device {}", ordinal));
  check_result(CUDA(cuDevicePrimaryCtxRetain)(&context, device), "retain a device's primary context");
  return context;
}

void* get_allocation_context(const Allocation& allocation) {
  return allocation.context != nullptr ? allocation.context : retain_primary_context(allocation.device);
}

class CudaDriver final : public Driver {
 public:
  CudaDriver() {
    check_result(CUDA(cuInit)(0), "initialize");
    check_result(CUDA(cuDeviceGetCount)(&device_count_), "count its devices");
    if (device_count_ == 0) check_result(CUDA_ERROR_NO_DEVICE, "initialize");
  }

  int device_count() const override { return device_count_; }

  int get_current_device() const override {
    CUdevice device = 0;
    return CUDA(cuCtxGetDevice)(&device) == CUDA_SUCCESS ? device : 0;
  }

  void* allocate(size_t bytes, int device) const override {
    const ScopedContext scoped_context(retain_primary_context(device));
    CUdeviceptr memory = 0;
    check_result(CUDA(cuMemAlloc)(&memory, std::max<size_t>(bytes, 1)), "allocate memory");
    return to_pointer(memory);
  }

  void free(void* memory) const override {
    const std::optional<Allocation> allocation = find_allocation(memory);
    if (!allocation) throw_invalid_argument("{} is not GPU memory, or was freed already", memory);
    const ScopedContext scoped_context(get_allocation_context(*allocation));
    check_result(CUDA(cuMemFree)(to_device_pointer(memory)), "free memory");
  }

  std::optional<Allocation> find_allocation(const void* memory) const override {
    std::array attributes{CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                          CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                          CU_POINTER_ATTRIBUTE_RANGE_SIZE,
                          CU_POINTER_ATTRIBUTE_BUFFER_ID,
                          CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
                          CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                          CU_POINTER_ATTRIBUTE_CONTEXT};
    Allocation found{};
    unsigned type = 0;
    unsigned supports_ipc = 0;
    std::array<void*, attributes.size()> values{
        &type,         static_cast<void*>(&found.base),   &found.bytes, &found.id, &supports_ipc,
        &found.device, static_cast<void*>(&found.context)};
    if (memory == nullptr ||
        CUDA(cuPointerGetAttributes)(attributes.size(), attributes.data(), values.data(),
                                     to_device_pointer(memory)) != CUDA_SUCCESS ||
        type != CU_MEMORYTYPE_DEVICE) {
      return std::nullopt;
    }
    found.supports_ipc = supports_ipc != 0;
    return found;
  }

  StreamContext get_stream_context(void* cuda_stream,
                                   std::initializer_list<const void*> buffers) const override {
    const StreamContext stream{find_context(static_cast<CUstream>(cuda_stream), buffers), cuda_stream};
    const ScopedContext scoped_context(stream.context);
    CUstreamCaptureStatus capture_status = CU_STREAM_CAPTURE_STATUS_NONE;
    check_result(CUDA(cuStreamIsCapturing)(to_cuda_stream(stream), &capture_status),
                 "query the stream's capture status");
    if (capture_status != CU_STREAM_CAPTURE_STATUS_NONE)
      throw_error(RANKFOLD_UNSUPPORTED,
                  "a CUDA graph can't capture Rankfold's calls; make them outside the capture");
    return stream;
  }

  Uuid get_device_uuid(StreamContext stream) const override {
    const ScopedContext scoped_context(stream.context);
    CUuuid uuid{};
    check_result(CUDA(cuDeviceGetUuid)(&uuid, get_current_device()), "identify a device");
    return std::to_array(uuid.bytes);
  }

  void copy_async(StreamContext stream, void* destination, const void* source, size_t bytes) const override {
    const ScopedContext scoped_context(stream.context);
    if (bytes > 0)
      check_result(CUDA(cuMemcpyAsync)(to_device_pointer(destination), to_device_pointer(source), bytes,
                                       to_cuda_stream(stream)),
                   "copy memory");
  }

  void launch_kernel(StreamContext stream, const Resource& kernel_module, rankfold_type type,
                     const KernelArguments& arguments) const override {
    constexpr size_t kMaxBlocks = 1 << 16;
    const ScopedContext scoped_context(stream.context);
    CUfunction kernel = nullptr;
    check_result(CUDA(cuModuleGetFunction)(&kernel, reinterpret_cast<CUmodule>(kernel_module.get()),
                                           std::format("rankfold_{}", kTypes[type].name).c_str()),
                 "find a kernel");
    const size_t block_count = std::min(arguments.bytes / (kThreadsPerBlock * kVectorBytes) + 1, kMaxBlocks);
    void* parameter = const_cast<KernelArguments*>(&arguments);
    check_result(CUDA(cuLaunchKernel)(kernel, block_count, 1, 1, kThreadsPerBlock, 1, 1, 0,
                                      to_cuda_stream(stream), &parameter, nullptr),
                 "launch a kernel");
  }

  void synchronize(StreamContext stream) const override {
    const ScopedContext scoped_context(stream.context);
    check_result(CUDA(cuStreamSynchronize)(to_cuda_stream(stream)), "synchronize the stream");
  }

  Resource register_host_memory(StreamContext stream, std::span<std::byte> memory) const override {
    const ScopedContext scoped_context(stream.context);
    if (CUDA(cuMemHostRegister)(memory.data(), memory.size(), CU_MEMHOSTREGISTER_PORTABLE) != CUDA_SUCCESS)
      return nullptr;
    return make_resource(stream, memory.data(),
                         [](std::byte* registered) { CUDA(cuMemHostUnregister)(registered); });
  }

  Resource load_module(StreamContext stream) const override {
    const ScopedContext scoped_context(stream.context);
    CUmodule module = nullptr;
    if (CUDA(cuModuleLoadData)(&module, rankfold_gpu_kernels) != CUDA_SUCCESS) return nullptr;
    return make_resource(stream, module,
                         [](std::byte* loaded) { CUDA(cuModuleUnload)(reinterpret_cast<CUmodule>(loaded)); });
  }

  std::optional<IpcHandle> get_ipc_handle(StreamContext stream, const Allocation& allocation) const override {
    const ScopedContext scoped_context(stream.context);
    CUipcMemHandle handle{};
    if (CUDA(cuIpcGetMemHandle)(&handle, to_device_pointer(allocation.base)) != CUDA_SUCCESS)
      return std::nullopt;
    return std::bit_cast<IpcHandle>(handle);
  }

  Resource open_ipc_handle(StreamContext stream, const IpcHandle& handle) const override {
    const ScopedContext scoped_context(stream.context);
    CUdeviceptr base = 0;
    if (CUDA(cuIpcOpenMemHandle)(&base, std::bit_cast<CUipcMemHandle>(handle),
                                 CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS) != CUDA_SUCCESS) {
      return nullptr;
    }
    return make_resource(stream, to_pointer(base),
                         [](std::byte* mapping) { CUDA(cuIpcCloseMemHandle)(to_device_pointer(mapping)); });
  }

  bool enable_peer_access(StreamContext stream, void* peer_context) const override {
    const ScopedContext scoped_context(stream.context);
    const CUresult result = CUDA(cuCtxEnablePeerAccess)(static_cast<CUcontext>(peer_context), 0);
    return result == CUDA_SUCCESS || result == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
  }

 private:
  void* find_context(CUstream stream, std::initializer_list<const void*> buffers) const {
    CUcontext context = nullptr;
    if (stream != nullptr && stream != CU_STREAM_LEGACY && stream != CU_STREAM_PER_THREAD) {
      check_result(CUDA(cuStreamGetCtx)(stream, &context), "get the stream's context");
      return context;
    }
    for (const void* buffer : buffers) {
      if (const std::optional<Allocation> allocation = find_allocation(buffer))
        return get_allocation_context(*allocation);
    }
    CUDA(cuCtxGetCurrent)(&context);
    return context != nullptr ? context : retain_primary_context(0);
  }

  int device_count_ = 0;
};

}  // namespace

const Driver& Driver::get() {
  static const CudaDriver driver;
  return driver;
}

const Driver* Driver::find() {
  static const Driver* const found = []() -> const Driver* {
    try {
      return &get();
    } catch (const Error&) {
      return nullptr;
    }
  }();
  return found;
}

}  // namespace rankfold::cuda
