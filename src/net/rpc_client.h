#pragma once

#include <list>
#include <span>
#include <vector>

#include "net/address.h"
#include "net/handshake.h"

namespace rankfold::net {

// A non-blocking request to an RpcServer that may have several addresses. Connection attempts to them are
// staggered, as in Happy Eyeballs, and the first connection to authenticate carries the request.
class RpcClient {
 public:
  struct Target {
    Secret secret;
    std::vector<Address> addresses;
    bool retries_refused = false;  // The server may not be listening yet, so retry every connection error.
    bool was_reached = false;      // The server was reachable before, so retry routing errors as transient.
  };
  enum class State { in_progress, done, failed };

  RpcClient(Target target, Json request);

  // Makes as much progress as possible without blocking.
  State step();
  // Reuses the connection. Requires State::done, and a server that replied with keep_alive.
  void send_next_request(const Json& request);
  // Steps `clients` until none is in progress or `deadline` has passed.
  static void run(std::span<RpcClient> clients, Clock::time_point deadline);

  State state() const { return state_; }
  const Json& reply() const { return reply_; }
  // The address at which the server authenticated, if it did.
  const std::optional<Address>& reached_address() const { return reached_address_; }
  UniqueFd release_socket() { return get_socket().release(); }
  // Each address with its latest outcome, for error messages.
  std::string describe_attempts() const;
  // Whether a TCP connection was established. The server's kernel does that even if its process is stopped.
  bool was_accepted() const { return was_accepted_; }
  // Whether a host showed that the server is absent: it refused the connection, or the handshake failed.
  bool was_refused() const { return was_refused_; }
  // Whether the connection broke after the server had authenticated, which shows that it was alive.
  bool was_reset() const { return state_ == State::failed && reached_address_; }
  bool has_secret_mismatch() const { return has_secret_mismatch_; }

 private:
  static constexpr std::string_view kNoAnswer = "no answer";  // `rankfold doctor` matches this text.

  struct Route {
    Address address;
    Clock::time_point next_attempt;
    Clock::duration timeout;
    std::string outcome{kNoAnswer};
    int reset_count = 0;
  };
  struct Attempt {
    Handshake handshake;
    Route* route;
  };

  FramedSocket& get_socket() { return attempts_.front().handshake.socket(); }
  void create_routes();
  void start_attempt(Route& route, Clock::time_point now);
  bool advance_attempt(Attempt& attempt);
  static void record_outcome(Route& route, std::string outcome, bool is_retryable);
  void record_error(Route& route, int error);
  void advance_request();

  Target target_;  // create_routes() consumes its addresses.
  Json request_;
  State state_ = State::in_progress;
  std::list<Route> routes_;
  std::list<Attempt> attempts_;  // Once an attempt has authenticated, only that one.
  std::optional<Address> reached_address_;
  bool was_accepted_ = false;
  bool was_refused_ = false;
  bool has_secret_mismatch_ = false;
  Json reply_;
};

}  // namespace rankfold::net
