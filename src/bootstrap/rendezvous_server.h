#pragma once

#include "net/acceptor.h"

namespace rankfold {

// Serves a job's bootstrap rounds from a detached thread, which exits after the last.
void start_rendezvous_server(const Secret& secret, net::Listeners listeners);
// Waits up to 2 s for this process's server for `secret`, if it has one, to exit. After a failed bootstrap
// that lets late ranks get the error before the process exits.
void wait_for_rendezvous_server(const Secret& secret);

}  // namespace rankfold
