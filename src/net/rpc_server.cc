#include "net/rpc_server.h"

#include <sys/eventfd.h>

#include <algorithm>
#include <thread>

namespace rankfold::net {
namespace {

using namespace std::chrono_literals;

constexpr auto kTransferTimeout = 30s;  // For reading a request or sending a reply.
constexpr auto kTickInterval = 50ms;
constexpr size_t kMaxRequestBytes = 64 << 10;

}  // namespace

void AcceptedConnection::set_state(State state) {
  state_ = state;
  deadline_ = state == State::handling_request ? Clock::time_point::max() : Clock::now() + kTransferTimeout;
  if (!registration_) return;
  registration_->set_events(state == State::reading_request ? EPOLLIN
                            : state == State::sending_reply ? EPOLLOUT
                                                            : EPOLLRDHUP);
}

void AcceptedConnection::reply(const Json& message) { reply_text(to_json_string(message)); }

void AcceptedConnection::reply_text(std::string_view json, bool keep_alive) {
  if (state_ != State::handling_request) return;
  keep_alive_ = keep_alive;
  socket_.queue_text(json);
  set_state(State::sending_reply);
}

UniqueFd AcceptedConnection::release_socket() {
  state_ = State::closed;
  registration_.reset();
  return socket_.release();
}

UniqueFd AcceptedConnection::reply_and_release_socket(const Json& message) {
  reply(message);
  try {
    socket_.flush();
  } catch (const FramedSocket::ConnectionError&) {  // The socket's new owner gets the error on its next call.
  }
  return release_socket();
}

RpcServer::EventLoop::EventLoop(int wake_fd)
    : wake_registration(poller, wake_fd, EPOLLIN,
                        [wake_fd] {
                          eventfd_t count = 0;
                          eventfd_read(wake_fd, &count);
                        }),
      notifier(poller) {}

RpcServer::RpcServer(const Secret& secret, Listeners listeners, Handlers handlers)
    : handlers_(std::move(handlers)), wake_fd_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (!wake_fd_) throw_system_error("create an eventfd");
  loop_ = std::make_unique<EventLoop>(wake_fd_.get());
  loop_->acceptor.emplace(
      loop_->poller, secret, std::move(listeners),
      Acceptor::Options{
          .on_authenticated = [this](FramedSocket socket) { add_connection(std::move(socket)); },
          .will_free_fd =
              [this] {
                return has_connection_in(State::reading_request) || has_connection_in(State::sending_reply);
              }});
  thread_.emplace("rankfold-server", [this] { run(); });
}

RpcServer::~RpcServer() {
  is_stopping_ = true;
  wake();
  thread_.reset();
}

// NOLINTNEXTLINE(readability-make-member-function-const): it changes the eventfd's counter.
void RpcServer::wake() { eventfd_write(wake_fd_.get(), 1); }

void RpcServer::set_fd_watches(FutexEvent& wake_event, std::vector<FdWatch> watches) {
  loop_->notifier.set_watches(wake_event, std::move(watches));
}

bool RpcServer::has_connection_in(State state) const {
  return std::ranges::contains(connections_, state, &AcceptedConnection::state_);
}

void RpcServer::run() {
  // Queued replies are sent even after the listeners close, because their clients block on them.
  while (loop_->acceptor || has_connection_in(State::sending_reply)) {
    try {
      process_events();
      if (is_stopping_ || !handlers_.on_tick()) loop_->acceptor.reset();
    } catch (const std::exception&) {
      handlers_.on_error(get_current_error());
      std::this_thread::sleep_for(kTickInterval);
      if (is_stopping_) break;
    }
  }
  for (const auto& connection : connections_) connection->release_socket();  // Handlers may still hold them.
  connections_.clear();
  loop_.reset();
  has_exited_ = true;
}

void RpcServer::process_events() {
  std::optional<Acceptor>& acceptor = loop_->acceptor;
  const bool is_idle = connections_.empty() && !(acceptor && acceptor->has_pending());
  loop_->poller.dispatch_events(Clock::now() + (is_idle ? Clock::duration(1h) : kTickInterval));
  if (acceptor) acceptor->close_expired();
  const Clock::time_point now = Clock::now();
  for (const auto& connection : connections_) {
    if (now > connection->deadline_) connection->release_socket();
  }
  connections_.remove_if([](const auto& connection) { return connection->is_closed(); });
}

void RpcServer::add_connection(FramedSocket socket) {
  // The list's element outlives the registration: only closed connections are removed.
  const auto& connection = connections_.emplace_back(new AcceptedConnection(std::move(socket)));
  connection->registration_.emplace(loop_->poller, connection->socket_.get(), EPOLLIN,
                                    [this, &connection] { advance_connection(connection); });
  connection->set_state(State::reading_request);
}

void RpcServer::advance_connection(const std::shared_ptr<AcceptedConnection>& connection) try {
  FramedSocket& socket = connection->socket_;
  const State& state = connection->state_;
  if (state == State::handling_request) throw FramedSocket::ConnectionError{0};  // The event is EPOLLRDHUP.
  if (Json request; state == State::reading_request && socket.read_json(request, kMaxRequestBytes)) {
    connection->set_state(State::handling_request);
    handlers_.on_request(connection, request);
  }
  if (state != State::sending_reply || !socket.flush()) return;
  if (connection->keep_alive_) {
    connection->set_state(State::reading_request);
  } else {
    connection->release_socket();
  }
} catch (const FramedSocket::ConnectionError&) {
  connection->release_socket();
} catch (const Json::exception&) {
  connection->release_socket();
}

}  // namespace rankfold::net
