#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <typeinfo>
#include <vector>

#include "bootstrap/bootstrap.h"
#include "comm/network_transport.h"
#include "comm/validated_settings.h"
#include "executor/executor.h"
#include "fault/watchdog.h"
#include "trace/call_logger.h"
#include "util/process.h"

namespace rankfold {

// Calls that use the same connections run one at a time, in the order of their sequence numbers. A
// communicator has one queue for collectives, and one per peer and direction for point-to-point calls.
struct OrderingQueue {
  OrderingQueue(const PlanContext& plan_context, ErrorState& error_state, ThreadPool& thread_pool)
      : executor(plan_context, error_state, thread_pool) {}
  std::atomic<uint64_t> issued_count{0};     // The last sequence number assigned.
  std::atomic<uint64_t> completed_count{0};  // The sequence number of the last call that completed or failed.
  Executor executor;
  std::optional<Watchdog> watchdog;  // Set while the running call is blocked.
  std::optional<TracedCall> traced_call;
};

// A rank's factor for a pre-multiplied sum.
struct PremulFactor {
  double real = 1;
  std::optional<int64_t> integer;  // Empty if the factor is not valid for integer types.
};

class Communicator {
 public:
  // Both constructors return when all ranks have joined. If `name` is empty, one is generated.
  Communicator(const UniqueId& unique_id, int rank, int size, const Settings& settings, std::string name);
  // A child of `parent`. All of `ranks` pass the same `child_id`, which must be unique within `parent`.
  Communicator(Communicator& parent, const std::vector<int>& ranks, std::string_view child_id,
               const Settings& settings, std::string name);
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator();

  int rank() const { return rank_; }
  int size() const { return size_; }
  const std::string& name() const { return error_state_.name(); }
  int get_global_rank(int rank) const { return bootstrap_.rank_infos[rank].global_rank; }
  const char* get_transport_name(int peer) const;
  rankfold_traffic get_traffic() const;
  bool is_oversubscribed() const { return planner_.context().is_oversubscribed; }
  const Settings& settings() const { return settings_; }
  const Planner& planner() const { return planner_; }
  void set_network(const NetworkModel& network);

  ErrorState& error_state() { return error_state_; }
  FlightRecorder& flight_recorder() { return flight_recorder_; }
  FailureDetector& failure_detector() { return failure_detector_; }
  const WatchdogConfig& watchdog_config() const { return watchdog_config_; }
  void set_timeout(double seconds) { watchdog_config_.timeout = seconds; }
  CallLogger& call_logger() { return call_logger_; }

  // Whether this process is a forked child of the one that created the communicator.
  bool is_inherited() const { return fork_generation_ != fork_generation; }
  void throw_if_inherited() const {
    if (is_inherited())
      throw_invalid_argument(
          "this communicator belongs to the parent of this forked process; create a new one");
  }

  OrderingQueue& get_queue(CollectiveSignature signature) {
    return is_point_to_point(signature.collective) ? get_p2p_queue(signature) : collective_queue_;
  }
  // Whether every issued call has completed or failed.
  bool is_idle() const;
  // Spins, yields or sleeps until a connection may have progressed. Returns true if a watchdog check is due.
  bool pause(Backoff& backoff) const;
  // Whether a receive from `peer` would find a message. No receive from `peer` may be in progress.
  bool probe_message(int peer);
  void stop_probing(int peer);

  // After a failure, makes the network transport drop its references to user buffers.
  void release_buffers();
  void abort();

  // Returns `description` with a count of its earlier uses. The child's ranks count alike, so they agree.
  std::string make_child_id(const std::string& description);

  rankfold_op create_premul_op(PremulFactor factor);
  PremulFactor get_premul_factor(rankfold_op op) const;
  void destroy_premul_op(rankfold_op op);

  // The state that a higher layer keeps per communicator, like an MPI attribute. It is constructed from
  // `args` on first use, and destroyed before the rest of the communicator.
  template <class Attribute, class... Args>
  Attribute& get_attribute(Args&... args) {
    const std::lock_guard lock(mutex_);
    std::shared_ptr<void>& attribute = attributes_[&typeid(Attribute)];
    if (!attribute) attribute = std::make_shared<Attribute>(args...);
    return *static_cast<Attribute*>(attribute.get());
  }

 private:
  Communicator(BootstrapState bootstrap, const Settings& settings, std::string name,
               const Communicator* parent);
  void handle_request(net::AcceptedConnection& connection, const Json& request);
  OrderingQueue& get_p2p_queue(CollectiveSignature signature);
  size_t get_premul_index(rankfold_op op) const;

  uint32_t fork_generation_ = fork_generation;
  int rank_;
  int size_;
  Settings settings_;
  BootstrapState bootstrap_;
  Planner planner_;
  shm::ConnectionTable local_connections_;
  const NetworkTransport& network_transport_;
  std::unique_ptr<transport::ConnectionTable> remote_connections_;  // Null if all ranks are on one host.
  PlanContext plan_context_;
  FlightRecorder flight_recorder_;
  ErrorState error_state_;
  CallLogger call_logger_;
  ThreadPool thread_pool_;
  OrderingQueue collective_queue_;
  std::vector<std::atomic<OrderingQueue*>> p2p_queues_;  // By peer and direction; null until first use.
  FailureDetector failure_detector_;
  WatchdogConfig watchdog_config_;

  mutable std::mutex mutex_;  // Guards the members below.
  std::vector<std::unique_ptr<OrderingQueue>> allocated_p2p_queues_;
  std::vector<std::optional<PremulFactor>> premul_factors_;
  std::map<std::string, uint64_t> child_counts_;  // By description.
  std::map<const std::type_info*, std::shared_ptr<void>> attributes_;
};

}  // namespace rankfold
