#include "comm/communicator.h"

#include <algorithm>
#include <format>

#include "fault/explanations.h"
#include "util/log.h"

namespace rankfold {
namespace {

constexpr rankfold_op kFirstPremulOp = 256;
constexpr size_t kMaxDefaultThreadCount = 8;  // More threads would only contend for the memory channels.
constexpr size_t kDefaultScratchBytes = 24 * kMiB;

// Each rank's cache-group leader. A rank does not know the cache topology of other hosts, and all ranks must
// select the same algorithm, so a multi-host communicator has a single group.
std::vector<int> get_cache_leaders(const BootstrapState& bootstrap) {
  std::vector<int> leaders;
  leaders.reserve(bootstrap.rank_infos.size());
  for (const RankInfo& rank_info : bootstrap.rank_infos)
    leaders.push_back(bootstrap.control_endpoint ? 0 : rank_info.leader);
  return leaders;
}

uint32_t get_window_size(const Settings& settings) {
  return settings.flow_control ? std::min(settings.window_size, shm::kSlotCount) : shm::kSlotCount;
}

size_t get_thread_count(const BootstrapState& bootstrap, const RankTopology& topology,
                        const Settings& settings, size_t max_default_count) {
  if (settings.thread_count > 0) return settings.thread_count;
  const LocalPeers& local_peers = bootstrap.local_peers;
  return std::min(
      get_core_share(get_cpu_sets(local_peers.rank_infos), topology.get_local_rank(bootstrap.rank),
                     get_min_cpu_quota(local_peers.rank_infos)),
      max_default_count);
}

}  // namespace

Communicator::Communicator(const UniqueId& unique_id, int rank, int size, const Settings& settings,
                           std::string name)
    : Communicator(bootstrap_communicator(unique_id, rank, size, settings), settings, std::move(name),
                   nullptr) {
  for (const auto& [setting, source] : settings.sources) {
    if (source != setting || !get_env(setting).empty()) log_detail("env", std::format("{} is set", source));
  }
  if (rank == 0 && planner_.filter().requests_switch_offload()) {
    log_info(std::format("{}={} names switch hardware; an equivalent software schedule is used instead",
                         settings.get_source("RANKFOLD_ALGO"), settings.algorithms));
  }
}

// Each rank derives the child's secret from the parent's, so a child needs no unique id.
Communicator::Communicator(Communicator& parent, const std::vector<int>& ranks, std::string_view child_id,
                           const Settings& settings, std::string name)
    : Communicator(
          bootstrap_subset(parent.bootstrap_, ranks, parent.bootstrap_.secret.derive(child_id), settings,
                           [&] { return find_lost_child_rank(parent.failure_detector_, ranks); }),
          settings, std::move(name), &parent) {
  set_network(parent.planner_.network());
}

Communicator::Communicator(BootstrapState bootstrap, const Settings& settings, std::string name,
                           const Communicator* parent)
    : rank_(bootstrap.rank),
      size_(static_cast<int>(bootstrap.rank_infos.size())),
      settings_(settings),
      bootstrap_(std::move(bootstrap)),
      planner_(RankTopology(bootstrap_.host_ids), get_cache_leaders(bootstrap_), bootstrap_.is_oversubscribed,
               settings_),
      local_connections_(*bootstrap_.segment, rank_,
                         planner_.topology().get_host_ranks(planner_.topology().get_host(rank_)),
                         get_window_size(settings_)),
      network_transport_(get_network_transport(bootstrap_)),
      remote_connections_(bootstrap_.control_endpoint ? network_transport_.make_connection_table(
                                                            bootstrap_, settings_, get_window_size(settings_),
                                                            settings_.buffer_bytes())
                                                      : nullptr),
      plan_context_{rank_,
                    planner_,
                    local_connections_,
                    remote_connections_.get(),
                    std::min(kDefaultScratchBytes, settings_.buffer_bytes()),
                    get_copy_profile(settings_.copy_profile)},
      flight_recorder_(local_connections_.get_rank_state(rank_)),
      error_state_(bootstrap_, local_connections_,
                   name.empty() ? "comm-" + bootstrap_.secret.get_public_id().substr(0, 8) : std::move(name)),
      call_logger_(error_state_, bootstrap_, settings_),
      thread_pool_(
          get_thread_count(bootstrap_, planner_.topology(), settings_,
                           parent != nullptr ? parent->thread_pool_.thread_count() : kMaxDefaultThreadCount)),
      collective_queue_(plan_context_, error_state_, thread_pool_),
      p2p_queues_(2 * bootstrap_.rank_infos.size()),
      failure_detector_(bootstrap_, local_connections_, remote_connections_.get(), error_state_),
      watchdog_config_{settings_.exec_timeout, std::string(settings_.get_source("RANKFOLD_EXEC_TIMEOUT")),
                       settings_.watchdog_interval} {
  if (is_log_topic_enabled("init"))
    log_info(std::format("{}: rank {} of {} on {} host(s), next rank over {} - Init COMPLETE",
                         error_state_.name(), rank_, size_, planner_.topology().host_count(),
                         get_transport_name((rank_ + 1) % size_)));
  if (!remote_connections_) return;
  bootstrap_.control_endpoint->add_handler(
      bootstrap_.secret.get_public_id(),
      {[this](net::AcceptedConnection& connection, const Json& request) {
         handle_request(connection, request);
       },
       [this](const Error& error) {
         error_state_.set_local_error(
             {error.status(), std::format("{}: {}", error_state_.format_rank(rank_), error.what())});
       }});
}

Communicator::~Communicator() {
  attributes_.clear();
  error_state_.local_state().has_left = true;
  if (!remote_connections_) return;
  if (!error_state_.has_failed()) flush_connections(*remote_connections_, failure_detector_);
  bootstrap_.control_endpoint->remove_handler(bootstrap_.secret.get_public_id());
  bootstrap_.control_endpoint->server().set_fd_watches(error_state_.local_state().wake_event, {});
}

// Also limits the send buffers to a few bandwidth-delay products. On a slow network, the kernel's default
// size would fill the switch's queues until it drops packets.
void Communicator::set_network(const NetworkModel& network) {
  constexpr double kRoundTripsInFlight = 4;
  constexpr double kMinSecondsInFlight = 2e-3;        // The rank may be descheduled for that long.
  constexpr double kMaxSendBufferBytes = 400 * kKiB;  // The limit with the default wmem_max.
  planner_.set_network(network);
  const double bytes_in_flight =
      network.bytes_per_second * std::max(kRoundTripsInFlight * 2 * network.latency, kMinSecondsInFlight);
  if (remote_connections_ && settings_.flow_control && bytes_in_flight <= kMaxSendBufferBytes)
    remote_connections_->limit_send_buffers(std::max(static_cast<size_t>(bytes_in_flight), 64 * kKiB));
}

// Runs on the control endpoint's thread. A request with a lane is for a data connection.
void Communicator::handle_request(net::AcceptedConnection& connection, const Json& request) {
  if (request.contains("lane")) {
    remote_connections_->handle_request(connection, request, size_);
    return error_state_.local_state().wake_event.notify();
  }
  // The requester may be waiting for data that was lost after this rank's call had completed.
  if (const auto loss = error_state_.has_failed() ? std::nullopt : remote_connections_->find_data_loss();
      loss && request.value("from", -1) == loss->rank) {
    error_state_.set_local_error(
        {RANKFOLD_PEER_LOST,
         std::format("{} is alive but disconnected from {} ({})", error_state_.format_rank(loss->rank),
                     error_state_.format_rank(rank_), loss->reason)});
  }
  connection.reply(failure_detector_.handle_status_request(request));
}

const char* Communicator::get_transport_name(int peer) const {
  return local_connections_.is_local(peer) ? "shm" : network_transport_.name;
}

void Communicator::release_buffers() {
  if (remote_connections_) remote_connections_->release_buffers();
}

bool Communicator::pause(Backoff& backoff) const {
  FutexEvent& wake_event = error_state_.local_state().wake_event;
  const bool is_check_due = backoff.pause(wake_event, is_oversubscribed(),
                                          remote_connections_ && network_transport_.poll_is_syscall);
  if (remote_connections_ && backoff.consume_armed_flag()) {
    bootstrap_.control_endpoint->server().set_fd_watches(wake_event, remote_connections_->get_fd_watches());
    if (remote_connections_->has_pending_rpc()) backoff.use_short_sleeps();
  }
  return is_check_due;
}

std::string Communicator::make_child_id(const std::string& description) {
  const std::lock_guard lock(mutex_);
  return std::format("{} number {}", description, child_counts_[description]++);
}

OrderingQueue& Communicator::get_p2p_queue(CollectiveSignature signature) {
  std::atomic<OrderingQueue*>& queue =
      p2p_queues_[2 * signature.root + (signature.collective == Collective::send ? 1 : 0)];
  if (queue == nullptr) {
    const std::lock_guard lock(mutex_);
    if (queue == nullptr)
      queue = allocated_p2p_queues_
                  .emplace_back(std::make_unique<OrderingQueue>(plan_context_, error_state_, thread_pool_))
                  .get();
  }
  return *queue;
}

bool Communicator::probe_message(int peer) {
  constexpr Lane kLane = Lane::point_to_point;
  return local_connections_.is_local(peer)
             ? local_connections_.recv_channel(make_peer_operand(peer, kLane)).has_message()
             : remote_connections_->get_connection(peer, kLane).recv_channel().has_message();
}

void Communicator::stop_probing(int peer) {
  if (!local_connections_.is_local(peer))
    remote_connections_->get_connection(peer, Lane::point_to_point).cancel_receive_watch();
}

void Communicator::abort() {
  error_state_.raise_error({RANKFOLD_ABORTED, "aborted by " + error_state_.format_rank(rank_)});
}

bool Communicator::is_idle() const {
  const std::lock_guard lock(mutex_);
  return collective_queue_.completed_count == collective_queue_.issued_count &&
         std::ranges::all_of(allocated_p2p_queues_, [](const std::unique_ptr<OrderingQueue>& queue) {
           return queue->completed_count == queue->issued_count;
         });
}

rankfold_traffic Communicator::get_traffic() const {
  const std::lock_guard lock(mutex_);
  rankfold_traffic total = collective_queue_.executor.traffic();
  for (const auto& queue : allocated_p2p_queues_) {
    const rankfold_traffic& traffic = queue->executor.traffic();
    total.inline_bytes += traffic.inline_bytes;
    total.staged_bytes += traffic.staged_bytes;
    total.direct_bytes += traffic.direct_bytes;
    total.tcp_bytes += traffic.tcp_bytes;
  }
  return total;
}

rankfold_op Communicator::create_premul_op(PremulFactor factor) {
  const std::lock_guard lock(mutex_);
  auto slot = std::find(premul_factors_.begin(), premul_factors_.end(), std::nullopt);
  if (slot == premul_factors_.end()) slot = premul_factors_.emplace(slot);
  *slot = factor;
  return kFirstPremulOp + static_cast<rankfold_op>(slot - premul_factors_.begin());
}

size_t Communicator::get_premul_index(rankfold_op op) const {
  const size_t index = static_cast<size_t>(op) - kFirstPremulOp;
  if (index >= premul_factors_.size() || !premul_factors_[index]) {
    throw_invalid_argument(
        "op={} is not an operator; use a constant such as RANKFOLD_SUM, or one created on this communicator",
        op);
  }
  return index;
}

PremulFactor Communicator::get_premul_factor(rankfold_op op) const {
  const std::lock_guard lock(mutex_);
  return *premul_factors_[get_premul_index(op)];
}

void Communicator::destroy_premul_op(rankfold_op op) {
  const std::lock_guard lock(mutex_);
  premul_factors_[get_premul_index(op)].reset();
}

}  // namespace rankfold
