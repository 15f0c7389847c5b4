// Calls on CUDA streams. The host does all the waiting, so no kernel spins and no stream is left blocked.
#pragma once

#include "stream/task.h"

namespace rankfold::cuda {

// Validates the GPU buffers of `request`, and returns a task that performs it after the work on
// `cuda_stream`. The task does not use `request` itself: it makes its own host calls, and numbers each when
// it starts.
std::unique_ptr<ProgressTask> make_call_task(const Request& request, void* cuda_stream);

}  // namespace rankfold::cuda
