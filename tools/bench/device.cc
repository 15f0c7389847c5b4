#include "bench/device.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdlib>
#include <cstring>
#include <format>

namespace rankfold::bench {
namespace {

class OwnedEvent {
 public:
  OwnedEvent() { check(rankfold_event_create(&event_)); }
  OwnedEvent(const OwnedEvent&) = delete;
  OwnedEvent& operator=(const OwnedEvent&) = delete;
  ~OwnedEvent() { rankfold_event_destroy(event_); }
  rankfold_event* get() const { return event_; }

 private:
  rankfold_event* event_ = nullptr;
};

}  // namespace

Device::Device(Options options)
    : options_(std::move(options)),
      is_gpu_(options_.memory == "gpu"),
      stream_(is_gpu_ ? OwnedStream::on_cuda(nullptr) : OwnedStream()) {
  if (is_gpu_) options_.index %= rankfold_cuda_device_count();  // Ranks may share a GPU.
}

std::string Device::name() const {
  if (is_gpu_) return "GPU memory";
  return options_.memory == "heap" ? "host memory (shared heap)" : "host memory (malloc)";
}

// The C API does not expose the PCI address, so this queries the CUDA driver, which the library has
// initialized.
std::string Device::pci_address() const {
  void* const get_bus_id =
      is_gpu_ ? dlsym(dlopen("libcuda.so.1", RTLD_LAZY), "cuDeviceGetPCIBusId") : nullptr;
  std::array<char, 32> id{};  // Such as 0000:3B:00.0
  if (get_bus_id == nullptr ||
      reinterpret_cast<int (*)(char*, int, int)>(get_bus_id)(id.data(), id.size(), options_.index) != 0)
    return "0000:00:00";
  std::string address(id.data(), std::strcspn(id.data(), "."));
  std::ranges::transform(address, address.begin(),
                         [](unsigned char character) { return std::tolower(character); });
  return address;
}

Device::Buffer Device::allocate(size_t bytes) const {
  bytes = std::max<size_t>(bytes, 1);
  if (is_gpu_) {
    void* memory = nullptr;
    check(rankfold_cuda_malloc(&memory, bytes, options_.index));
    return {static_cast<std::byte*>(memory), [](void* block) { rankfold_cuda_free(block); }};
  }
  if (options_.memory == "heap") {
    rankfold_config config = RANKFOLD_CONFIG_INIT;
    config.dialect = options_.dialect;
    void* memory = nullptr;
    check(rankfold_malloc_configured(&memory, bytes, &config));
    return {static_cast<std::byte*>(memory), [](void* block) { rankfold_free(block); }};
  }
  Buffer buffer{static_cast<std::byte*>(std::calloc(bytes, 1)), std::free};
  if (!buffer)
    throw Error(RANKFOLD_OUT_OF_MEMORY, std::format("cannot allocate {} bytes; lower --maxbytes", bytes));
  return buffer;
}

void Device::write(Bytes buffer, const std::function<void(Bytes)>& fill) const {
  if (!is_gpu_) return fill(buffer);
  std::vector<std::byte> staging(buffer.size());
  fill(staging);
  copy(buffer, staging);
}

void Device::read(Bytes buffer, const std::function<void(Bytes)>& consume) const {
  if (!is_gpu_) return consume(buffer);
  std::vector<std::byte> staging(buffer.size());
  copy(staging, buffer);
  consume(staging);
}

void Device::copy(Bytes destination, Bytes source) const {
  if (is_gpu_) return check(rankfold_cuda_copy(destination.data(), source.data(), source.size(), nullptr));
  std::memcpy(destination.data(), source.data(), source.size());
}

std::vector<double> Device::time_queued(const Comm& comm, size_t calls,
                                        const std::function<void()>& call) const {
  const std::vector<OwnedEvent> events(calls + 1);
  const OwnedEvent start_event;
  const OwnedStream start_stream;
  check(rankfold_stream_wait(stream(), start_event.get()));
  comm.barrier(stream());
  for (const OwnedEvent& event : events) {
    if (&event != events.data()) call();
    check(rankfold_event_record(event.get(), stream()));
  }
  check(rankfold_event_record(start_event.get(), start_stream.get()));
  synchronize();
  std::vector<double> times(calls);
  for (size_t index = 0; index < calls; ++index) {
    check(rankfold_event_elapsed(&times[index], events[index].get(), events[index + 1].get()));
    times[index] *= 1e6;
  }
  return times;
}

}  // namespace rankfold::bench
