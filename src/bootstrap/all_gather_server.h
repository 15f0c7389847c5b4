#pragma once

#include "bootstrap/all_gather.h"
#include "net/rpc_server.h"

namespace rankfold {

// The server side of the out-of-band all-gather. Only its RpcServer's thread may use it.
class AllGatherServer {
 public:
  void handle_request(const std::shared_ptr<net::AcceptedConnection>& connection, const Json& message);
  // Fails the rounds that have timed out or lost a rank.
  void check_rounds();
  void fail_all_rounds(const Error& error);
  // Whether a job's bootstrap is over: its last round has completed, or a round has failed and expired.
  bool is_finished() const { return has_completed_ || (has_failed_ && rounds_.empty()); }

  // For an RpcServer that serves nothing else. With `stops_when_finished`, it exits once is_finished().
  net::RpcServer::Handlers make_handlers(bool stops_when_finished);

 private:
  struct Client {
    std::shared_ptr<net::AcceptedConnection> connection;
    std::string description;
    Json payload;
  };
  // A failed round is kept until its deadline, so that late ranks get its error.
  struct Round {
    JoinTracker tracker;
    std::map<int, Client> clients{};
    std::map<int, Client> previous_clients{};  // Of the round before, to detect a death between the two.
  };
  void reply_if_failed(const Round& round);
  void complete_round(const std::string& name, Round& round);

  std::map<std::string, Round> rounds_;
  bool has_completed_ = false;
  bool has_failed_ = false;
};

}  // namespace rankfold
