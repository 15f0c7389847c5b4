#pragma once

#include "bootstrap/rank_info.h"
#include "net/unix_socket.h"

namespace rankfold {

struct LocalElection {
  UniqueFd listener;           // Set on the rank that is the server.
  net::UnixSocket connection;  // Set on the others: authenticated, to the server.
  RankInfo server;
};

// Elects a server among the ranks on this host that share `secret`: the first to bind an abstract Unix socket
// named `prefix` plus the secret's public id. The server must send its RankInfo to each authenticated client.
LocalElection elect_local_server(std::string_view prefix, const Secret& secret, const RankInfo& self,
                                 Clock::time_point deadline);

}  // namespace rankfold
