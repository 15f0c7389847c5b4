// Creates and closes a communicator's connections to other hosts.
#pragma once

#include "bootstrap/bootstrap.h"
#include "fault/failure_detector.h"

namespace rankfold {

struct NetworkTransport {
  const char* name;
  bool poll_is_syscall;  // Polling for a message takes a system call.
  // `window_size` is the number of fragments that a connection may have in flight.
  std::unique_ptr<transport::ConnectionTable> (*make_connection_table)(const BootstrapState&, const Settings&,
                                                                       uint32_t window_size,
                                                                       size_t max_buffer_bytes);
};

// The transport that the bootstrap selected for ranks on other hosts.
const NetworkTransport& get_network_transport(const BootstrapState& bootstrap);

// Closes `connections`, and waits up to 3 s for live peers to receive the data sent. A call completes when
// the transport has accepted its data, but only this rank can retransmit it.
void flush_connections(transport::ConnectionTable& connections, FailureDetector& detector);

}  // namespace rankfold
