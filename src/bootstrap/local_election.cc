#include "bootstrap/local_election.h"

#include <thread>

#include "util/error.h"

namespace rankfold {

LocalElection elect_local_server(std::string_view prefix, const Secret& secret, const RankInfo& self,
                                 Clock::time_point deadline) {
  using namespace std::chrono_literals;
  const std::string name = std::string(prefix) + secret.get_public_id();
  // A server that is merely slow still gets to report which ranks are missing.
  const Clock::time_point extended_deadline = std::min(deadline, Clock::time_point::max() - 2s) + 2s;
  do {
    if (UniqueFd listener = net::UnixSocket::listen(name)) return {std::move(listener), {}, self};
    net::UnixSocket connection = net::UnixSocket::connect(name, secret, extended_deadline);
    if (RankInfo server; connection && connection.receive(server, extended_deadline))
      return {{}, std::move(connection), server};
    std::this_thread::sleep_for(1ms);
  } while (Clock::now() < deadline);
  throw_error(RANKFOLD_TIMEOUT,
              "rank {} could not join within RANKFOLD_CONNECT_TIMEOUT: the process listening on @{} does not "
              "authenticate as a rank of this job and Rankfold version; `ss -xlp` shows its pid",
              self.rank, name);
}

}  // namespace rankfold
