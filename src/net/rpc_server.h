#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <mutex>
#include <vector>

#include "net/acceptor.h"
#include "net/fd_notifier.h"
#include "util/error.h"
#include "util/process.h"

namespace rankfold::net {

// An authenticated connection of an RpcServer. Only the server's thread may use it.
class AcceptedConnection {
 public:
  // Queues the reply to the current request, and closes the connection once it is sent.
  void reply(const Json& message);
  // The same for serialized JSON. With `keep_alive`, the connection stays open for another request.
  void reply_text(std::string_view json, bool keep_alive = false);
  // Takes the socket from the server. Discarding the result closes the connection.
  UniqueFd release_socket();
  // `message` must fit in the send buffer of a new socket.
  UniqueFd reply_and_release_socket(const Json& message);
  bool is_closed() const { return state_ == State::closed; }

 private:
  friend class RpcServer;
  enum class State { reading_request, handling_request, sending_reply, closed };
  explicit AcceptedConnection(FramedSocket socket) : socket_(std::move(socket)) {}
  void set_state(State state);

  FramedSocket socket_;
  std::optional<Poller::Registration> registration_;
  State state_ = State::reading_request;
  bool keep_alive_ = false;
  Clock::time_point deadline_;
};

// A thread that authenticates clients and passes their JSON requests to a handler.
class RpcServer {
 public:
  // All run on the server's thread.
  struct Handlers {
    // May keep the connection and reply later.
    std::function<void(const std::shared_ptr<AcceptedConnection>&, const Json& request)> on_request;
    // Runs after each batch of events, and periodically while connections are open. If it returns false, the
    // server closes its listeners, and its thread exits once the queued replies are sent.
    std::function<bool()> on_tick;
    std::function<void(const Error&)> on_error;
  };

  RpcServer(const Secret& secret, Listeners listeners, Handlers handlers);
  RpcServer(const RpcServer&) = delete;
  RpcServer& operator=(const RpcServer&) = delete;
  ~RpcServer();

  bool has_exited() const { return has_exited_; }
  // Detaches the thread. The server may then be destroyed only once has_exited().
  void detach() { thread_->detach(); }
  // Makes the thread run on_tick. Thread-safe.
  void wake();
  // See FdNotifier::set_watches(). Not for a server whose on_tick returns false.
  void set_fd_watches(FutexEvent& wake_event, std::vector<FdWatch> watches);

 private:
  using State = AcceptedConnection::State;
  // The descriptors that are closed when the thread exits, since a detached server outlives it.
  struct EventLoop {
    explicit EventLoop(int wake_fd);
    Poller poller;
    Poller::Registration wake_registration;
    FdNotifier notifier;
    std::optional<Acceptor> acceptor;
  };

  void run();
  void process_events();
  void add_connection(FramedSocket socket);
  void advance_connection(const std::shared_ptr<AcceptedConnection>& connection);
  bool has_connection_in(State state) const;

  Handlers handlers_;
  UniqueFd wake_fd_;
  std::unique_ptr<EventLoop> loop_;
  std::list<std::shared_ptr<AcceptedConnection>> connections_;
  std::atomic<bool> is_stopping_{false};
  std::atomic<bool> has_exited_{false};
  std::optional<BackgroundThread> thread_;
};

}  // namespace rankfold::net
