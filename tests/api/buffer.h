// A buffer in malloc memory, the shared heap or GPU memory.
#pragma once

#include <cstdlib>
#include <cstring>
#include <vector>

#include "rankfold/rankfold.hpp"

enum class MemoryKind { malloc, heap, gpu };

class TestBuffer {
 public:
  // `device` is the CUDA device for MemoryKind::gpu.
  TestBuffer(size_t bytes, MemoryKind kind, int device = 0) : kind_(kind) {
    void* memory = nullptr;
    if (kind == MemoryKind::malloc) {
      memory = std::malloc(bytes);
      allocation_ = {memory, std::free};
    } else if (kind == MemoryKind::heap) {
      rankfold::check(rankfold_malloc(&memory, bytes));
      allocation_ = {memory, rankfold_free};
    } else {
      rankfold::check(rankfold_cuda_malloc(&memory, bytes, device));
      allocation_ = {memory, rankfold_cuda_free};
    }
    data = static_cast<std::byte*>(memory);
  }

  // Copies `values` to the start of the buffer.
  template <class T>
  void write(const std::vector<T>& values) const {
    const size_t bytes = values.size() * sizeof(T);
    if (kind_ == MemoryKind::gpu)
      return rankfold::check(rankfold_cuda_copy(data, values.data(), bytes, nullptr));
    std::memcpy(data, values.data(), bytes);
  }

  template <class T>
  bool starts_with(const std::vector<T>& expected) const {
    const size_t bytes = expected.size() * sizeof(T);
    if (kind_ != MemoryKind::gpu) return std::memcmp(expected.data(), data, bytes) == 0;
    const TestBuffer host_copy(bytes, MemoryKind::malloc);
    rankfold::check(rankfold_cuda_copy(host_copy.data, data, bytes, nullptr));
    return host_copy.starts_with(expected);
  }

  std::byte* data;

 private:
  MemoryKind kind_;
  std::shared_ptr<void> allocation_;
};
