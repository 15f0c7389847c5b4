#include "transport/tcp/channels.h"

#include <algorithm>
#include <cstring>

namespace rankfold::tcp {
namespace {

// Copying this much costs less than a second iovec in a send, or a second receive.
constexpr size_t kMaxCoalescedBytes = 4 * kKiB;
constexpr size_t kMaxReadAheadBytes = 16 * kKiB;
// A shorter fragment is not acknowledged before its round ends, so the retransmit buffer has to copy it. That
// is best done at once, while the peer processes the fragment.
constexpr size_t kMaxCopiedBytes = 32 * kKiB;
constexpr size_t kMaxBacklogBytes = 32 * kKiB;
constexpr uint64_t kCloseSignature = 0;  // The sender has destroyed its communicator.

using transport::MessageHeader;
// The header is padded, so that the kernel copies the data between equal offsets within cache lines.
// On Zen 3, a shift of under 32 bytes would cost that copy 90% of its speed.
constexpr size_t kHeaderBytes = kCacheLine;

}  // namespace

bool SendChannel::reserve(transport::Reservation& reservation) {
  reservation.add_reader(max_fragment_bytes_, nullptr);
  if (get_backlog().size() > kMaxBacklogBytes) flush();
  return get_backlog().size() <= kMaxBacklogBytes;
}

void SendChannel::append_header(const MessageHeader& header) {
  std::array<std::byte, kHeaderBytes> padded{};
  std::memcpy(padded.data(), &header, sizeof header);
  append_to_backlog(padded);
}

void SendChannel::append_to_backlog(std::span<const std::byte> bytes) {
  backlog_.erase(backlog_.begin(),
                 backlog_.begin() + static_cast<ptrdiff_t>(std::exchange(backlog_sent_bytes_, 0)));
  backlog_.insert(backlog_.end(), bytes.begin(), bytes.end());
}

// Sends the backlog and then `bytes`. Returns how much of `bytes` was sent.
size_t SendChannel::send_after_backlog(std::span<const std::byte> bytes, bool is_buffer_stable) {
  const size_t backlog_bytes = get_backlog().size();
  const size_t sent_bytes = stream_.send(get_backlog(), bytes, is_buffer_stable);
  backlog_sent_bytes_ += sent_bytes;
  if (sent_bytes < backlog_bytes) return 0;
  backlog_.clear();
  backlog_sent_bytes_ = 0;
  return sent_bytes - backlog_bytes;
}

void SendChannel::send(const transport::OutgoingFragment& fragment, bool more_follows,
                       rankfold_traffic& traffic) {
  if (fragment.offset == 0) append_header(fragment.header);
  const std::span bytes(fragment.data, fragment.bytes);
  traffic.tcp_bytes += bytes.size();
  const bool keeps_reference = fragment.is_buffer_stable && bytes.size() > kMaxCopiedBytes;
  references_user_buffer_ |= keeps_reference;
  if (bytes.size() > kMaxCoalescedBytes)
    return append_to_backlog(bytes.subspan(send_after_backlog(bytes, keeps_reference)));
  append_to_backlog(bytes);
  if (!more_follows) flush();
}

bool SendChannel::flush() {
  const size_t backlog_bytes = get_backlog().size();
  if (backlog_bytes > 0) send_after_backlog({}, false);
  return get_backlog().size() < backlog_bytes;
}

bool SendChannel::release_user_buffers() {
  if (std::exchange(references_user_buffer_, false)) stream_.release_buffers();
  return true;
}

void TcpConnection::send_close() {
  mark_end_of_data();
  if (!is_connected() || !send_channel_.is_flushed()) return;
  send_channel_.append_header({kCloseSignature, 0});
  send_channel_.flush();
}

// True if at least `min_bytes` are buffered. If fewer are, it first receives up to a total of `max_bytes`.
bool RecvChannel::fill_buffer(size_t min_bytes, size_t max_bytes) {
  if (!lines_) lines_ = std::make_unique_for_overwrite<CacheLine[]>(capacity_ / kCacheLine + 1);
  if (end_ - begin_ < min_bytes) {
    std::memmove(buffer(), buffer() + begin_, end_ - begin_);
    end_ -= std::exchange(begin_, 0);
    end_ += stream_.receive({buffer() + end_, std::min(max_bytes, capacity_) - end_});
  }
  is_starved_ = end_ - begin_ < min_bytes;
  return !is_starved_;
}

std::optional<MessageHeader> RecvChannel::peek_header(size_t read_ahead_bytes) {
  MessageHeader header{};
  if (!fill_buffer(kHeaderBytes, kHeaderBytes + read_ahead_bytes)) return std::nullopt;
  std::memcpy(&header, buffer() + begin_, sizeof header);
  if (header.signature == kCloseSignature) throw transport::PeerUnreachable{peer(), "", true};
  return header;
}

bool RecvChannel::has_message() { return peek_header(kMaxReadAheadBytes).has_value(); }

// Consumes the header of the current message, unless that is done. False if it has not arrived.
bool RecvChannel::start_message(uint64_t signature, size_t read_ahead_bytes) {
  if (is_in_message_) return true;
  const std::optional<MessageHeader> header = peek_header(read_ahead_bytes);
  if (!header) return false;
  if (header->signature != signature) throw SignatureMismatch{peer()};
  begin_ += kHeaderBytes;
  factor_ = header->factor;
  return is_in_message_ = true;
}

std::optional<transport::IncomingFragment> RecvChannel::peek(const transport::ReceiveRequest& request) {
  if (!request.destination.empty()) return read_into(request.signature, request.destination);
  if (!start_message(request.signature, capacity_) || !fill_buffer(request.granularity, capacity_))
    return std::nullopt;
  return transport::IncomingFragment{buffer() + begin_, request.get_usable_bytes(end_ - begin_), factor_};
}

std::optional<transport::IncomingFragment> RecvChannel::read_into(uint64_t signature,
                                                                  std::span<std::byte> destination) {
  if (!start_message(signature, destination.size() <= kMaxReadAheadBytes ? kMaxReadAheadBytes : 0))
    return std::nullopt;
  const size_t buffered_bytes = std::min(end_ - begin_, destination.size());
  std::memcpy(destination.data(), buffer() + begin_, buffered_bytes);
  const size_t bytes = buffered_bytes > 0 ? buffered_bytes : stream_.receive(destination);
  is_starved_ = bytes == 0;
  if (is_starved_) return std::nullopt;
  return transport::IncomingFragment{nullptr, bytes, factor_, true};
}

void RecvChannel::consume(size_t bytes, bool ends_message) {
  begin_ = std::min(begin_ + bytes, end_);
  is_in_message_ = !ends_message;
}

}  // namespace rankfold::tcp
