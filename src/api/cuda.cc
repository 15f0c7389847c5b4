#include "rankfold/cuda.h"

#include "api/boundary.h"
#include "cuda/driver.h"

using namespace rankfold;
using cuda::Driver;

int rankfold_cuda_device_count() { return Driver::find() != nullptr ? Driver::get().device_count() : 0; }

int rankfold_cuda_current_device() {
  return Driver::find() != nullptr ? Driver::get().get_current_device() : 0;
}

rankfold_status rankfold_stream_create_cuda(rankfold_stream** stream, void* cuda_stream) {
  return translate_errors([&] {
    require_non_null(stream, "stream") = nullptr;
    Driver::get();
    *stream = new rankfold_stream{std::make_shared<Stream>(), cuda_stream};
  });
}

rankfold_status rankfold_cuda_malloc(void** memory, size_t bytes, int device) {
  return translate_errors([&] {
    require_non_null(memory, "memory") = nullptr;
    *memory = Driver::get().allocate(bytes, device);
  });
}

rankfold_status rankfold_cuda_free(void* memory) {
  return translate_errors([&] {
    if (memory != nullptr) Driver::get().free(memory);
  });
}

rankfold_status rankfold_cuda_copy(void* destination, const void* source, size_t bytes, void* cuda_stream) {
  return translate_errors([&] {
    const Driver& driver = Driver::get();
    const cuda::StreamContext stream = driver.get_stream_context(cuda_stream, {destination, source});
    driver.copy_async(stream, destination, source, bytes);
    driver.synchronize(stream);
  });
}
