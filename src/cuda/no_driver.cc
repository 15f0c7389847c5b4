// Replaces driver.cc in a build without nvcc.
#include "cuda/driver.h"
#include "util/error.h"

namespace rankfold::cuda {

const Driver* Driver::find() { return nullptr; }

const Driver& Driver::get() {
  throw_error(RANKFOLD_UNSUPPORTED,
              "this Rankfold was built without CUDA; build it again with nvcc on the PATH");
}

}  // namespace rankfold::cuda
