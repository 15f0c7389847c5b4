#include "net/rpc_client.h"

#include <algorithm>
#include <format>
#include <system_error>

#include "util/error.h"
#include "util/text.h"

namespace rankfold::net {
namespace {

using namespace std::chrono_literals;

constexpr auto kAttemptStagger = 25ms;
constexpr auto kRetryDelay = 50ms;
// A listener with a full backlog drops SYNs silently, and the kernel's own retry would take seconds.
constexpr auto kInitialAttemptTimeout = 100ms;
constexpr Clock::duration kMaxAttemptTimeout = 3s;
constexpr int kMaxResets = 40;
constexpr size_t kMaxReplyBytes = size_t{256} << 20;
constexpr Clock::time_point kNever = Clock::time_point::max();

// Expands each link-local address to one per local interface. An address that this host also has, such as
// docker0's, probably leads back here, so it sorts last.
std::vector<Address> order_addresses(const std::vector<Address>& addresses) {
  if (addresses.size() == 1 && !addresses[0].is_link_local()) return addresses;
  const std::vector<Interface> interfaces = list_interfaces();
  std::vector<Address> ordered;
  for (Address address : addresses) {
    if (!address.is_link_local() || address.scope != 0) {
      ordered.push_back(address);
      continue;
    }
    for (const Interface& interface : interfaces) {
      address.scope = interface.address.scope;
      if (interface.address.is_link_local()) ordered.push_back(address);
    }
  }
  const auto is_remote = [&](const Address& address) {
    return !address.is_link_local() && std::ranges::none_of(interfaces, [&](const Interface& interface) {
      return interface.address.has_same_ip(address);
    });
  };
  std::stable_partition(ordered.begin(), ordered.end(), is_remote);
  return ordered;
}

}  // namespace

RpcClient::RpcClient(Target target, Json request)
    : target_(std::move(target)), request_(std::move(request)) {}

// Listing the interfaces needs a descriptor, so this runs in step(), whose callers handle EMFILE.
void RpcClient::create_routes() {
  Clock::time_point start_time = Clock::now();
  for (const Address& address : order_addresses(target_.addresses)) {
    routes_.push_back({address, start_time, kInitialAttemptTimeout});
    start_time += kAttemptStagger;
  }
  target_.addresses.clear();
}

void RpcClient::record_outcome(Route& route, std::string outcome, bool is_retryable) {
  route.outcome = std::move(outcome);
  route.next_attempt = is_retryable ? Clock::now() + kRetryDelay : kNever;
}

void RpcClient::record_error(Route& route, int error) {
  const bool is_disconnect = error == 0 || error == ECONNRESET || error == ECONNABORTED || error == EPIPE;
  const bool has_no_route = error == ENETUNREACH || error == EHOSTUNREACH || error == ETIMEDOUT;
  was_refused_ |= error == ECONNREFUSED;
  record_outcome(route, error == 0 ? "connection closed by peer" : std::generic_category().message(error),
                 target_.retries_refused || (has_no_route && target_.was_reached) ||
                     (is_disconnect && ++route.reset_count < kMaxResets));
}

void RpcClient::start_attempt(Route& route, Clock::time_point now) {
  UniqueFd socket = open_socket(route.address);
  if (!socket && (errno == EMFILE || errno == ENFILE)) throw_system_error("open a connection");
  const sockaddr_storage address = route.address.to_sockaddr();
  if (!socket || (connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 &&
                  errno != EINPROGRESS)) {
    return record_error(route, errno);
  }
  // The previous attempt on this route may only be slow, so it is kept. An older one is closed.
  if (std::ranges::count(attempts_, &route, &Attempt::route) > 1)
    attempts_.erase(std::ranges::find(attempts_, &route, &Attempt::route));
  const Attempt& attempt =
      attempts_.emplace_back(Handshake(Handshake::Role::client, target_.secret, std::move(socket)), &route);
  // Exponential backoff, with jitter so that ranks do not retry in lockstep.
  route.next_attempt = now + route.timeout + route.timeout * attempt.handshake.nonce()[0] / 256;
  route.timeout = std::min(2 * route.timeout, kMaxAttemptTimeout);
}

// Returns false if `attempt` has failed.
bool RpcClient::advance_attempt(Attempt& attempt) try {
  Route& route = *attempt.route;
  const Handshake::Status status = attempt.handshake.advance();
  was_accepted_ |= attempt.handshake.has_sent_hello();
  if (attempt.handshake.has_received_hello()) route.next_attempt = kNever;
  switch (status) {
    case Handshake::Status::authenticated:
      reached_address_ = route.address;
      return true;
    case Handshake::Status::in_progress:
      return true;
    case Handshake::Status::denied:
      record_outcome(route, "this host is not on its whitelist", false);
      break;
    case Handshake::Status::wrong_protocol:
      record_outcome(route, "not a Rankfold server", target_.retries_refused);
      break;
    case Handshake::Status::wrong_secret:
      has_secret_mismatch_ = true;
      record_outcome(route, "it has a different secret", false);
      break;
  }
  was_refused_ = true;
  return false;
} catch (const FramedSocket::ConnectionError& connection_error) {
  was_accepted_ |= attempt.handshake.has_sent_hello();
  record_error(*attempt.route, connection_error.error);
  return false;
}

void RpcClient::advance_request() try {
  if (get_socket().flush() && get_socket().read_json(reply_, kMaxReplyBytes)) state_ = State::done;
} catch (const FramedSocket::ConnectionError&) {
  attempts_.front().route->outcome = "connection closed after the request";
  state_ = State::failed;
}

void RpcClient::send_next_request(const Json& request) {
  get_socket().queue_json(request);
  state_ = State::in_progress;
}

RpcClient::State RpcClient::step() {
  if (!target_.addresses.empty()) create_routes();
  if (state_ == State::in_progress && !reached_address_) {
    const Clock::time_point now = Clock::now();
    for (Route& route : routes_) {
      const bool can_start_early = attempts_.empty() && route.outcome == kNoAnswer;
      if (route.next_attempt != kNever && (can_start_early || now >= route.next_attempt))
        start_attempt(route, now);
    }
    for (auto attempt = attempts_.begin(); attempt != attempts_.end() && !reached_address_;) {
      attempt = advance_attempt(*attempt) ? std::next(attempt) : attempts_.erase(attempt);
      if (!reached_address_) continue;
      attempts_.erase(attempt, attempts_.end());
      attempts_.erase(attempts_.begin(), std::prev(attempts_.end()));
      get_socket().queue_json(request_);
      attempts_.front().route->outcome = "no reply";
    }
    const auto is_exhausted = [](const Route& route) { return route.next_attempt == kNever; };
    if (attempts_.empty() && std::ranges::all_of(routes_, is_exhausted)) state_ = State::failed;
  }
  if (state_ == State::in_progress && reached_address_) advance_request();
  return state_;
}

void RpcClient::run(std::span<RpcClient> clients, Clock::time_point deadline) {
  for (bool is_expired = false;;) {
    std::vector<pollfd> poll_fds;
    Clock::time_point wake_time = deadline;
    bool is_in_progress = false;
    for (RpcClient& client : clients) {
      if (client.step() != State::in_progress) continue;
      is_in_progress = true;
      for (Attempt& attempt : client.attempts_) {
        const FramedSocket& socket = attempt.handshake.socket();
        poll_fds.push_back({socket.get(), socket.get_poll_events(), 0});
      }
      if (client.reached_address_) continue;
      for (const Route& route : client.routes_) wake_time = std::min(wake_time, route.next_attempt);
    }
    if (!is_in_progress || is_expired) return;
    poll_until(poll_fds, wake_time);
    is_expired = Clock::now() >= deadline;
  }
}

std::string RpcClient::describe_attempts() const {
  if (!target_.addresses.empty()) return "no address (out of file descriptors)";
  std::vector<std::string> outcomes;
  for (const Route& route : routes_)
    outcomes.push_back(std::format("{} ({})", to_string(route.address), route.outcome));
  return outcomes.empty() ? "no address that this host can use" : join(outcomes, ", ");
}

}  // namespace rankfold::net
