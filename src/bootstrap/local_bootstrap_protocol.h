// The messages of the local bootstrap. They follow the handshake and the server's RankInfo, in this order.
#pragma once

#include "bootstrap/join_tracker.h"
#include "bootstrap/local_bootstrap.h"
#include "net/unix_socket.h"

namespace rankfold::local_bootstrap {

// Carries the client's heap descriptor, unless the server is in the same process.
struct JoinRequest {
  RankInfo rank_info;
  int size = 0;
  double timeout_seconds = 0;
  PackedSettings shared_settings;
};

// On success it carries the descriptor of the shared file.
struct JoinResponse {
  rankfold_status status = RANKFOLD_OK;
  FixedString<1024> error_message{};
};

// Repeated until all ranks are listed. Carries the heap descriptors of those outside the client's process.
struct PeerBatch {
  std::array<RankInfo, net::UnixSocket::kMaxFdsPerMessage> rank_infos;
};

// `request` is the server's own.
LocalPeers run_server(UniqueFd listener, const Secret& secret, const JoinRequest& request,
                      std::span<const RankInfo> expected_ranks, const std::function<UniqueFd()>& create_file);

// Returns the heap of `rank_info`. Unless that is this process's, consumes the first of `fds`.
std::shared_ptr<HeapView> open_heap(const RankInfo& rank_info, std::span<UniqueFd>& fds);

}  // namespace rankfold::local_bootstrap
