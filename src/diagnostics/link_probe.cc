#include "diagnostics/link_probe.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <algorithm>

#include "core/types.h"
#include "net/link_measurement.h"
#include "util/error.h"

namespace rankfold {
namespace {

using namespace std::chrono_literals;

constexpr auto kProbeConnectTimeout = 3s;
constexpr auto kIdleTimeout = 15s;
constexpr int kMaxRetransmissions = 3;  // Consecutive ones of one packet, which take about 1.5 s.
constexpr size_t kBufferBytes = 256 * kKiB;

// Ends the probe with this value of "outcome".
struct ProbeError {
  const char* outcome;
};

class ProbeSocket {
 public:
  explicit ProbeSocket(const UniqueFd& socket) : socket_(socket.get()) {}

  // Sends a message of `bytes`, including its header, and returns the seconds until it is acknowledged.
  double time_round_trip(size_t bytes) {
    const Clock::time_point start = Clock::now();
    const uint64_t payload_bytes = bytes - sizeof payload_bytes;
    std::memcpy(buffer_.data(), &payload_bytes, sizeof payload_bytes);
    transfer(POLLOUT, bytes);
    transfer(POLLIN, 1);
    return Seconds(Clock::now() - start).count();
  }

  void acknowledge_message() {
    uint64_t payload_bytes = 0;
    transfer(POLLIN, sizeof payload_bytes);
    std::memcpy(&payload_bytes, buffer_.data(), sizeof payload_bytes);
    transfer(POLLIN, payload_bytes);
    transfer(POLLOUT, 1);
  }

  tcp_info get_tcp_info() const {
    tcp_info info{};
    socklen_t length = sizeof info;
    getsockopt(socket_, IPPROTO_TCP, TCP_INFO, &info, &length);
    return info;
  }

 private:
  void transfer(short event, size_t bytes) {
    for (size_t offset = 0; offset < bytes;) {
      std::byte* const address = buffer_.data() + offset % kBufferBytes;
      const size_t max_bytes = std::min(bytes - offset, kBufferBytes - offset % kBufferBytes);
      const ssize_t transferred = event == POLLOUT ? send(socket_, address, max_bytes, MSG_NOSIGNAL)
                                                   : recv(socket_, address, max_bytes, 0);
      if (transferred > 0) {
        offset += transferred;
      } else if (transferred < 0 && (errno == EAGAIN || errno == EINTR)) {
        wait_for_socket(event);
      } else {
        throw ProbeError{"reset"};
      }
    }
  }

  // The kernel's retransmission count distinguishes packet loss from a peer that is merely slow.
  void wait_for_socket(short event) const {
    for (const auto deadline = Clock::now() + kIdleTimeout;
         !wait_for_fd(socket_, event, Clock::now() + 100ms);) {
      if (get_tcp_info().tcpi_retransmits >= kMaxRetransmissions) throw ProbeError{"lost"};
      if (Clock::now() > deadline) throw ProbeError{"silent"};
    }
  }

  int socket_;
  std::vector<std::byte> buffer_ = std::vector<std::byte>(kBufferBytes);
};

// Sends one packet at a time, because segmentation offload can carry a burst past an MTU that drops a packet.
void probe_packet_sizes(ProbeSocket& probe_socket, Json& result) {
  const tcp_info info = probe_socket.get_tcp_info();
  const size_t header_bytes = info.tcpi_pmtu - info.tcpi_advmss;
  const size_t max_packet_bytes = info.tcpi_snd_mss + header_bytes;
  result["mtu"] = info.tcpi_pmtu;
  result["passing_bytes"] = 0;
  for (const size_t common_mtu : {576, 1280, 1400, 1420, 1450, 1480, 1500, 2044, 4092, 8900, 9000, 65536}) {
    const size_t packet_bytes = std::min(common_mtu, max_packet_bytes);
    result["tried_bytes"] = packet_bytes;
    probe_socket.time_round_trip(std::max(packet_bytes, header_bytes + sizeof(uint64_t)) - header_bytes);
    result["passing_bytes"] = packet_bytes;
    if (packet_bytes == max_packet_bytes) break;
  }
}

void measure_speed(ProbeSocket& probe_socket, Json& result) {
  constexpr int kPingCount = 24;
  const auto run_round_trip = [&](size_t bytes) { return probe_socket.time_round_trip(bytes); };
  // The fastest pings are discarded, because after an idle period a traffic shaper passes a packet undelayed.
  const double ping_seconds =
      net::measure_round_trip_time(run_round_trip, sizeof(uint64_t), kPingCount, kPingCount / 6);
  result["latency_us"] = ping_seconds / 2 * 1e6;
  const auto min_seconds = [&](size_t /*bytes*/) { return std::max(40e-3, 10 * ping_seconds); };
  result["gb_per_s"] =
      net::measure_bandwidth(run_round_trip, {64 * kKiB, 32 * kMiB, ping_seconds, min_seconds}) / 1e9;
}

std::string get_interface_name(const UniqueFd& socket) {
  const std::optional<net::Address> local_address = net::get_local_address(socket);
  for (const net::Interface& interface : net::list_interfaces()) {
    if (local_address && interface.address.has_same_ip(*local_address)) return interface.name;
  }
  return "";
}

}  // namespace

Json probe_link(const net::RpcClient::Target& target, const Json& request, rankfold_probe probe) {
  Json result{{"format", "rankfold-probe"}, {"version", 1}, {"outcome", "ok"}};
  net::RpcClient client(target, request);
  net::RpcClient::run({&client, 1}, Clock::now() + kProbeConnectTimeout);
  if (client.was_accepted()) net::RpcClient::run({&client, 1}, Clock::now() + kProbeConnectTimeout);
  const std::optional<net::Address>& reached = client.reached_address();
  if (client.state() != net::RpcClient::State::done || !reached) {
    result["outcome"] = "unreachable";
    result["tried"] = client.describe_attempts();
    result["port"] = target.addresses.front().port;
    return result;
  }
  result["address"] = reached->format_ip();
  const UniqueFd socket = client.release_socket();
  result["interface"] = get_interface_name(socket);
  try {
    if (probe == RANKFOLD_PROBE_PORT) return result;
    ProbeSocket probe_socket(socket);
    probe == RANKFOLD_PROBE_PACKETS ? probe_packet_sizes(probe_socket, result)
                                    : measure_speed(probe_socket, result);
  } catch (const ProbeError& error) {
    result["outcome"] = error.outcome;
  }
  return result;
}

void serve_probe(const UniqueFd& socket) try {
  for (ProbeSocket probe_socket(socket);;) probe_socket.acknowledge_message();
} catch (const ProbeError&) {  // The client reports it.
} catch (const std::exception&) {
}

}  // namespace rankfold
