#include "transport/verbs/channels.h"

#include <cstring>

namespace rankfold::verbs {
namespace {

// A host with small shared-memory slots also runs shorter messages as rendezvous steps, and the peer's host
// may not. Both ends of a connection must agree, so only the size decides.
bool needs_handshake(size_t message_bytes) { return message_bytes > kMaxEagerBytes; }

}  // namespace

void SendChannel::send_rts(const transport::OutgoingMessage& message) {
  if (!needs_handshake(message.bytes)) return;
  rts_header_ = message.header;
  handshake_.start();
  flush();
}

// The CTS is awaited here rather than in negotiate(), so that the step polls its sources meanwhile.
bool SendChannel::reserve(transport::Reservation& reservation) {
  if (handshake_.is_pending()) cts_ = handshake_.poll(stream_, rts_header_);
  is_waiting_for_peer_ = handshake_.is_pending() || !stream_.can_send();
  if (is_waiting_for_peer_) return false;
  reservation.add_reader(stream_.slot_bytes(), stream_.get_next_send_slot());
  return true;
}

// A message without a handshake is always copied: waiting for its acknowledgement would cost more than the
// copy.
void SendChannel::send(const transport::OutgoingFragment& fragment, bool /*more_follows*/,
                       rankfold_traffic& traffic) {
  using SendMode = FragmentStream::SendMode;
  const SendMode mode =
      stream_.send(!cts_ && fragment.offset == 0 ? std::optional(fragment.header) : std::nullopt,
                   {fragment.data, fragment.bytes},
                   cts_ && cts_->has_buffer ? std::optional(fragment.offset) : std::nullopt,
                   fragment.is_buffer_stable && cts_);
  const bool is_copied = mode == SendMode::copied || (cts_ && cts_->copies);
  (mode == SendMode::inlined ? traffic.inline_bytes
   : is_copied               ? traffic.staged_bytes
                             : traffic.direct_bytes) += fragment.bytes;
  if (fragment.is_last) cts_.reset();
}

bool SendChannel::release_user_buffers() {
  is_waiting_for_peer_ = !stream_.has_released_user_buffers();
  return !is_waiting_for_peer_;
}

bool RecvChannel::send_cts(const transport::IncomingMessage& message) {
  if (needs_handshake(message.bytes))
    stream_.send_cts(message.signature, {message.buffer, message.buffer != nullptr ? message.bytes : 0});
  return false;
}

// With `needs_data`, it skips an RTS.
bool RecvChannel::load_fragment(uint64_t signature, bool needs_data) {
  while (!fragment_ && (fragment_ = stream_.peek_fragment()) && fragment_->header) {
    if (fragment_->header->signature != signature) throw SignatureMismatch{peer()};
    factor_ = fragment_->header->factor;
    if (needs_data) consume_from_fragment(0);
  }
  is_starved_ = !fragment_;
  return !is_starved_;
}

void RecvChannel::consume_from_fragment(size_t bytes) {
  fragment_->data += bytes;
  fragment_->bytes -= bytes;
  if (fragment_->bytes > 0) return;
  fragment_.reset();
  stream_.release_fragment();
}

std::optional<transport::IncomingFragment> RecvChannel::peek(const transport::ReceiveRequest& request) {
  if (!request.destination.empty()) return read_into(request.signature, request.destination);
  while (reassembled_.empty() || reassembled_.size() < request.granularity) {
    if (!load_fragment(request.signature, request.remaining_bytes > 0)) return std::nullopt;
    if (reassembled_.empty() && fragment_->bytes >= request.granularity)
      return transport::IncomingFragment{fragment_->data, request.get_usable_bytes(fragment_->bytes),
                                         factor_};
    const size_t bytes = std::min(fragment_->bytes, request.granularity - reassembled_.size());
    reassembled_.insert(reassembled_.end(), fragment_->data, fragment_->data + bytes);
    consume_from_fragment(bytes);
  }
  return transport::IncomingFragment{reassembled_.data(), request.get_usable_bytes(reassembled_.size()),
                                     factor_};
}

std::optional<transport::IncomingFragment> RecvChannel::read_into(uint64_t signature,
                                                                  std::span<std::byte> destination) {
  if (!load_fragment(signature, true)) return std::nullopt;
  const size_t bytes = std::min(fragment_->bytes, destination.size());
  if (fragment_->data != destination.data()) std::memcpy(destination.data(), fragment_->data, bytes);
  return transport::IncomingFragment{nullptr, bytes, factor_, true};
}

void RecvChannel::consume(size_t bytes, bool /*ends_message*/) {
  if (reassembled_.empty()) return consume_from_fragment(bytes);
  reassembled_.erase(reassembled_.begin(), reassembled_.begin() + static_cast<ptrdiff_t>(bytes));
}

}  // namespace rankfold::verbs
