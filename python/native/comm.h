#pragma once

#include <nanobind/nanobind.h>

namespace rankfold::python {

// Defines the class Comm.
void bind_comm(nanobind::module_& module);

}  // namespace rankfold::python
