#pragma once

#include "comm/communicator.h"

namespace rankfold {

// Measures the latency and bandwidth between hosts, and gives every rank's planner the same NetworkModel.
// All ranks call it before any other operation. It takes about 30 round trips and 10 to 150 ms.
void measure_network(Communicator& communicator);

}  // namespace rankfold
