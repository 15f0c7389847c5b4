// Converts tensors to the C API's buffers, and copies results back.
#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <torch/csrc/distributed/c10d/Types.hpp>

#include "common/elements.h"

namespace rankfold::pytorch {

using python::ElementType;
using Tensors = std::vector<at::Tensor>;

ElementType get_element_type(at::ScalarType dtype);

// A list of tensors at arbitrary addresses, described as displacements from one base address.
struct Blocks {
  std::byte* base = nullptr;
  c10::SmallVector<size_t, 8> counts;
  c10::SmallVector<size_t, 8> displacements;
};

// Keeps a call's tensors alive until it completes. A tensor that is not contiguous, or is used as another
// dtype, is replaced by a staging copy.
class Staging {
 public:
  // Unless `accepts_gpu_memory`, CUDA tensors are staged in host memory.
  explicit Staging(bool accepts_gpu_memory = false) : accepts_gpu_memory_(accepts_gpu_memory) {}

  void* input(const at::Tensor& tensor, at::ScalarType dtype);
  void* output(const at::Tensor& tensor, at::ScalarType dtype, bool is_also_input = false);
  // Stage the outputs first, so that an input that overlaps one is detected and copied.
  Blocks input_blocks(const Tensors& tensors, at::ScalarType dtype);
  Blocks output_blocks(const Tensors& tensors, at::ScalarType dtype);

  // Copies the results from the staging tensors to the user's tensors. Any thread may call it.
  void copy_back() const;
  void cancel_copy_back() { pending_copies_.clear(); }

 private:
  bool is_directly_usable(const at::Tensor& tensor, at::ScalarType dtype) const;
  at::Tensor make_staging_tensor(const at::Tensor& tensor, at::ScalarType dtype, bool copy_values) const;

  bool accepts_gpu_memory_;
  c10::SmallVector<at::Tensor, 2> inputs_;
  c10::SmallVector<at::Tensor, 2> outputs_;
  std::vector<std::pair<at::Tensor, at::Tensor>> pending_copies_;
};

// The native operator and element type for a ReduceOp on a dtype. Needed only until the call has been
// submitted.
class Reduction {
 public:
  Reduction(const c10d::ReduceOp& op, at::ScalarType tensor_dtype, rankfold_comm* comm);
  Reduction(const Reduction&) = delete;
  Reduction& operator=(const Reduction&) = delete;
  ~Reduction() = default;

  at::ScalarType dtype;  // The dtype in which tensors are staged.
  ElementType element;
  rankfold_op op;

 private:
  struct Factor {
    rankfold_comm* comm = nullptr;
    rankfold_op op = 0;
    ~Factor() {
      if (comm != nullptr) rankfold_op_destroy(op, comm);
    }
  } factor_;
};

}  // namespace rankfold::pytorch
