// Mutual challenge-response authentication, which starts every TCP and Unix connection between ranks.
//
//   both:   Hello{magic, nonce}
//   client: MAC("caller", server nonce, client nonce)
//   server: MAC("listener", server nonce, client nonce), or zeros if the client's MAC is wrong
//
// These bytes are the same in all versions, so that ranks of different versions can authenticate over TCP and
// then report the version mismatch.
#pragma once

#include "net/framed_socket.h"
#include "util/secret.h"

namespace rankfold::net {

// One side of a handshake on a non-blocking stream or SOCK_SEQPACKET socket.
class Handshake {
 public:
  enum class Role {
    client,
    server,
    denying_server,  // Tells the client that its address is not on the whitelist, and accepts no MAC.
  };
  enum class Status { in_progress, authenticated, denied, wrong_protocol, wrong_secret };

  Handshake(Role role, const Secret& secret, UniqueFd socket);

  // Sends and receives as much as possible without blocking. Throws FramedSocket::ConnectionError.
  Status advance();

  FramedSocket& socket() { return socket_; }
  const Secret::Bytes& nonce() const { return nonce_; }
  bool has_sent_hello() const { return has_sent_hello_; }
  bool has_received_hello() const { return peer_nonce_.has_value(); }

 private:
  Role role_;
  Secret secret_;
  FramedSocket socket_;
  Secret::Bytes nonce_ = Secret::generate_random_bytes();
  std::optional<Secret::Bytes> peer_nonce_;
  bool has_sent_hello_ = false;
};

}  // namespace rankfold::net
