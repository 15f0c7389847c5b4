#include "comm/network_transport.h"

#include <bit>
#include <set>
#include <thread>

#include "transport/tcp/channels.h"
#include "transport/verbs/channels.h"

namespace rankfold {

using namespace std::chrono_literals;

namespace {

std::unique_ptr<transport::ConnectionTable> make_tcp_connections(const BootstrapState& bootstrap,
                                                                 const Settings& settings,
                                                                 uint32_t window_size,
                                                                 size_t max_buffer_bytes) {
  constexpr size_t kSendBufferBytesPerFragment = 128 * kKiB;
  const size_t bytes_per_connection = std::min(8 * kMiB, max_buffer_bytes) / 2 / bootstrap.host_count();
  const size_t fragment_bytes = std::clamp(std::bit_floor(bytes_per_connection), 64 * kKiB, 512 * kKiB);
  auto connections = std::make_unique<transport::ConnectionTable>(
      [&bootstrap, &settings, fragment_bytes](int peer, Lane lane) {
        return std::make_unique<tcp::TcpConnection>(
            peer, bootstrap.make_connect_info(peer, lane, bootstrap.secret.get_public_id()),
            settings.get_channel_count(
                bootstrap.control_endpoint->get_interface_count(bootstrap.job_ranks[peer])),
            fragment_bytes, settings.watchdog_interval);
      });
  if (window_size < shm::kSlotCount)
    connections->limit_send_buffers(window_size * kSendBufferBytesPerFragment);
  return connections;
}

std::unique_ptr<transport::ConnectionTable> make_rdma_connections(const BootstrapState& bootstrap,
                                                                  const Settings& settings,
                                                                  uint32_t window_size,
                                                                  size_t max_buffer_bytes) {
  const size_t fragment_bytes = verbs::get_slot_bytes(bootstrap.host_count(), max_buffer_bytes);
  // The window is at least 2: an RTS counts as a fragment, and an in-place rank reads it only after sending.
  const verbs::FragmentStream::Options options{fragment_bytes, std::max(window_size, 2U),
                                               verbs::QpAttributes::from_settings(settings)};
  return std::make_unique<transport::ConnectionTable>([&bootstrap, options](int peer, Lane lane) {
    return std::make_unique<verbs::VerbsConnection>(
        peer, bootstrap.make_connect_info(peer, lane, bootstrap.secret.get_public_id()),
        *bootstrap.rdma_context, bootstrap.job_ranks[peer], options);
  });
}

constexpr NetworkTransport kTcp{
    .name = "tcp", .poll_is_syscall = true, .make_connection_table = make_tcp_connections};
constexpr NetworkTransport kRdma{
    .name = "rdma", .poll_is_syscall = false, .make_connection_table = make_rdma_connections};

}  // namespace

const NetworkTransport& get_network_transport(const BootstrapState& bootstrap) {
  return bootstrap.rdma_context ? kRdma : kTcp;
}

void flush_connections(transport::ConnectionTable& connections, FailureDetector& detector) try {
  constexpr auto kTimeout = 3s;
  constexpr auto kQueryInterval = 100ms;
  connections.send_close();
  const Clock::time_point start = Clock::now();
  std::set<int> lost_ranks;
  for (Clock::time_point next_query_time = start + kQueryInterval; !detector.error_state().has_failed();) {
    std::vector<int> peers = connections.get_peers_with_pending_sends();
    std::erase_if(peers, [&](int peer) { return lost_ranks.contains(peer); });
    const Clock::time_point now = Clock::now();
    if (peers.empty() || now > start + kTimeout) return;
    std::this_thread::sleep_for((now - start) / 8);
    if (now < next_query_time) continue;
    detector.query_peer_status(peers, kQueryInterval);
    std::ranges::copy_if(peers, std::inserter(lost_ranks, lost_ranks.end()),
                         [&](int peer) { return detector.is_lost(peer); });
    next_query_time = Clock::now() + kQueryInterval;
  }
} catch (...) {  // A destructor calls this. A peer that then lacks data reports this rank as lost.
}

}  // namespace rankfold
