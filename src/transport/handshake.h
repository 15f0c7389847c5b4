// The sender's side of the RTS/CTS (request to send, clear to send) handshake of shared memory and verbs.
#pragma once

#include "transport/channel.h"

namespace rankfold::transport {

// The receiver posts one per rendezvous message, as soon as its step starts. It does not wait for the RTS.
struct ClearToSend {
  uint64_t signature;
  uint64_t address;  // Of the destination: a heap offset in shared memory, a virtual address for verbs.
  bool has_buffer;   // If false, the data goes through staging slots.
  bool copies;       // The destination can't be registered, so the receiver copies from the slots into it.
};

// `endpoint` provides peer(), try_send_rts(header) and receive_cts().
class Handshake {
 public:
  void start() { state_ = State::sending_rts; }
  bool is_pending() const { return state_ != State::idle; }
  bool is_sending_rts() const { return state_ == State::sending_rts; }

  // True if this call sent the RTS.
  bool flush(auto& endpoint, const MessageHeader& header) {
    if (!is_sending_rts() || !endpoint.try_send_rts(header)) return false;
    state_ = State::waiting_for_cts;
    return true;
  }
  // Returns the CTS once, which ends the handshake.
  std::optional<ClearToSend> poll(auto& endpoint, const MessageHeader& header) {
    flush(endpoint, header);
    const std::optional<ClearToSend> cts =
        state_ == State::waiting_for_cts ? endpoint.receive_cts() : std::nullopt;
    if (!cts) return std::nullopt;
    if (cts->signature != header.signature) throw SignatureMismatch{endpoint.peer()};
    state_ = State::idle;
    return cts;
  }

 private:
  enum class State : uint8_t { idle, sending_rts, waiting_for_cts };
  State state_ = State::idle;
};

}  // namespace rankfold::transport
