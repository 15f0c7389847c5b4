#pragma once

#include <nanobind/nanobind.h>

#include "common/reentry.h"
#include "rankfold/rankfold.hpp"

namespace rankfold::python {

auto call_without_gil(const auto& body) {
  if (ReentrancyGuard::is_entered()) throw Error(RANKFOLD_INVALID_ARGUMENT, ReentrancyGuard::kErrorMessage);
  const ReentrancyGuard reentrancy_guard;
  const nanobind::gil_scoped_release released;
  return body();
}

}  // namespace rankfold::python
