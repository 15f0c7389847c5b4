#include "torch_backend/errors.h"

#include <torch/csrc/Exceptions.h>

namespace rankfold::pytorch {
namespace {

// Becomes KeyboardInterrupt if a SIGINT is pending, which happens when the main thread was blocked on a
// future.
struct AbortedError : torch::PyTorchError {
  using PyTorchError::PyTorchError;
  PyObject* python_type() override {
    if (PyOS_InterruptOccurred() != 0) return PyExc_KeyboardInterrupt;
    return pybind11::module_::import("torch.distributed").attr("DistBackendError").ptr();
  }
};

}  // namespace

std::exception_ptr to_exception(rankfold_status status, const std::string& message) {
  if (status == RANKFOLD_ABORTED) return std::make_exception_ptr(AbortedError(message));
  return std::make_exception_ptr(c10::DistBackendError(message));
}

void raise_if_interrupted() {
  if (gettid() != getpid() || Py_IsInitialized() == 0) return;
  const pybind11::gil_scoped_acquire gil;
  pybind11::module_::import("rankfold._native").attr("raise_if_interrupted")();
}

void raise_error(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const AbortedError&) {
    raise_if_interrupted();
    throw;
  }
}

python::ReentrancyGuard enter_call() {
  TORCH_CHECK(!python::ReentrancyGuard::is_entered(), python::ReentrancyGuard::kErrorMessage);
  return {};
}

}  // namespace rankfold::pytorch
