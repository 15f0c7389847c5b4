#include "transport/tcp/connection.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <format>

#include "config/settings.h"
#include "util/error.h"
#include "util/hex.h"

namespace rankfold::tcp {
namespace {

// Below these sizes, keeping a copy is faster than asking the kernel (SIOCOUTQ) what is unacknowledged.
constexpr size_t kMaxUncheckedCopyBytes = 33 << 10;
constexpr size_t kMaxUncheckedRetainedBytes = 94 << 10;  // Plus one copy: just under 128 KiB.
constexpr uint32_t kMaxSkippedGenerations = 1024;

}  // namespace

void ByteStream::add_socket(UniqueFd socket, size_t channel, size_t channel_count) {
  if (channel == 0) connect_info_.record_route(socket);
  striped_sockets_.add(std::move(socket), channel, channel_count, watchdog_interval_);
  striped_sockets_.limit_send_buffers(send_buffer_bytes_);
  is_ready_ = striped_sockets_.is_complete();
  has_ever_connected_ = true;
}

void ByteStream::limit_send_buffer(size_t bytes) {
  const std::lock_guard lock(mutex_);
  striped_sockets_.limit_send_buffers(send_buffer_bytes_ = bytes);
}

bool ByteStream::is_ready() {
  if (is_ready_.load(std::memory_order_acquire)) return true;
  const std::lock_guard lock(mutex_);
  return connect();
}

bool ByteStream::connect() {
  if (is_ready_ || !connect_info_.is_initiator) return is_ready_;
  for (size_t channel = 0, channel_count = clients_.empty() ? channel_count_ : 0; channel < channel_count;
       ++channel) {
    Json request = get_positions();
    request.update({{"generation", generation_}, {"channel", channel}, {"channels", channel_count}});
    clients_.push_back(connect_info_.send_request(channel, request));
  }
  for (size_t channel = 0; channel < clients_.size(); ++channel) {
    net::RpcClient& client = clients_[channel];
    if (client.state() == net::RpcClient::State::done && !client.reply().contains("left")) continue;
    client.step();
    if (client.was_reset()) return close_generation(), false;  // The peer may have sent on this generation.
    transport::throw_if_unreachable(client, peer_, has_ever_connected_ ? "its connection ended; " : "");
    if (client.state() != net::RpcClient::State::done) continue;
    drop_received_generations(client.reply());
    add_socket(client.release_socket(), channel, clients_.size());
  }
  if (is_ready_) clients_.clear();
  return is_ready_;
}

Json ByteStream::get_positions() const { return {{"sent", sent_bytes_}, {"received", received_bytes_}}; }

// Without this, a side that only sends would keep the sockets of every closed generation.
void ByteStream::drop_received_generations(const Json& peer_positions) {
  if (peer_positions.at("sent") == received_bytes_) closed_generations_.clear();
  if (peer_positions.at("received") == sent_bytes_) unacked_by_generation_.clear();
}

void ByteStream::close_generation() {
  retransmit_buffer_.keep_last(striped_sockets_.get_unacked_bytes());
  unacked_by_generation_[generation_] = {retransmit_buffer_.begin(), retransmit_buffer_.extract()};
  striped_sockets_.shut_down_sending();
  closed_generations_.push_back({generation_++, std::exchange(striped_sockets_, {})});
  clients_.clear();
  send_watch_.reset();
  receive_watch_.reset();
  is_ready_ = false;
}

void ByteStream::handle_request(net::AcceptedConnection& connection, const Json& request) {
  const std::lock_guard lock(mutex_);
  // The initiator may have closed generations whose requests never reached this side.
  const uint32_t generation =
      net::get_bounded_field(uint64_t{generation_} + kMaxSkippedGenerations, request, "generation");
  const bool is_fetch = !request.contains("channel");
  while (generation_ < generation + (is_fetch ? 1 : 0)) close_generation();
  if (is_fetch) {
    unacked_by_generation_.erase(unacked_by_generation_.begin(),
                                 unacked_by_generation_.lower_bound(generation));
    // If the entry was dropped, the peer has received all of that generation.
    UnackedData& unacked_data =
        unacked_by_generation_.try_emplace(generation, UnackedData{request.at("received"), {}}).first->second;
    unacked_data.fetched_at = Clock::now();
    connection.reply({{"begin", unacked_data.begin}, {"bytes", to_hex(unacked_data.bytes)}});
  } else if (generation == generation_) {
    const size_t channel_count = net::get_bounded_field(kMaxChannels + 1, request, "channels");
    const size_t channel = net::get_bounded_field(channel_count, request, "channel");
    net::check_protocol(!is_ready_);
    drop_received_generations(request);
    add_socket(connection.reply_and_release_socket(get_positions()), channel, channel_count);
  } else {
    connection.release_socket();
  }
}

void ByteStream::release_references(bool includes_stable) {
  if (retransmit_buffer_.size() > kMaxUncheckedRetainedBytes ||
      retransmit_buffer_.get_referenced_bytes(includes_stable) > kMaxUncheckedCopyBytes)
    retransmit_buffer_.keep_last(striped_sockets_.get_unacked_bytes());
  retransmit_buffer_.release_user_buffers(includes_stable);
}

void ByteStream::release_buffers() {
  const std::lock_guard lock(mutex_);
  if (retransmit_buffer_.get_referenced_bytes(true) > 0) release_references(true);
}

size_t ByteStream::send(std::span<const std::byte> first, std::span<const std::byte> second,
                        bool is_buffer_stable) {
  const std::lock_guard lock(mutex_);
  if (!connect()) return 0;
  StripedSockets::TransferResult result = striped_sockets_.send(sent_bytes_, first, second);
  if (result.is_closed) return close_generation(), 0;
  send_watch_ = std::move(result.blocked_on);
  sent_bytes_ += result.bytes;
  const size_t first_bytes = std::min(result.bytes, first.size());
  retransmit_buffer_.append(first.first(first_bytes), false);
  retransmit_buffer_.append(second.first(result.bytes - first_bytes), is_buffer_stable);
  if (first_bytes > 0 || (result.bytes > 0 && !is_buffer_stable)) release_references(false);
  return result.bytes;
}

size_t ByteStream::receive(std::span<std::byte> buffer) {
  const std::lock_guard lock(mutex_);
  if (!closed_generations_.empty()) return receive_from_closed(buffer);
  if (!connect()) return 0;
  // While idle, enable delayed ACKs: sending an immediate ACK would add a third to the next message's
  // latency.
  if (!std::exchange(was_idle_, receive_watch_.has_value()) && receive_watch_)
    net::set_socket_option(*receive_watch_->socket, IPPROTO_TCP, TCP_QUICKACK, 0);
  StripedSockets::TransferResult result = striped_sockets_.receive(received_bytes_, buffer);
  if (result.is_closed) return close_generation(), 0;
  receive_watch_ = std::move(result.blocked_on);
  received_bytes_ += result.bytes;
  return result.bytes;
}

// Acknowledged data can still be read from the closed sockets. The rest is fetched from the peer.
size_t ByteStream::receive_from_closed(std::span<std::byte> buffer) {
  ClosedGeneration& closed = closed_generations_.front();
  if (closed.unacked_data && received_bytes_ >= closed.unacked_data->begin) {
    const auto remaining =
        std::span(closed.unacked_data->bytes).subspan(received_bytes_ - closed.unacked_data->begin);
    const size_t bytes = std::min(remaining.size(), buffer.size());
    std::copy_n(remaining.begin(), bytes, buffer.begin());
    received_bytes_ += bytes;
    if (bytes == remaining.size()) closed_generations_.pop_front();
    return bytes;
  }
  const StripedSockets::TransferResult result = closed.sockets.receive(received_bytes_, buffer);
  received_bytes_ += result.bytes;
  if (result.bytes > 0) return result.bytes;
  if (closed.unacked_data)
    throw transport::PeerUnreachable{peer_, std::format("a TCP reset lost acknowledged data: {} bytes were "
                                                        "received, but the peer can resend only from byte {}",
                                                        received_bytes_, closed.unacked_data->begin)};
  fetch_unacked_data(closed);
  if (result.is_closed && !closed.fetch_rpc->was_reset())
    transport::throw_if_unreachable(*closed.fetch_rpc, peer_, "its connection ended; ");
  return 0;
}

void ByteStream::fetch_unacked_data(ClosedGeneration& closed) {
  if (!closed.fetch_rpc || closed.fetch_rpc->was_reset())
    closed.fetch_rpc =
        connect_info_.send_request(0, {{"generation", closed.generation}, {"received", received_bytes_}});
  if (closed.fetch_rpc->step() != net::RpcClient::State::done || closed.fetch_rpc->reply().contains("left"))
    return;
  const Json& reply = closed.fetch_rpc->reply();
  closed.unacked_data = {reply.at("begin"),
                         from_hex(reply.at("bytes").get_ref<const std::string&>()).value()};
  if (const uint64_t peer_sent_bytes = closed.unacked_data->begin + closed.unacked_data->bytes.size();
      received_bytes_ > peer_sent_bytes) {
    throw transport::PeerUnreachable{
        peer_,
        std::format("protocol error after reconnect: rank {} reports {} bytes sent, but {} were received",
                    peer_, peer_sent_bytes, received_bytes_)};
  }
}

void ByteStream::mark_end_of_data() {
  const std::lock_guard lock(mutex_);
  end_of_data_ = sent_bytes_;
}

bool ByteStream::is_send_complete() {
  constexpr std::chrono::milliseconds kRefetchInterval{200};  // The reply may be reset too.
  const std::lock_guard lock(mutex_);
  const uint64_t end = std::min(end_of_data_, sent_bytes_);
  const auto is_needed = [&](const auto& entry) {
    return entry.second.begin < end && entry.second.fetched_at > Clock::now() - kRefetchInterval;
  };
  return striped_sockets_.get_unacked_bytes() <= sent_bytes_ - end &&
         std::ranges::none_of(unacked_by_generation_, is_needed);
}

bool ByteStream::has_pending_rpc() const {
  const std::lock_guard lock(mutex_);
  return !clients_.empty() || !closed_generations_.empty();
}

void ByteStream::cancel_receive_watch() {
  const std::lock_guard lock(mutex_);
  receive_watch_.reset();
}

void ByteStream::append_fd_watches(std::vector<net::FdWatch>& watches) {
  const std::lock_guard lock(mutex_);
  for (const auto& blocked_on : {send_watch_, receive_watch_}) {
    if (blocked_on) watches.push_back(*blocked_on);
  }
}

std::optional<transport::PathState> ByteStream::get_path_state() const {
  const std::lock_guard lock(mutex_);
  if (is_ready_) return striped_sockets_.get_path_state();
  return has_ever_connected_ ? std::optional(transport::PathState::silent) : std::nullopt;
}

}  // namespace rankfold::tcp
