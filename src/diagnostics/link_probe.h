// Probes one TCP connection. The client sends length-prefixed messages, and the server acknowledges each with
// one byte.
#pragma once

#include "net/rpc_client.h"
#include "rankfold/diagnosis.h"

namespace rankfold {

// Returns a "rankfold-probe" document. `request` must make the server call serve_probe().
Json probe_link(const net::RpcClient::Target& target, const Json& request, rankfold_probe probe);

// The server side. Returns when the client disconnects or times out, or `socket` is shut down.
void serve_probe(const UniqueFd& socket);

}  // namespace rankfold
