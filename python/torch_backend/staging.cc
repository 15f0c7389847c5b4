#include "torch_backend/staging.h"

#include <ATen/ATen.h>
#include <ATen/MemoryOverlap.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include "torch_backend/errors.h"

namespace rankfold::pytorch {
namespace {

// Hides the staging copies from autograd and Python dispatch modes, so that they behave the same on every
// thread.
struct DispatchGuard {
  c10::InferenceMode may_write_any_tensor;
  c10::impl::ExcludeDispatchKeyGuard no_modes{c10::python_ks |
                                              c10::autograd_dispatch_keyset_with_ADInplaceOrView};
};

// The backend is built without CUDA's headers, so it can synchronize torch's stream but cannot get its
// handle.
void synchronize_gpu_stream(const at::Tensor& tensor) {
  if (tensor.is_cuda()) c10::impl::getDeviceGuardImpl(at::kCUDA)->getStream(tensor.device()).synchronize();
}

std::byte* get_data_pointer(const at::Tensor& tensor) {
  return static_cast<std::byte*>(const_cast<void*>(tensor.const_data_ptr()));
}

Blocks make_blocks(c10::ArrayRef<at::Tensor> tensors, const ElementType& element) {
  Blocks blocks;
  for (const at::Tensor& tensor : tensors) {
    if (tensor.numel() > 0 && (blocks.base == nullptr || get_data_pointer(tensor) < blocks.base))
      blocks.base = get_data_pointer(tensor);
  }
  for (const at::Tensor& tensor : tensors) {
    blocks.counts.push_back(tensor.numel() * element.component_count);
    blocks.displacements.push_back(
        tensor.numel() > 0 ? (get_data_pointer(tensor) - blocks.base) / rankfold_type_size(element.type) : 0);
  }
  return blocks;
}

rankfold_op to_native_op(c10d::ReduceOp::RedOpType op) {
  constexpr std::array<rankfold_op, 8> kByTorchOp{RANKFOLD_SUM,    RANKFOLD_AVG,    RANKFOLD_PROD,
                                                  RANKFOLD_MIN,    RANKFOLD_MAX,    RANKFOLD_BIT_AND,
                                                  RANKFOLD_BIT_OR, RANKFOLD_BIT_XOR};
  TORCH_CHECK_VALUE(op < kByTorchOp.size(), "ReduceOp ", static_cast<int>(op), " is not an operator");
  return kByTorchOp[op];
}

}  // namespace

ElementType get_element_type(at::ScalarType dtype) {
  using Kind = ElementType::Kind;
  constexpr std::array<std::pair<at::ScalarType, rankfold_type>, 14> kNumbers{{
      {at::kFloat, RANKFOLD_FP32},
      {at::kBFloat16, RANKFOLD_BF16},
      {at::kHalf, RANKFOLD_FP16},
      {at::kDouble, RANKFOLD_FP64},
      {at::kLong, RANKFOLD_INT64},
      {at::kInt, RANKFOLD_INT32},
      {at::kShort, RANKFOLD_INT16},
      {at::kChar, RANKFOLD_INT8},
      {at::kByte, RANKFOLD_UINT8},
      {at::kUInt16, RANKFOLD_UINT16},
      {at::kUInt32, RANKFOLD_UINT32},
      {at::kUInt64, RANKFOLD_UINT64},
      {at::kFloat8_e4m3fn, RANKFOLD_FP8_E4M3},
      {at::kFloat8_e5m2, RANKFOLD_FP8_E5M2},
  }};
  for (const auto& [torch_dtype, type] : kNumbers) {
    if (torch_dtype == dtype) return {Kind::number, type};
  }
  if (dtype == at::kBool) return {Kind::boolean, RANKFOLD_UINT8};
  if (at::isComplexType(dtype)) return {Kind::complex, get_element_type(c10::toRealValueType(dtype)).type, 2};
  return {Kind::other, RANKFOLD_OPAQUE8, c10::elementSize(dtype)};
}

bool Staging::is_directly_usable(const at::Tensor& tensor, at::ScalarType dtype) const {
  TORCH_CHECK_VALUE(tensor.is_cpu() || tensor.is_cuda(), "Rankfold takes CPU and CUDA tensors, not one on ",
                    tensor.device(), "; name a backend for each device, as in \"cpu:rankfold,xpu:xccl\"");
  TORCH_CHECK_VALUE(tensor.layout() == at::kStrided && !tensor.is_quantized() && !tensor.is_nested(),
                    "this call takes only dense tensors; all_reduce also takes sparse COO ones");
  synchronize_gpu_stream(tensor);
  return (accepts_gpu_memory_ || tensor.is_cpu()) && tensor.scalar_type() == dtype &&
         tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg() && !tensor._is_zerotensor() &&
         reinterpret_cast<uintptr_t>(tensor.const_data_ptr()) % tensor.itemsize() == 0;
}

at::Tensor Staging::make_staging_tensor(const at::Tensor& tensor, at::ScalarType dtype,
                                        bool copy_values) const {
  const DispatchGuard dispatch_guard;
  at::Tensor packed =
      at::empty(tensor.sizes(), at::dtype(dtype).device(accepts_gpu_memory_ ? tensor.device() : at::kCPU));
  if (copy_values) packed.copy_(tensor);
  synchronize_gpu_stream(packed);
  return packed;
}

void* Staging::input(const at::Tensor& tensor, at::ScalarType dtype) {
  return get_data_pointer(inputs_.emplace_back(
      is_directly_usable(tensor, dtype) ? tensor : make_staging_tensor(tensor, dtype, true)));
}

void* Staging::output(const at::Tensor& tensor, at::ScalarType dtype, bool is_also_input) {
  if (is_directly_usable(tensor, dtype)) return outputs_.emplace_back(tensor).mutable_data_ptr();
  TORCH_CHECK_VALUE(at::has_internal_overlap(tensor) != at::MemOverlap::Yes,
                    "the output cannot be an expanded tensor, whose elements share memory; clone it first");
  pending_copies_.emplace_back(tensor,
                               outputs_.emplace_back(make_staging_tensor(tensor, dtype, is_also_input)));
  return outputs_.back().mutable_data_ptr();
}

Blocks Staging::input_blocks(const Tensors& tensors, at::ScalarType dtype) {
  for (const at::Tensor& tensor : tensors) {
    const std::byte* const begin = static_cast<std::byte*>(input(tensor, dtype));
    const auto overlaps = [&, end = begin + inputs_.back().nbytes()](const at::Tensor& written) {
      return std::max<const std::byte*>(begin, get_data_pointer(written)) <
             std::min<const std::byte*>(end, get_data_pointer(written) + written.nbytes());
    };
    if (std::ranges::any_of(outputs_, overlaps)) inputs_.back() = make_staging_tensor(tensor, dtype, true);
  }
  return make_blocks({inputs_.end() - tensors.size(), inputs_.end()}, get_element_type(dtype));
}

Blocks Staging::output_blocks(const Tensors& tensors, at::ScalarType dtype) {
  for (const at::Tensor& tensor : tensors) output(tensor, dtype);
  return make_blocks({outputs_.end() - tensors.size(), outputs_.end()}, get_element_type(dtype));
}

void Staging::copy_back() const {
  for (const auto& [tensor, staging_tensor] : pending_copies_) {
    const DispatchGuard dispatch_guard;
    synchronize_gpu_stream(tensor.copy_(staging_tensor));
  }
}

Reduction::Reduction(const c10d::ReduceOp& torch_op, at::ScalarType tensor_dtype, rankfold_comm* comm)
    : dtype(at::isFloat8Type(tensor_dtype) && get_element_type(tensor_dtype).kind == ElementType::Kind::other
                ? at::kFloat
                : tensor_dtype),
      element(get_element_type(dtype)) {
  if (torch_op.op_ == c10d::ReduceOp::PREMUL_SUM) {
    const auto* factor = static_cast<const c10d::NCCLPreMulSumSupplement*>(torch_op.supplement_.get());
    TORCH_CHECK_VALUE(factor != nullptr, "PREMUL_SUM needs a factor");
    const bool is_tensor = factor->tensor_factor.defined();
    check(rankfold_op_create_premul_sum(
        &factor_.op, is_tensor ? factor->tensor_factor.item<double>() : factor->double_factor, comm));
    factor_.comm = comm;
  }
  op = python::get_native_op(element, factor_.comm != nullptr ? factor_.op : to_native_op(torch_op.op_));
}

}  // namespace rankfold::pytorch
