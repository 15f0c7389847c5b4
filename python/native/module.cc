#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "common/config.h"
#include "native/comm.h"
#include "native/interrupts.h"

namespace nb = nanobind;
using namespace nb::literals;
using namespace rankfold::python;

namespace {

void translate_exception(const std::exception_ptr& exception, void* error_class) {
  try {
    std::rethrow_exception(exception);
  } catch (const rankfold::Error& error) {
    try {
      if (error.status() == RANKFOLD_ABORTED) raise_if_interrupted();
      const nb::object python_exception = nb::handle(static_cast<PyObject*>(error_class))(error.what());
      python_exception.attr("status") = rankfold_status_name(error.status());
      PyErr_SetObject(static_cast<PyObject*>(error_class), python_exception.ptr());
    } catch (nb::python_error& interruption) {
      interruption.restore();
    }
  }
}

nb::ndarray<nb::memview, uint8_t, nb::ndim<1>> allocate_heap_buffer(size_t bytes) {
  void* memory = nullptr;
  rankfold::check(rankfold_malloc(&memory, bytes));
  return {memory, {bytes}, nb::capsule(memory, [](void* block) noexcept { rankfold_free(block); })};
}

bool is_setting_overridden(const std::string& name, bool is_hccl) {
  return rankfold::setting(name, Config({}, is_hccl).get()).source != std::string_view("default");
}

}  // namespace

NB_MODULE(_native, module) {
  nb::set_leak_warnings(false);  // A daemon thread may hold a communicator until exit.
  PyObject* const error_class = PyErr_NewException("rankfold.Error", PyExc_RuntimeError, nullptr);
  module.attr("Error") = nb::handle(error_class);
  nb::register_exception_translator(translate_exception, error_class);
  enable_interrupts();
  nb::module_::import_("atexit").attr("register")(nb::cpp_function(disable_interrupts));

  module.attr("version") = rankfold_version();
  bind_comm(module);
  module.def(
      "unique_id",
      [](const std::vector<std::string>& settings, bool is_hccl) {
        const rankfold_unique_id id = rankfold::unique_id(Config(settings, is_hccl).get());
        return nb::bytes(id.bytes, sizeof id);
      },
      "settings"_a = std::vector<std::string>(), "is_hccl"_a = false);
  module.def("allocate_heap_buffer", allocate_heap_buffer);
  module.def("is_setting_overridden", is_setting_overridden);
  module.def("raise_if_interrupted", raise_if_interrupted);
  module.def("install_sigint_monitor", install_sigint_monitor);
}
