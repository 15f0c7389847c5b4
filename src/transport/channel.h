// The interface between the executor and every transport: ordered messages, each a sequence of fragments.
// Both ends know a message's size. No method blocks.
#pragma once

#include <algorithm>
#include <optional>
#include <set>
#include <span>

#include "kernels/kernels.h"

namespace rankfold {

// Up to this size a message may use the eager protocol: one fragment, always copied, with no handshake.
inline constexpr size_t kMaxEagerBytes = 8 * kKiB;

// Thrown when a message from rank `sender` belongs to a different call than the current one.
struct SignatureMismatch {
  int sender;
};

namespace transport {

// The maximum that one thread copies at a time. Between fragments, a rank serves other peers and checks for
// errors.
inline constexpr size_t kMaxFragmentBytes = 2 * kMiB;

struct MessageHeader {
  uint64_t signature;  // Identifies the call and the message's size; both ends compute it.
  uint64_t factor;     // See Operands::factors.
};

// In both kinds of message, `bytes` is in the call's data type, even if the data travels as fp32.
struct OutgoingMessage {
  MessageHeader header;
  size_t bytes;
  const std::byte* buffer;  // Holds the whole message, unchanged until poll_completion() succeeds; or null.
};

struct IncomingMessage {
  uint64_t signature;
  size_t bytes;
  std::byte* buffer;  // The message's final destination, which the sender may write directly; or null.
  bool is_forwarded;  // The step also sends the message on.
};

// What the channels of one step require of its next fragment. Each SendChannel::reserve() adds to it.
struct Reservation {
  size_t max_bytes = SIZE_MAX;
  size_t peer_target_count = 0;      // Buffers of peer processes that the kernel will write.
  bool is_staged = false;            // The kernel will write a shared-memory slot.
  bool reads_result = false;         // A send() will read OutgoingFragment::data.
  std::byte* send_buffer = nullptr;  // If set, a result that is computed here needs no copy in send().

  void add_reader(size_t max_fragment_bytes, std::byte* buffer) {
    max_bytes = std::min(max_bytes, max_fragment_bytes);
    if (!reads_result) send_buffer = buffer;
    reads_result = true;
  }
};

struct OutgoingFragment {
  MessageHeader header;
  const std::byte* data;  // Null if the kernel writes the result only to targets from add_targets().
  size_t bytes;
  size_t offset = 0;              // Within the message.
  bool is_last = true;            // Of the message.
  bool is_buffer_stable = false;  // `data` stays unchanged until release_user_buffers() returns true.
  bool is_cached = false;         // `data` will be in this core's cache, so copy_lines() can read it.
  bool exceeds_cache = false;     // The call is larger than the last-level cache.
};

struct ReceiveRequest {
  // How many of `available_bytes` a network channel may return.
  size_t get_usable_bytes(size_t available_bytes) const {
    return available_bytes >= remaining_bytes ? remaining_bytes : available_bytes / granularity * granularity;
  }

  uint64_t signature;
  size_t remaining_bytes;  // Of the message.
  size_t granularity;      // A network channel returns only whole units of this size.
  // Not empty if the step only stores the data, which the channel may then read directly into this range.
  std::span<std::byte> destination{};
};

struct IncomingFragment {
  const std::byte* data;
  size_t bytes;
  uint64_t factor;
  bool is_delivered = false;    // It is in ReceiveRequest::destination already, so `data` is unused.
  bool is_peer_memory = false;  // It is read from a buffer of the sender's process.
};

// A rendezvous message takes these calls, in order:
//   send_rts(); negotiate() until true;
//   per fragment: reserve() until true, add_targets(), the executor's kernel, send();
//   poll_completion() until it has a value.
// An eager message to another host takes only reserve() and send().
class SendChannel {
 public:
  virtual ~SendChannel() = default;

  virtual void send_rts(const OutgoingMessage& /*message*/) {}
  // False while the protocol for the message is still open.
  virtual bool negotiate(rankfold_traffic& /*traffic*/) { return true; }
  // False if the channel can't accept a fragment now.
  virtual bool reserve(Reservation& reservation) = 0;
  // Adds the memory that the kernel should fill for this channel, in the same pass as its other targets.
  virtual void add_targets(const OutgoingFragment& /*fragment*/, Operands& /*operands*/) {}
  // With `more_follows`, the channel may buffer the fragment until the next send() or flush().
  virtual void send(const OutgoingFragment& fragment, bool more_follows, rankfold_traffic& traffic) = 0;
  // Empty while a receiver still reads OutgoingMessage::buffer. Then the number of bytes at the end of the
  // message that must be sent again as fragments, which is normally 0.
  virtual std::optional<size_t> poll_completion(rankfold_traffic& /*traffic*/) { return 0; }

  // For a channel that buffers data, or reads it after send() returns. flush() is true if it sent anything.
  virtual bool flush() { return false; }
  virtual bool is_flushed() const { return true; }
  // False while the channel still reads a stable buffer.
  virtual bool release_user_buffers() { return true; }

  // Adds the receivers that this channel is waiting for.
  virtual void add_awaited_ranks(std::set<int>& ranks) const = 0;
};

class RecvChannel {
 public:
  virtual ~RecvChannel() = default;
  virtual int peer() const = 0;

  // Starts a rendezvous message. True if the sender's process, not a NIC, may now write message.buffer.
  virtual bool send_cts(const IncomingMessage& /*message*/) { return false; }
  // Whether the next message has begun to arrive.
  virtual bool has_message() = 0;
  // The next unconsumed bytes of the message, or empty if too few have arrived. Throws SignatureMismatch.
  virtual std::optional<IncomingFragment> peek(const ReceiveRequest& request) = 0;
  virtual void consume(size_t bytes, bool ends_message) = 0;
  // Whether the message with `signature` is waiting for data from the peer. May throw SignatureMismatch.
  virtual bool is_starved(uint64_t signature) const = 0;
};

}  // namespace transport
}  // namespace rankfold
