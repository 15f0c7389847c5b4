// Activations, elementwise arithmetic and quantization.
#include <array>
#include <format>

#include "checks.h"
#include "float_access.h"
#include "settings.h"

namespace rankfold::ops {
namespace {

constexpr size_t kChunkElements = 2048;

Shape pad_shape(Shape shape, size_t dimensions) {
  shape.insert(shape.begin(), dimensions - shape.size(), 1);
  return shape;
}

Shape infer_broadcast_shape(const Inputs& in) {
  const size_t last = in.all().size() - 1;
  const size_t dimensions = std::max(in[0].shape.size(), in[last].shape.size());
  Shape result = pad_shape(in[0].shape, dimensions);
  const Shape other = pad_shape(in[last].shape, dimensions);
  for (size_t axis = 0; axis < dimensions; ++axis) {
    if (result[axis] == 1) result[axis] = other[axis];
    if (other[axis] != 1 && other[axis] != result[axis])
      in.refuse(last, "be broadcastable with " + to_string(in[0]));
  }
  return result;
}

FloatReader::Source make_broadcast_source(const Inputs& in, size_t index, const Shape& result) {
  FloatReader::Source source = make_dense_source(in[index]);
  const Shape input_shape = pad_shape(in[index].shape, result.size());
  size_t axis = result.size();
  for (; axis > 0 && input_shape[axis - 1] == 1; --axis) source.repeats *= result[axis - 1];
  while (axis > 0 && input_shape[axis - 1] == result[axis - 1]) --axis;
  if (std::any_of(input_shape.data(), input_shape.data() + axis, [](size_t length) { return length != 1; }))
    in.refuse(index, "be broadcast only over leading and trailing dimensions; expand it first");
  return source;
}

// `infer_type` validates the input types and returns the result type.
Operation make_pointwise(std::string name, std::vector<std::string> inputs, SimdKernels::Pointwise function,
                         const std::function<rankfold_type(const Inputs&)>& infer_type,
                         rankfold_type parameter = {}) {
  const size_t last = inputs.size() - 1;
  const auto infer = [=](const Inputs& in) {
    const Spec result{infer_type(in), infer_broadcast_shape(in)};
    for (const size_t index : {size_t{0}, last}) make_broadcast_source(in, index, result.shape);
    return std::vector{result};
  };
  const auto prepare = [=](const Inputs& in, const std::vector<Spec>& out) {
    const std::array sources{make_broadcast_source(in, 0, out[0].shape),
                             make_broadcast_source(in, last, out[0].shape)};
    const auto run = [=, type = out[0].type](const Launch& launch) {
      FloatReader first(launch.inputs[0], sources[0]);
      FloatReader second(launch.inputs[last], sources[1]);
      FloatWriter result(launch.outputs[0], type);
      for (size_t index = launch.begin; index < launch.end; index += kChunkElements) {
        const size_t count = std::min(kChunkElements, launch.end - index);
        const float* const a = first.read(index, count);
        result.write(index, count,
                     [&](float* to) { function(a, last > 0 ? second.read(index, count) : a, to, count); });
      }
    };
    return Prepared{{{"pointwise", {out[0].count(), kElementsPerTile}, run}}};
  };
  return Operation(
      {std::move(name), std::move(inputs), infer, prepare,
       std::format("{} {}", reinterpret_cast<uintptr_t>(function), static_cast<int>(parameter))});
}

// As in torch, a zero-dimensional tensor does not promote the type of one with dimensions.
rankfold_type promote_types(const Inputs& in) {
  const size_t last = in.all().size() - 1;
  require_float(in, 0);
  require_float(in, last);
  if (in[0].shape.empty() != in[last].shape.empty()) return in[in[0].shape.empty() ? last : 0].type;
  return in[0].type == in[last].type ? in[0].type : RANKFOLD_FP32;
}

}  // namespace

Operation gelu(Gelu kind) {
  return make_pointwise("gelu", {"x"},
                        kind == Gelu::tanh ? get_simd_kernels().gelu_tanh : get_simd_kernels().gelu,
                        promote_types);
}

Operation swiglu() {
  return make_pointwise("swiglu", {"gate", "up"}, get_simd_kernels().swiglu, promote_types);
}

Operation elementwise(Arithmetic kind) {
  constexpr std::array kNames{"add", "subtract", "multiply", "divide"};
  const std::array functions{get_simd_kernels().add, get_simd_kernels().subtract, get_simd_kernels().multiply,
                             get_simd_kernels().divide};
  const auto index = static_cast<size_t>(kind);
  return make_pointwise(kNames.at(index), {"a", "b"}, functions.at(index), promote_types);
}

Operation quantize() {
  return make_pointwise("quantize", {"x", "scale"},
                        Settings::load().quantize_symmetric ? get_simd_kernels().quantize_symmetric
                                                            : get_simd_kernels().quantize,
                        [](const Inputs& in) { return promote_types(in), RANKFOLD_INT8; });
}

Operation dequantize(rankfold_type result) {
  if (!is_float(result))
    throw_invalid_argument("dequantize: the result must be fp32 or bf16, not {}", rankfold_type_name(result));
  const auto infer_type = [=](const Inputs& in) {
    if (in[0].type != RANKFOLD_INT8 && in[0].type != RANKFOLD_INT32) in.refuse(0, "be int8 or int32");
    require_float(in, 1);
    return result;
  };
  return make_pointwise("dequantize", {"x", "scale"}, get_simd_kernels().multiply, infer_type, result);
}

}  // namespace rankfold::ops
