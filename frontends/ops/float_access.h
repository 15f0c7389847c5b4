// Reads and writes tensors of any supported type as chunks of fp32.
#pragma once

#include <algorithm>

#include "rankfold/ops_kernel.hpp"
#include "simd.h"

namespace rankfold::ops {

inline constexpr size_t kElementsPerTile = 32768;  // The minimum work that justifies another thread.

inline Tiling make_tiling(size_t units, size_t elements_per_unit) {
  return {units, kElementsPerTile / std::max<size_t>(elements_per_unit, 1) + 1};
}

class FloatReader {
 public:
  // A broadcast tensor. Logical element i is stored element (i / repeats) % count.
  struct Source {
    rankfold_type type;
    size_t count;
    size_t repeats = 1;
  };
  FloatReader(const std::byte* data, Source source)
      : data_(data), source_(source), element_bytes_(rankfold_type_size(source.type)) {}

  // Returns `count` elements from logical position `index`. The pointer is valid until the next read.
  const float* read(size_t index, size_t count) {
    const size_t repeats = source_.count == 1 ? SIZE_MAX : source_.repeats;
    if (source_.type == RANKFOLD_FP32 && repeats == 1 && index % source_.count + count <= source_.count)
      return reinterpret_cast<const float*>(data_) + index % source_.count;
    buffer_.resize(count);
    for (size_t done = 0, length = 0; done < count; done += length) {
      const size_t source_index = (index + done) / repeats % source_.count;
      length = std::min(count - done,
                        repeats == 1 ? source_.count - source_index : repeats - (index + done) % repeats);
      get_simd_kernels().convert_to_fp32(data_ + source_index * element_bytes_, source_.type, &buffer_[done],
                                         repeats == 1 ? length : 1);
      if (repeats > 1) std::fill_n(&buffer_[done], length, float{buffer_[done]});
    }
    return buffer_.data();
  }

 private:
  const std::byte* data_;
  Source source_;
  size_t element_bytes_;
  std::vector<float> buffer_;
};

inline FloatReader::Source make_dense_source(const Spec& spec) { return {spec.type, spec.count()}; }

class FloatWriter {
 public:
  FloatWriter(std::byte* data, rankfold_type type) : data_(data), type_(type) {}

  // Calls fill(float*) to produce `count` elements, and stores them from position `index`.
  void write(size_t index, size_t count, auto fill) {
    if (type_ == RANKFOLD_FP32) return fill(reinterpret_cast<float*>(data_) + index);
    buffer_.resize(count);
    fill(buffer_.data());
    get_simd_kernels().convert_from_fp32(buffer_.data(), data_ + index * rankfold_type_size(type_), type_,
                                         count);
  }

 private:
  std::byte* data_;
  rankfold_type type_;
  std::vector<float> buffer_;
};

}  // namespace rankfold::ops
