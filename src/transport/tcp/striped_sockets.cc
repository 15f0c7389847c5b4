#include "transport/tcp/striped_sockets.h"

#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/uio.h>

#include <algorithm>
#include <cmath>

namespace rankfold::tcp {
namespace {

constexpr size_t kStripeBytes = 128 << 10;

// TCP_USER_TIMEOUT is not used: it also aborts a connection whose peer is merely slow to read.
void enable_keepalive(const UniqueFd& socket, double watchdog_interval) {
  const auto to_seconds = [&](double intervals) {
    constexpr double kKernelMaxSeconds = 32767;
    return static_cast<int>(std::clamp(std::round(intervals * watchdog_interval), 1.0, kKernelMaxSeconds));
  };
  constexpr int kTcpRtoMaxMs = 44;  // Since Linux 6.15. It also bounds the interval of zero-window probes.
  net::set_socket_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  net::set_socket_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, to_seconds(5.0 / 6));
  net::set_socket_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, to_seconds(0.5));
  net::set_socket_option(socket, IPPROTO_TCP, TCP_KEEPCNT, 20);
  net::set_socket_option(socket, IPPROTO_TCP, kTcpRtoMaxMs, 4000);
}

}  // namespace

void StripedSockets::add(UniqueFd socket, size_t channel, size_t channel_count, double watchdog_interval) {
  enable_keepalive(socket, watchdog_interval);
  sockets_.resize(channel_count);
  sockets_.at(channel) = std::make_shared<UniqueFd>(std::move(socket));
}

bool StripedSockets::is_complete() const {
  return !sockets_.empty() && !std::ranges::contains(sockets_, nullptr);
}

void StripedSockets::limit_send_buffers(size_t bytes) const {
  for (const auto& socket : sockets_) {
    // The kernel doubles SO_SNDBUF.
    if (socket && bytes > 0)
      net::set_socket_option(*socket, SOL_SOCKET, SO_SNDBUF, static_cast<int>(bytes / 2));
  }
}

void StripedSockets::shut_down_sending() const {
  for (const auto& socket : sockets_) {
    if (socket) shutdown(socket->get(), SHUT_WR);
  }
}

StripedSockets::TransferResult StripedSockets::transfer(uint64_t position, size_t bytes, short event,
                                                        auto system_call) const {
  TransferResult result;
  for (bool can_continue = true; can_continue && result.bytes < bytes;) {
    const uint64_t stream_offset = position + result.bytes;
    const size_t channel = sockets_.size() > 1 ? stream_offset / kStripeBytes % sockets_.size() : 0;
    const size_t requested = sockets_.size() > 1
                                 ? std::min(bytes - result.bytes, kStripeBytes - stream_offset % kStripeBytes)
                                 : bytes;
    const bool exists = channel < sockets_.size() && sockets_[channel];
    const ssize_t count = exists ? system_call(sockets_[channel]->get(), result.bytes, requested) : 0;
    if (count == 0 || (count < 0 && errno != EAGAIN)) {
      result.is_closed = result.bytes == 0;
      break;
    }
    if (count < 0 && (result.bytes == 0 || event == POLLOUT)) result.blocked_on = {sockets_[channel], event};
    can_continue = count == static_cast<ssize_t>(requested);
    result.bytes += std::max<ssize_t>(count, 0);
  }
  return result;
}

StripedSockets::TransferResult StripedSockets::send(uint64_t position, std::span<const std::byte> first,
                                                    std::span<const std::byte> second) const {
  return transfer(
      position, first.size() + second.size(), POLLOUT, [&](int socket, size_t skip, size_t bytes) {
        std::array<iovec, 2> parts{};
        msghdr message{};
        message.msg_iov = parts.data();
        for (std::span<const std::byte> part : {first, second}) {
          const size_t skipped = std::min(skip, part.size());
          part = part.subspan(skipped, std::min(bytes, part.size() - skipped));
          skip -= skipped;
          bytes -= part.size();
          if (!part.empty()) parts[message.msg_iovlen++] = {const_cast<std::byte*>(part.data()), part.size()};
        }
        return message.msg_iovlen == 1 ? ::send(socket, parts[0].iov_base, parts[0].iov_len, MSG_NOSIGNAL)
                                       : sendmsg(socket, &message, MSG_NOSIGNAL);
      });
}

StripedSockets::TransferResult StripedSockets::receive(uint64_t position, std::span<std::byte> buffer) const {
  return transfer(position, buffer.size(), POLLIN, [&](int socket, size_t skip, size_t bytes) {
    return recv(socket, &buffer[skip], bytes, 0);
  });
}

size_t StripedSockets::get_unacked_bytes() const {
  size_t max_queued = 0;
  for (const auto& socket : sockets_) {
    int queued = 0;
    if (socket) ioctl(socket->get(), SIOCOUTQ, &queued);
    max_queued = std::max<size_t>(max_queued, queued);
  }
  return sockets_.size() == 1 || max_queued == 0 ? max_queued
                                                 : (max_queued + 2 * kStripeBytes) * sockets_.size();
}

transport::PathState StripedSockets::get_path_state() const {
  constexpr int kMaxRetransmits = 6;  // With exponential backoff, these take seconds.
  transport::PathState worst = transport::PathState::healthy;
  for (const auto& socket : sockets_) {
    tcp_info info{};
    socklen_t length = sizeof info;
    getsockopt(socket->get(), IPPROTO_TCP, TCP_INFO, &info, &length);
    if (info.tcpi_retransmits >= kMaxRetransmits) return transport::PathState::drops_data;
    if (info.tcpi_state != TCP_ESTABLISHED || info.tcpi_probes > 1 || info.tcpi_retransmits > 1)
      worst = transport::PathState::silent;
  }
  return worst;
}

}  // namespace rankfold::tcp
