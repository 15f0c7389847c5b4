// The threads that complete futures. A future's callbacks may take the GIL, or start a collective and wait
// for it, so they must not run on a thread that is making progress on a stream.
//
// A rankfold_stream cannot replace this pool: a stream runs a callback on the submitting thread if it is
// idle, and runs its callbacks serially, so one that blocks would stall the rest.
#pragma once

#include <chrono>
#include <functional>

namespace rankfold::pytorch {

void run_on_callback_thread(std::function<void()> job);
// Waits up to `timeout` for the queued jobs. Jobs that have not started by then never run. Call it before the
// interpreter is finalized.
void shut_down_callback_threads(std::chrono::seconds timeout);

}  // namespace rankfold::pytorch
