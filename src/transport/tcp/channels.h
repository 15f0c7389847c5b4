// Messages over a ByteStream. Each is a padded MessageHeader followed by the data.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "transport/tcp/connection.h"

namespace rankfold::tcp {

class SendChannel final : public transport::SendChannel {
 public:
  SendChannel(ByteStream& stream, size_t max_fragment_bytes)
      : stream_(stream), max_fragment_bytes_(max_fragment_bytes) {}

  bool reserve(transport::Reservation& reservation) override;
  // Copies what the socket does not accept into the backlog.
  void send(const transport::OutgoingFragment& fragment, bool more_follows,
            rankfold_traffic& traffic) override;
  bool flush() override;
  bool is_flushed() const override { return backlog_.empty(); }
  bool release_user_buffers() override;
  void add_awaited_ranks(std::set<int>& ranks) const override {
    if (!is_flushed()) ranks.insert(stream_.peer());
  }

  void append_header(const transport::MessageHeader& header);

 private:
  std::span<const std::byte> get_backlog() const { return std::span(backlog_).subspan(backlog_sent_bytes_); }
  void append_to_backlog(std::span<const std::byte> bytes);
  size_t send_after_backlog(std::span<const std::byte> bytes, bool is_buffer_stable);

  ByteStream& stream_;
  size_t max_fragment_bytes_;
  std::vector<std::byte> backlog_;
  size_t backlog_sent_bytes_ = 0;
  bool references_user_buffer_ = false;
};

class RecvChannel final : public transport::RecvChannel {
 public:
  RecvChannel(ByteStream& stream, size_t capacity) : stream_(stream), capacity_(capacity) {}

  int peer() const override { return stream_.peer(); }
  bool has_message() override;
  std::optional<transport::IncomingFragment> peek(const transport::ReceiveRequest& request) override;
  void consume(size_t bytes, bool ends_message) override;
  bool is_starved(uint64_t /*signature*/) const override { return is_starved_; }

 private:
  struct alignas(kCacheLine) CacheLine {
    std::array<std::byte, kCacheLine> bytes;
  };

  std::byte* buffer() const { return reinterpret_cast<std::byte*>(lines_.get()); }
  bool fill_buffer(size_t min_bytes, size_t max_bytes);
  std::optional<transport::MessageHeader> peek_header(size_t read_ahead_bytes);
  bool start_message(uint64_t signature, size_t read_ahead_bytes);
  std::optional<transport::IncomingFragment> read_into(uint64_t signature, std::span<std::byte> destination);

  ByteStream& stream_;
  size_t capacity_;
  std::unique_ptr<CacheLine[]> lines_;  // Not a vector, so that only the pages in use are touched.
  size_t begin_ = 0;                    // [begin_, end_) of the buffer is received and unconsumed.
  size_t end_ = 0;
  bool is_in_message_ = false;
  bool is_starved_ = false;
  uint64_t factor_ = 0;
};

class TcpConnection final : public ByteStream {
 public:
  TcpConnection(int peer, transport::ConnectInfo connect_info, size_t channel_count, size_t fragment_bytes,
                double watchdog_interval)
      : ByteStream(peer, std::move(connect_info), channel_count, watchdog_interval),
        recv_channel_(*this, fragment_bytes),
        send_channel_(*this, fragment_bytes) {}

  transport::RecvChannel& recv_channel() override { return recv_channel_; }
  transport::SendChannel& send_channel() override { return send_channel_; }
  void send_close() override;

 private:
  RecvChannel recv_channel_;
  SendChannel send_channel_;
};

}  // namespace rankfold::tcp
