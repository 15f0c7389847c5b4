// Messages over a FragmentStream. An eager message has its header and its data in one fragment. A rendezvous
// message starts with an RTS, a fragment with only the header, and its data waits for the receiver's CTS.
#pragma once

#include "transport/verbs/connection.h"

namespace rankfold::verbs {

class SendChannel final : public transport::SendChannel {
 public:
  explicit SendChannel(FragmentStream& stream) : stream_(stream) {}

  void send_rts(const transport::OutgoingMessage& message) override;
  bool reserve(transport::Reservation& reservation) override;
  void send(const transport::OutgoingFragment& fragment, bool more_follows,
            rankfold_traffic& traffic) override;
  bool flush() override { return handshake_.flush(stream_, rts_header_); }
  bool is_flushed() const override { return !handshake_.is_sending_rts(); }
  bool release_user_buffers() override;
  void add_awaited_ranks(std::set<int>& ranks) const override {
    if (is_waiting_for_peer_ || !is_flushed()) ranks.insert(stream_.peer());
  }

 private:
  FragmentStream& stream_;
  transport::Handshake handshake_;
  transport::MessageHeader rts_header_{};
  std::optional<transport::ClearToSend> cts_;  // For the current message.
  bool is_waiting_for_peer_ = false;
};

class RecvChannel final : public transport::RecvChannel {
 public:
  explicit RecvChannel(FragmentStream& stream) : stream_(stream) {}

  int peer() const override { return stream_.peer(); }
  bool send_cts(const transport::IncomingMessage& message) override;
  bool has_message() override { return stream_.peek_fragment().has_value(); }
  std::optional<transport::IncomingFragment> peek(const transport::ReceiveRequest& request) override;
  void consume(size_t bytes, bool ends_message) override;
  bool is_starved(uint64_t /*signature*/) const override { return is_starved_; }

 private:
  bool load_fragment(uint64_t signature, bool needs_data);
  void consume_from_fragment(size_t bytes);
  std::optional<transport::IncomingFragment> read_into(uint64_t signature, std::span<std::byte> destination);

  FragmentStream& stream_;
  std::optional<FragmentStream::Fragment> fragment_;  // The unconsumed part of the current fragment.
  std::vector<std::byte> reassembled_;  // A unit of the requested granularity that spans fragments.
  bool is_starved_ = false;
  uint64_t factor_ = 0;
};

class VerbsConnection final : public FragmentStream {
 public:
  using FragmentStream::FragmentStream;
  transport::RecvChannel& recv_channel() override { return recv_channel_; }
  transport::SendChannel& send_channel() override { return send_channel_; }

 private:
  RecvChannel recv_channel_{*this};
  SendChannel send_channel_{*this};
};

}  // namespace rankfold::verbs
