#include "bootstrap/node_discovery.h"

#include <atomic>

#include "bootstrap/local_bootstrap.h"
#include "bootstrap/local_election.h"
#include "net/acceptor.h"
#include "util/error.h"
#include "util/process.h"

namespace rankfold {

struct NodeDiscovery::Server {
  Server(const Secret& secret, const RankInfo& self, UniqueFd listener)
      : listener_fd(listener.get()),
        acceptor(poller, secret, net::Listeners::from_socket(std::move(listener)),
                 {.on_authenticated =
                      [self](net::FramedSocket socket) { net::UnixSocket(socket.release()).send(self); },
                  .max_pending = kMaxRanksPerHost}),
        thread("rankfold-node", [this] { serve_host_id(); }) {}

  void serve_host_id() try {
    while (!is_stopping) poller.dispatch_events(Clock::time_point::max());
  } catch (const Error&) {
    stop();  // The other ranks then fail to connect, and report it.
  }

  void stop() {
    is_stopping = true;
    shutdown(listener_fd, SHUT_RDWR);  // Also wakes the thread.
  }

  int listener_fd;
  std::atomic<bool> is_stopping{false};
  net::Poller poller;
  net::Acceptor acceptor;
  BackgroundThread thread;
};

NodeDiscovery::NodeDiscovery(const Secret& secret, const RankInfo& self, Clock::time_point deadline) {
  // The name changes with the protocol. Ranks of incompatible versions then elect separate servers, and go on
  // to the TCP rendezvous, which reports the version mismatch.
  LocalElection election = elect_local_server("rankfold-node-", secret, self, deadline);
  host_id_ = election.server.rank;
  if (election.listener) server_ = std::make_unique<Server>(secret, self, std::move(election.listener));
}

NodeDiscovery::~NodeDiscovery() {
  if (server_) server_->stop();
}

}  // namespace rankfold
