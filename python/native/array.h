#pragma once

#include <nanobind/ndarray.h>

#include <vector>

#include "common/elements.h"

namespace rankfold::python {

namespace nb = nanobind;

// A row-major view of a DLPack or buffer-protocol array. A non-contiguous array is copied.
class Array {
 public:
  enum class Access { read, write };
  // `name` is the Python parameter's name, for error messages.
  Array(nb::handle object, Access access, const char* name);

  void* data() { return packed_.empty() ? const_cast<void*>(view_.data()) : packed_.data(); }
  size_t count() const { return view_.size() * element_.component_count; }
  const ElementType& element() const { return element_; }
  rankfold_type type() const { return element_.type; }
  // Throws unless this array has the element type of `other`, and `numerator / denominator` times its length.
  void check_size_and_type(const Array& other, size_t numerator, size_t denominator) const;
  // Copies the results into the original array, if that is not contiguous.
  void write_back();

 private:
  bool is_contiguous() const;
  void for_each_element(size_t axis, std::byte* address, const auto& on_element);

  const char* name_;
  nb::ndarray<nb::ro, nb::device::cpu> view_;
  ElementType element_{};
  std::vector<std::byte> packed_;
};

}  // namespace rankfold::python
