#include "transport/shm/recv_channel.h"

namespace rankfold::shm {

bool RecvChannel::send_cts(const transport::IncomingMessage& message) {
  if (!sends_cts_) return false;
  // A forwarded message is read by the kernel that fills the next hop's targets, so it is not written
  // directly.
  const std::optional<uint64_t> offset = message.buffer != nullptr && !message.is_forwarded
                                             ? heap_->find_offset(message.buffer, message.bytes)
                                             : std::nullopt;
  Header& header = ring_->cts_headers[get_slot_index(cts_count_)];
  header.cts = {message.signature, offset.value_or(0), offset.has_value(), false};
  write_stamp(header, ++cts_count_, DataPath::inlined, 0);
  peer_.wake_event->notify();
  prefetch_for_write(&ring_->cts_headers[get_slot_index(cts_count_)]);
  return offset.has_value();
}

bool RecvChannel::load_fragment(const transport::ReceiveRequest& request) {
  const Header& header = next_header();
  const std::optional<DataPath> path = read_stamp(header, consumed_count_ + 1, request.signature, peer_.rank);
  if (!path) return false;
  fragment_ = {nullptr, request.remaining_bytes, header.factor, *path == DataPath::delivered,
               *path == DataPath::sender_buffer};
  needs_cma_ = *path == DataPath::sender_buffer && !header.buffer.is_in_heap();
  if (*path == DataPath::staged) {
    fragment_.data = segment_ + header.slot.offset;
    fragment_.bytes = header.slot.bytes;
  } else if (*path == DataPath::sender_buffer) {
    fragment_.data = needs_cma_ ? header.buffer.address : peer_.heap->get_address(header.buffer.heap_offset);
  }
  return true;
}

std::optional<transport::IncomingFragment> RecvChannel::peek(const transport::ReceiveRequest& request) {
  if (fragment_.bytes == 0 && !load_fragment(request)) return std::nullopt;
  return needs_cma_ ? read_by_cma(request.destination) : fragment_;
}

// If there is no destination, or the read fails, the sender stages the rest of the message.
std::optional<transport::IncomingFragment> RecvChannel::read_by_cma(std::span<std::byte> destination) {
  destination = destination.first(std::min(destination.size(), transport::kMaxFragmentBytes));
  if (!destination.empty() && next_header().buffer.read(fragment_.data, destination))
    return transport::IncomingFragment{nullptr, destination.size(), fragment_.factor, true, true};
  ring_->cma_unread_bytes.store(fragment_.bytes, std::memory_order_relaxed);
  consume(fragment_.bytes, false);
  return std::nullopt;
}

void RecvChannel::consume(size_t bytes, bool /*ends_message*/) {
  fragment_.bytes -= bytes;
  if (fragment_.bytes > 0) {
    fragment_.data += bytes;
    return;
  }
  release();
  ring_->probe_line.store(consumed_count_, std::memory_order_relaxed);
}

}  // namespace rankfold::shm
