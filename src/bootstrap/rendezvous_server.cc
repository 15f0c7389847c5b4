#include "bootstrap/rendezvous_server.h"

#include <algorithm>
#include <list>
#include <thread>

#include "bootstrap/all_gather_server.h"

namespace rankfold {
namespace {

class RendezvousServer {
 public:
  RendezvousServer(const Secret& secret, net::Listeners listeners)
      : job_id_(secret.get_public_id()),
        server_(secret, std::move(listeners), all_gather_server_.make_handlers(true)) {
    server_.detach();  // The program need not make any later call that could join the thread.
  }

  // Both are false in a forked child, which has the object but not the thread.
  bool is_serving(const std::string& job_id) const {
    return generation_ == fork_generation && job_id_ == job_id && !server_.has_exited();
  }
  bool can_be_destroyed() const { return generation_ == fork_generation && server_.has_exited(); }

 private:
  uint32_t generation_ = fork_generation;
  std::string job_id_;
  AllGatherServer all_gather_server_;
  net::RpcServer server_;
};

std::mutex servers_mutex;

// Never destroyed, since servers may still run at exit.
std::list<RendezvousServer>& get_servers() {
  static auto* const servers = new std::list<RendezvousServer>;
  return *servers;
}

}  // namespace

void start_rendezvous_server(const Secret& secret, net::Listeners listeners) {
  const std::lock_guard lock(servers_mutex);
  get_servers().remove_if([](const RendezvousServer& server) { return server.can_be_destroyed(); });
  get_servers().emplace_back(secret, std::move(listeners));
}

void wait_for_rendezvous_server(const Secret& secret) {
  using namespace std::chrono_literals;
  const auto is_serving = [job_id = secret.get_public_id()] {
    const std::lock_guard lock(servers_mutex);
    return std::ranges::any_of(get_servers(), [&](const auto& server) { return server.is_serving(job_id); });
  };
  for (const auto deadline = Clock::now() + 2s; is_serving() && Clock::now() < deadline;)
    std::this_thread::sleep_for(5ms);
}

}  // namespace rankfold
