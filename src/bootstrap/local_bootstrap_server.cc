#include <algorithm>
#include <list>

#include "bootstrap/local_bootstrap_protocol.h"
#include "net/acceptor.h"

namespace rankfold::local_bootstrap {
namespace {

using namespace std::chrono_literals;

class LocalBootstrapServer {
 public:
  LocalBootstrapServer(const JoinRequest& request, std::span<const RankInfo> expected_ranks)
      : self_(request.rank_info), expected_ranks_(expected_ranks), tracker_(expected_ranks) {
    peers_.rank_infos.resize(expected_ranks.size());
    peers_.heaps.resize(expected_ranks.size());
    peers_.server_rank = self_.rank;
    add_rank(request, {});
  }

  LocalPeers run(UniqueFd listener, const Secret& secret, const std::function<UniqueFd()>& create_file) {
    try {
      wait_for_ranks(std::move(listener), secret);
      assign_leaders();
      peers_.file = create_file();
    } catch (const Error& error) {
      for (Client& client : clients_) reject_client(client, make_error_for_peers(error, self_));
      throw;
    }
    for (Client& client : clients_) {
      if (client.rank_info) send_peers(client.socket, client.rank_info->process);
    }
    return std::move(peers_);
  }

 private:
  struct Client {
    net::UnixSocket socket;
    std::optional<net::Poller::Registration> registration{};
    std::optional<RankInfo> rank_info{};  // Set once it has joined.
  };

  static void reject_client(Client& client, const Error& error) {
    client.socket.send(JoinResponse{error.status(), FixedString<1024>(error.what())});
  }

  void wait_for_ranks(UniqueFd listener, const Secret& secret) {
    constexpr size_t kMaxUnexpectedConnections = 64;
    const net::Acceptor acceptor(
        poller_, secret, net::Listeners::from_socket(std::move(listener)),
        {.on_authenticated =
             [this](net::FramedSocket socket) { add_client(net::UnixSocket(socket.release())); },
         .max_pending = expected_ranks_.size() + kMaxUnexpectedConnections});
    while (!tracker_.is_complete() && !tracker_.error()) {
      if (!poller_.dispatch_events(std::min(tracker_.deadline(), Clock::now() + 100ms)))
        check_missing_ranks();
      if (!tracker_.is_complete()) tracker_.check_deadline();
    }
    tracker_.throw_if_failed();
  }

  void add_client(net::UnixSocket socket) {
    if (!socket.send(self_)) return;
    const auto client = clients_.emplace(clients_.end(), std::move(socket));
    client->registration.emplace(poller_, client->socket.get(), EPOLLIN, [this, client] {
      if (!handle_client_event(*client)) clients_.erase(client);
    });
  }

  // Returns false to close the connection.
  bool handle_client_event(Client& client) {
    if (client.rank_info) {  // It sends nothing after its request, so it has closed.
      tracker_.record_death(to_string(*client.rank_info));
      return false;
    }
    JoinRequest request;
    std::vector<UniqueFd> fds;
    if (!client.socket.receive(request, {}, &fds)) return false;
    if (const std::optional<Error> rejection = add_rank(request, fds)) {
      reject_client(client, *rejection);
      return false;
    }
    client.rank_info = request.rank_info;
    return true;
  }

  // Returns an error that concerns only this request.
  std::optional<Error> add_rank(const JoinRequest& request, std::span<UniqueFd> fds) {
    const RankInfo& rank_info = request.rank_info;
    std::optional<Error> rejection = tracker_.add_participant(
        {rank_info.rank, request.size, to_string(rank_info), std::string(request.shared_settings.view())},
        make_deadline(request.timeout_seconds));
    if (rejection || tracker_.error()) return rejection;
    const auto local_rank = std::ranges::lower_bound(expected_ranks_, rank_info.rank, {}, &RankInfo::rank) -
                            expected_ranks_.begin();
    peers_.rank_infos.at(local_rank) = rank_info;
    peers_.rank_infos[local_rank].slot_index = static_cast<int>(local_rank);
    peers_.heaps[local_rank] = open_heap(rank_info, fds);
    return std::nullopt;
  }

  // A rank that has not connected can be checked only if the TCP rendezvous has supplied its pid.
  void check_missing_ranks() {
    for (const RankInfo& expected : expected_ranks_) {
      if (!tracker_.has_joined(expected.rank) && expected.has_exited())
        tracker_.record_death(to_string(expected));
    }
  }

  void assign_leaders() {
    std::vector<RankInfo>& rank_infos = peers_.rank_infos;
    const std::vector<int> leaders = find_leaders(get_cpu_sets(rank_infos));
    for (size_t local_rank = 0; local_rank < rank_infos.size(); ++local_rank)
      rank_infos[local_rank].leader = rank_infos[leaders[local_rank]].rank;
  }

  // Ignores a client that has died since it joined: the segment rendezvous detects that.
  void send_peers(net::UnixSocket& socket, const ProcessToken& client_process) const {
    const Clock::time_point deadline = Clock::now() + 10s;
    const int file = peers_.file.get();
    bool is_connected = socket.send(JoinResponse{}, deadline, {&file, 1});
    for (size_t local_rank = 0; is_connected && local_rank < peers_.rank_infos.size();) {
      PeerBatch batch;
      std::vector<int> fds;
      for (RankInfo& rank_info : batch.rank_infos) {
        rank_info = peers_.rank_infos[local_rank];
        if (rank_info.process != client_process) fds.push_back(peers_.heaps[local_rank]->file().get());
        if (++local_rank == peers_.rank_infos.size()) break;
      }
      is_connected = socket.send(batch, deadline, fds);
    }
  }

  RankInfo self_;
  std::span<const RankInfo> expected_ranks_;
  JoinTracker tracker_;
  net::Poller poller_;
  std::list<Client> clients_;
  LocalPeers peers_;
};

}  // namespace

LocalPeers run_server(UniqueFd listener, const Secret& secret, const JoinRequest& request,
                      std::span<const RankInfo> expected_ranks,
                      const std::function<UniqueFd()>& create_file) {
  return LocalBootstrapServer(request, expected_ranks).run(std::move(listener), secret, create_file);
}

}  // namespace rankfold::local_bootstrap
