#include "transport/shm/multicast_channel.h"

#include <algorithm>
#include <bit>

namespace rankfold::shm {
namespace {

size_t get_one_way_fragment_bytes(size_t bytes, size_t slot_bytes, const CopyProfile& profile) {
  const size_t fragment_bytes =
      bytes > profile.fragments_per_message * slot_bytes
          ? profile.long_message_fragment_bytes
          : std::max(std::bit_ceil(bytes / profile.fragments_per_message), profile.min_fragment_bytes);
  return std::min(fragment_bytes, slot_bytes);
}

}  // namespace

void MulticastChannel::configure_eager(size_t bytes) {
  for (Receiver& receiver : receivers_) receiver.protocol = Protocol::staged;
  message_.bytes = bytes;
  has_unsent_data_ = true;
}

void MulticastChannel::configure_rendezvous(const MessageShape& shape) {
  const size_t max_exchange_bytes =
      shape.is_whole_vector ? profile_->max_staged_vector_bytes : profile_->max_staged_chunk_bytes;
  prefers_zero_copy_ = !shape.is_exchange || shape.bytes > std::min(max_exchange_bytes, shape.slot_bytes);
  allows_cma_ = shape.allows_cma && receivers_.size() == 1 &&
                shape.bytes > (shape.is_oversubscribed ? 1 : 2) * shape.slot_bytes * kSlotCount;
  has_cached_slots_ = shape.is_exchange && shape.bytes <= profile_->max_cached_exchange_bytes;
  max_staged_bytes_ =
      (shape.is_exchange ? shape.slot_bytes
                         : get_one_way_fragment_bytes(shape.bytes, shape.slot_bytes, *profile_))
      << shape.width_shift;
}

void MulticastChannel::send_rts(const transport::OutgoingMessage& message) {
  message_ = message;
  has_unsent_data_ = true;
  for (Receiver& receiver : receivers_) {
    receiver.protocol = Protocol::undecided;
    receiver.handshake.start();
  }
}

bool MulticastChannel::negotiate(rankfold_traffic& traffic) {
  bool is_decided = true;
  for (Receiver& receiver : receivers_) {
    if (receiver.protocol == Protocol::undecided) is_decided &= select_protocol(receiver, traffic);
  }
  return is_decided;
}

// False if the ring is full or the CTS has not arrived.
bool MulticastChannel::select_protocol(Receiver& receiver, rankfold_traffic& traffic) {
  RingWriter& ring = *receiver.ring;
  if (!ring.can_send()) return false;
  const bool has_buffer = message_.buffer != nullptr;
  const std::optional<uint64_t> heap_offset =
      has_buffer && prefers_zero_copy_ ? heap_->find_offset(message_.buffer, message_.bytes) : std::nullopt;
  if (receiver.sends_cts && has_buffer && !heap_offset &&
      message_.bytes < profile_->min_private_write_bytes) {
    ring.skip_cts();
  } else if (receiver.sends_cts) {
    const std::optional<transport::ClearToSend> cts = receiver.handshake.poll(ring, message_.header);
    if (!cts) return false;
    if (cts->has_buffer) {
      receiver.buffer = ring.peer_heap().get_address(cts->address);
      receiver.protocol = Protocol::zero_copy_write;
    }
  }
  if (receiver.protocol == Protocol::undecided) {
    // CMA is not tried again on a ring where it has failed.
    const bool uses_cma = allows_cma_ && ring.get_cma_unread_bytes() == 0;
    receiver.protocol = heap_offset ? Protocol::zero_copy_read
                        : uses_cma  ? Protocol::cma_read
                                    : Protocol::staged;
  }
  if (receiver.reads_send_buffer()) {
    ring.next_header().buffer =
        heap_offset ? RemoteBuffer::make_for_heap(*heap_offset) : ring.make_cma_buffer(message_.buffer);
    ring.publish(DataPath::sender_buffer, message_.header);
  }
  if (receiver.protocol != Protocol::staged) traffic.direct_bytes += message_.bytes;
  return true;
}

bool MulticastChannel::reserve(transport::Reservation& reservation) {
  RingWriter* staged_ring = nullptr;
  size_t staged_count = 0;
  for (const Receiver& receiver : receivers_) {
    if (receiver.protocol == Protocol::zero_copy_write) ++reservation.peer_target_count;
    if (receiver.protocol != Protocol::staged) continue;
    if (!receiver.ring->can_send()) return false;
    staged_ring = receiver.ring;
    ++staged_count;
  }
  slot_ = nullptr;
  if (staged_ring == nullptr) return true;
  reservation.is_staged = true;
  reservation.max_bytes = std::min(reservation.max_bytes, max_staged_bytes_);
  return acquire_slot(*staged_ring, staged_count);
}

void MulticastChannel::add_targets(const transport::OutgoingFragment& fragment, Operands& operands) {
  // A temporal store first fetches the line from the peer's cache, which is fast only under a shared
  // last-level cache. `rep movsb` does not fetch it, but needs the result in this core's cache.
  const auto needs_non_temporal = [&](const Receiver& receiver) {
    if (profile_->uses_rep_movsb) return !fragment.is_cached;
    const bool is_target_cached = receiver.protocol == Protocol::staged && has_cached_slots_;
    return !is_target_cached && fragment.bytes >= profile_->min_non_temporal_bytes &&
           receiver.ring->is_remote_cache();
  };
  bool is_slot_non_temporal = false;
  for (const Receiver& receiver : receivers_) {
    if (receiver.protocol == Protocol::zero_copy_write) {
      operands.add_target(receiver.buffer + fragment.offset,
                          fragment.exceeds_cache || needs_non_temporal(receiver));
    } else if (receiver.protocol == Protocol::staged) {
      is_slot_non_temporal = is_slot_non_temporal || needs_non_temporal(receiver);
    }
  }
  if (slot_ == nullptr) return;
  // A copy is fastest if source and target have the same offset within a cache line.
  slot_ += reinterpret_cast<uintptr_t>(fragment.data) % kCacheLine;
  operands.add_target(slot_, is_slot_non_temporal);
}

void MulticastChannel::send(const transport::OutgoingFragment& fragment, bool /*more_follows*/,
                            rankfold_traffic& traffic) {
  if (slot_ != nullptr) publish_slot(fragment.header, fragment.bytes, traffic);
  if (!fragment.is_last) return;
  for (const Receiver& receiver : receivers_) {
    if (receiver.protocol == Protocol::zero_copy_write)
      receiver.ring->publish(DataPath::delivered, fragment.header);
  }
  has_unsent_data_ = false;
}

std::optional<size_t> MulticastChannel::poll_completion(rankfold_traffic& traffic) {
  if (std::ranges::any_of(receivers_, &Receiver::is_reading)) return std::nullopt;
  Receiver& receiver = receivers_[0];
  const size_t unread_bytes =
      receiver.protocol == Protocol::cma_read ? receiver.ring->get_cma_unread_bytes() : 0;
  if (unread_bytes > 0) {
    receiver.protocol = Protocol::staged;
    has_unsent_data_ = true;
    traffic.direct_bytes -= unread_bytes;
  }
  return unread_bytes;
}

void MulticastChannel::add_awaited_ranks(std::set<int>& ranks) const {
  size_t staged_count = 0;
  for (const Receiver& receiver : receivers_) {
    const bool is_staged = has_unsent_data_ && receiver.protocol == Protocol::staged;
    staged_count += is_staged ? 1 : 0;
    if (receiver.protocol == Protocol::undecided || (is_staged && !receiver.ring->can_send()) ||
        receiver.is_reading())
      ranks.insert(receiver.ring->peer());
  }
  if (staged_count <= 1 || message_.bytes <= kInlineBytes) return;
  if (const RingWriter* reader = shared_slots_->find_pending_reader()) ranks.insert(reader->peer());
}

}  // namespace rankfold::shm
