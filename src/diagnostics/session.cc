#include "diagnostics/session.h"

#include "bootstrap/rendezvous_server.h"
#include "diagnostics/host_info.h"
#include "diagnostics/link_probe.h"
#include "net/listeners.h"
#include "util/json.h"

namespace rankfold {
namespace {

// After the first exchange, other ranks may be busy with probes for this long.
constexpr double kProbePhaseTimeoutSeconds = 120;
constexpr const char* kProbeHandlerName = "survey";

}  // namespace

DiagnosticSession::DiagnosticSession(double timeout_seconds, const rankfold_config* config)
    : settings_(load_settings_leniently(config)), timeout_seconds_(timeout_seconds) {
  settings_.connect_timeout = timeout_seconds;
  Launch launch = connect_to_launcher(settings_);
  rank_ = launch.rank;
  size_ = launch.size;
  if (size_ > kMaxRanks || rank_ < 0 || rank_ >= size_)
    throw_invalid_argument("the launcher reports rank={} and size={}, but 0 <= rank < size <= {} is required",
                           rank_, size_, kMaxRanks);
  channel_ = make_out_of_band_channel(std::move(launch), settings_);
}

Clock::time_point DiagnosticSession::make_next_deadline() {
  return make_deadline(
      std::exchange(timeout_seconds_, std::max(timeout_seconds_, kProbePhaseTimeoutSeconds)));
}

std::vector<std::string> DiagnosticSession::exchange(const std::string& message, int writer_count,
                                                     bool is_reader) {
  if (message.size() > OutOfBandChannel::kMaxMessageBytes)
    throw_invalid_argument("text has {} bytes; the limit is {}", message.size(),
                           OutOfBandChannel::kMaxMessageBytes);
  is_synchronized_ = false;
  std::vector<std::string> messages =
      channel_->exchange(message, writer_count, is_reader, make_next_deadline());
  is_synchronized_ = true;
  return messages;
}

void DiagnosticSession::finish() {
  if (is_synchronized_) channel_->finish();
}

std::string DiagnosticSession::start_listening() {
  stop_listening();
  const Secret secret = channel_->share_secret(make_next_deadline());
  reserve_fds(2 * size_);
  std::string error_message = capture_error_message([&] {
    endpoint_.emplace(secret, rank_, settings_, false);
    endpoint_->add_handler(kProbeHandlerName, {[this](net::AcceptedConnection& connection, const Json&) {
                                                 start_probe_server(connection);
                                               },
                                               [](const Error&) {}});  // The client reports the failed probe.
  });
  Json peer_infos = Json::array();
  const Json empty_peer_info{{"interface_count", 1}, {"addresses", Json::array()}};
  for (const std::string& peer_info :
       gather(to_json_string(endpoint_ ? endpoint_->peer_info() : empty_peer_info)))
    peer_infos.push_back(Json::parse(peer_info));
  peer_infos = Json::parse(broadcast(to_json_string(peer_infos)));
  if (!endpoint_) return error_message;
  endpoint_->set_peer_infos(peer_infos);
  for (const Json& peer_info : peer_infos) is_listening_.push_back(!peer_info.at("addresses").empty());
  return "";
}

void DiagnosticSession::start_probe_server(net::AcceptedConnection& connection) {
  probe_servers_.remove_if([](const ProbeServer& server) { return server.has_exited.load(); });
  ProbeServer& server = probe_servers_.emplace_back();
  server.socket = connection.reply_and_release_socket(Json::object());
  server.thread.emplace("rankfold-probe", [&server] {
    serve_probe(server.socket);
    server.has_exited = true;
  });
}

void DiagnosticSession::stop_listening() {
  endpoint_.reset();
  is_listening_.clear();
  for (const ProbeServer& server : probe_servers_) shutdown(server.socket.get(), SHUT_RDWR);
  probe_servers_.clear();
}

Json DiagnosticSession::probe_rank(int rank, rankfold_probe kind) const {
  if (!endpoint_ || rank < 0 || rank >= std::ssize(is_listening_) || !is_listening_[rank])
    throw_invalid_argument("cannot probe rank {}: both it and this rank must be listening", rank);
  return probe_link(endpoint_->get_target(rank), {{"to", kProbeHandlerName}}, kind);
}

// Only the addresses are broadcast; each rank derives the secret.
rankfold_unique_id DiagnosticSession::create_unique_id(bool is_single_host) {
  stop_listening();
  gather("");  // A barrier, after which all ports are free.
  const Secret secret = channel_->share_secret(make_next_deadline()).derive("join");
  UniqueId unique_id{Secret({})};
  const std::string error_message = capture_error_message([&] {
    if (rank_ != 0 || (is_single_host && !settings_.avoids_shared_memory())) return;
    net::Listeners listeners =
        net::listen_on_interfaces(net::select_interfaces(settings_, is_single_host), settings_);
    unique_id.addresses = listeners.addresses;
    start_rendezvous_server(secret, std::move(listeners));
  });
  const std::string message = broadcast(error_message.empty() ? unique_id.format_hex() : error_message);
  const std::optional<UniqueId> received = UniqueId::parse_hex(message);
  if (!received) throw_error(RANKFOLD_SYSTEM_ERROR, "rank 0: {}", message);
  return UniqueId{secret, received->addresses}.serialize();
}

}  // namespace rankfold
