#include "native/array.h"

#include <bit>
#include <cstring>

namespace rankfold::python {
namespace {

// From the DLPack standard.
enum Code : uint8_t {
  kInt = 0,
  kUint = 1,
  kFloat = 2,
  kBfloat = 4,
  kComplex = 5,
  kBool = 6,
  kE4m3 = 10,
  kE5m2 = 12
};

ElementType get_element_type(nb::dlpack::dtype dtype) {
  using Kind = ElementType::Kind;
  const auto get_float_type = [](int bits) {
    return bits == 16 ? RANKFOLD_FP16 : bits == 32 ? RANKFOLD_FP32 : RANKFOLD_FP64;
  };
  const size_t bytes = dtype.bits / 8;
  if (dtype.code <= kUint && bytes <= 8)
    return {Kind::number,
            static_cast<rankfold_type>(RANKFOLD_INT8 + 2 * std::countr_zero(bytes) + dtype.code)};
  if (dtype.code == kFloat && bytes <= 8) return {Kind::number, get_float_type(dtype.bits)};
  if (dtype.code == kComplex && bytes <= 16) return {Kind::complex, get_float_type(dtype.bits / 2), 2};
  if (dtype.code == kBfloat) return {Kind::number, RANKFOLD_BF16};
  if (dtype.code == kE4m3) return {Kind::number, RANKFOLD_FP8_E4M3};
  if (dtype.code == kE5m2) return {Kind::number, RANKFOLD_FP8_E5M2};
  if (dtype.code == kBool) return {Kind::boolean, RANKFOLD_UINT8};
  return {Kind::other, RANKFOLD_OPAQUE8, bytes};
}

}  // namespace

void Array::for_each_element(size_t axis, std::byte* address, const auto& on_element) {
  if (axis == view_.ndim()) return on_element(address);
  const int64_t step = view_.stride(axis) * static_cast<int64_t>(view_.itemsize());
  for (size_t index = 0; index < view_.shape(axis); ++index, address += step)
    for_each_element(axis + 1, address, on_element);
}

Array::Array(nb::handle object, Access access, const char* name) : name_(name) {
  nb::ndarray<nb::device::cpu> writable;
  const bool is_array =
      access == Access::read ? nb::try_cast(object, view_, false) : nb::try_cast(object, writable, false);
  if (access == Access::write && is_array) view_ = decltype(view_)(writable);
  if (!is_array || !view_.is_valid() || view_.dtype().bits % 8 != 0 || view_.dtype().lanes != 1) {
    throw nb::type_error((std::string("`") + name + "` must be a " +
                          (access == Access::write ? "writable " : "") +
                          "array of numbers in host memory and native byte order, such as a NumPy array")
                             .c_str());
  }
  element_ = get_element_type(view_.dtype());
  if (is_contiguous()) return;
  packed_.resize(view_.nbytes());
  std::byte* next = packed_.data();
  for_each_element(0, static_cast<std::byte*>(const_cast<void*>(view_.data())),
                   [&](const std::byte* address) {
                     std::memcpy(std::exchange(next, next + view_.itemsize()), address, view_.itemsize());
                   });
}

bool Array::is_contiguous() const {
  int64_t expected = 1;
  for (size_t axis = view_.ndim(); axis-- > 0; expected *= static_cast<int64_t>(view_.shape(axis))) {
    if (view_.shape(axis) > 1 && view_.stride(axis) != expected) return view_.size() == 0;
  }
  return true;
}

void Array::write_back() {
  if (packed_.empty()) return;
  const std::byte* next = packed_.data();
  for_each_element(0, static_cast<std::byte*>(const_cast<void*>(view_.data())), [&](std::byte* address) {
    std::memcpy(address, std::exchange(next, next + view_.itemsize()), view_.itemsize());
  });
}

void Array::check_size_and_type(const Array& other, size_t numerator, size_t denominator) const {
  const auto throw_invalid_argument = [&](const std::string& message) {
    throw Error(RANKFOLD_INVALID_ARGUMENT, std::string("`") + name_ + "` " + message);
  };
  if (element_ != other.element_)
    throw_invalid_argument(std::string("needs the element type of `") + other.name_ + "`");
  if (other.view_.size() % denominator != 0) {
    throw_invalid_argument("cannot be an equal part of the input: " + std::to_string(other.view_.size()) +
                           " elements are not divisible by " + std::to_string(denominator) + " ranks");
  }
  if (const size_t expected_count = other.view_.size() / denominator * numerator;
      view_.size() != expected_count)
    throw_invalid_argument("has " + std::to_string(view_.size()) + " elements but needs " +
                           std::to_string(expected_count));
}

}  // namespace rankfold::python
