#include "transport/verbs/rdma_context.h"

#include <sys/resource.h>

#include <filesystem>
#include <format>
#include <fstream>

#include "topology/locality.h"

namespace rankfold::verbs {
namespace {

constexpr size_t kMaxLockTestBytes = 64 * kMiB;

struct Candidate {
  Endpoint endpoint;
  std::shared_ptr<const Device> device;
  std::pair<bool, double> cost;  // Whether it is on another NUMA node; the negated link rate.
};

std::pair<bool, double> get_port_cost(const ibv_device& device, int port) {
  double rate = 0;
  std::ifstream(std::format("{}/ports/{}/rate", device.ibdev_path, port)) >> rate;
  return {is_on_remote_numa_node(device.ibdev_path), -rate};
}

std::vector<Gid> read_gid_table(ibv_context* context, uint8_t port, int length) {
  std::vector<Gid> table;
  for (int index = 0; index < std::min(length, 256); ++index) {
    ibv_gid_entry entry{};
    if (VERB(_ibv_query_gid_ex)(context, port, index, &entry, 0, sizeof entry) != 0) continue;
    table.push_back(
        {std::to_array(entry.gid.raw), static_cast<uint8_t>(index), entry.gid_type == IBV_GID_TYPE_ROCE_V2});
  }
  return table;
}

// Appends each port of `hca` to `candidates`, or the reason why it is unusable to `errors`.
void add_candidates(ibv_device& hca, const PortFilter& filter, std::vector<Candidate>& candidates,
                    std::vector<std::string>& errors) try {
  const auto device = std::make_shared<Device>();
  device->context = adopt_or_throw(VERB(ibv_open_device)(&hca), std::format("open {}", hca.name));
  device->domain = adopt_or_throw(VERB(ibv_alloc_pd)(device->context.get()), std::format("use {}", hca.name));
  ibv_device_attr info{};
  check_verb(VERB(ibv_query_device)(device->context.get(), &info), std::format("query {}", hca.name));
  for (uint8_t port = 1; port <= info.phys_port_cnt; ++port) {
    ibv_port_attr state{};
    VERB(ibv_query_port)(device->context.get(), port, reinterpret_cast<_compat_ibv_port_attr*>(&state));
    const bool is_infiniband = state.link_layer != IBV_LINK_LAYER_ETHERNET;
    const auto gid =
        filter.select_gid(read_gid_table(device->context.get(), port, state.gid_tbl_len), is_infiniband);
    const char* const error_message =
        !filter.is_allowed(hca.name, port)       ? "is not in RANKFOLD_RDMA_HCA or NCCL_IB_HCA"
        : hca.transport_type != IBV_TRANSPORT_IB ? "is neither InfiniBand nor RoCE"
        : state.state != IBV_PORT_ACTIVE         ? "is down"
        : !gid                                   ? "has no GID that matches the settings"
                                                 : nullptr;
    if (error_message != nullptr) {
      errors.push_back(std::format("port {}:{} {}", hca.name, port, error_message));
      continue;
    }
    const bool needs_global_header = !is_infiniband || (state.flags & IBV_QPF_GRH_REQUIRED) != 0;
    const Endpoint endpoint{hca.name,         port, is_infiniband, needs_global_header, state.lid,
                            state.active_mtu, *gid};
    candidates.push_back({endpoint, device, get_port_cost(hca, port)});
  }
} catch (const Error& error) {
  errors.emplace_back(error.what());
}

}  // namespace

VerbsPtr<ibv_mr> Device::register_memory(std::span<std::byte> memory, bool allows_remote_write) const {
  return VerbsPtr<ibv_mr>(
      VERB(ibv_reg_mr)(domain.get(), memory.data(), memory.size(),
                       allows_remote_write ? IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE : 0));
}

RdmaContext::RdmaContext(const Settings& settings, int rank) : settings_(settings) {
  // Otherwise a host without RDMA devices would be told to install libibverbs.
  std::error_code error_code;
  if (std::filesystem::is_empty("/sys/class/infiniband", error_code) || error_code)
    throw_error(RANKFOLD_SYSTEM_ERROR, "there is no RDMA device");
  // Before Linux 5.12, a fork would otherwise take the pages of the device's queues from the parent.
  VERB(ibv_fork_init)();
  int count = 0;
  const VerbsPtr<ibv_device*> devices(VERB(ibv_get_device_list)(&count));
  const PortFilter filter(settings);
  std::vector<Candidate> candidates;
  std::vector<std::string> errors;
  for (ibv_device* device : std::span(devices.get(), devices ? count : 0))
    add_candidates(*device, filter, candidates, errors);
  if (candidates.empty() && errors.empty()) {
    throw_error(
        RANKFOLD_SYSTEM_ERROR,
        "no RDMA device can be opened; install ibverbs-providers, and give a container /dev/infiniband");
  }
  if (candidates.empty()) throw_error(RANKFOLD_SYSTEM_ERROR, "{}", join(errors, ", "));

  std::ranges::sort(candidates, [](const Candidate& a, const Candidate& b) {
    return std::tie(a.cost, a.endpoint.device_name, a.endpoint.port) <
           std::tie(b.cost, b.endpoint.device_name, b.endpoint.port);
  });
  const auto best_cost = candidates[0].cost;
  const auto best_count = std::ranges::count(candidates, best_cost, &Candidate::cost);
  std::rotate(candidates.begin(), candidates.begin() + rank % best_count, candidates.begin() + best_count);
  for (const Candidate& candidate : candidates) {
    endpoints_.push_back(candidate.endpoint);
    endpoints_.back().is_preferred = candidate.cost == best_cost;
    devices_.push_back(candidate.device);
  }
  heap_.add_listener(*this);
}

RdmaContext::~RdmaContext() { heap_.remove_listener(*this); }

void RdmaContext::check_memlock_limit(size_t bytes) {
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  if (limit.rlim_cur == RLIM_INFINITY) return;
  lockable_bytes_ = limit.rlim_cur / 2;
  // The limit does not apply to a privileged process.
  if (limit.rlim_cur <= kMaxLockTestBytes) {
    std::vector<std::byte> test_buffer(limit.rlim_cur + get_page_size());
    if (devices_[0]->register_memory(test_buffer, true)) lockable_bytes_ = SIZE_MAX;
  }
  if (lockable_bytes_ >= bytes) return;
  throw_error(RANKFOLD_OUT_OF_MEMORY,
              "the locked-memory limit is {} KiB, and RDMA needs {}; raise `ulimit -l`",
              limit.rlim_cur / kKiB, 2 * bytes / kKiB);
}

std::vector<Route> RdmaContext::get_routes(int job_rank) const {
  const std::vector<Route> reachable = find_routes(endpoints_, peers_[job_rank]);
  const size_t preferred_count = std::ranges::count_if(
      reachable, [&](const Route& route) { return endpoints_[route.local_index].is_preferred; });
  std::vector<Route> routes;
  while (!reachable.empty() && routes.size() < settings_.get_channel_count(preferred_count))
    routes.push_back(reachable[routes.size() % reachable.size()]);
  return routes;
}

std::optional<RdmaContext::RegisteredAddress> RdmaContext::find_or_register(const Device& device,
                                                                            std::span<const std::byte> memory,
                                                                            bool allows_remote_write) {
  const std::optional<uint64_t> offset = heap_.find_offset(memory.data(), memory.size());
  if (!offset) return std::nullopt;
  std::unique_lock lock(mutex_);
  const auto next_block = blocks_.upper_bound(*offset);
  auto block = next_block == blocks_.begin() ? blocks_.end() : std::prev(next_block);
  if (block == blocks_.end() || block->first + block->second.bytes < *offset + memory.size()) {
    lock.unlock();  // The heap calls on_free() while holding its own lock.
    const std::optional<FreeList::Range> heap_block = heap_.find_block({*offset, memory.size()});
    if (!heap_block) return std::nullopt;
    lock.lock();
    block = blocks_.try_emplace(heap_block->offset, Block{heap_block->bytes}).first;
  }
  const size_t bytes = block->second.bytes;
  const auto [region, is_new] = block->second.regions.try_emplace({&device, allows_remote_write});
  if (is_new && bytes <= lockable_bytes_) {
    region->second =
        device.register_memory({heap_.view()->get_address(block->first), bytes}, allows_remote_write);
    lockable_bytes_ -= region->second ? bytes : 0;
  }
  if (!region->second) return std::nullopt;
  return RegisteredAddress{reinterpret_cast<uint64_t>(heap_.view()->get_address(*offset)),
                           allows_remote_write ? region->second->rkey : region->second->lkey};
}

void RdmaContext::on_free(FreeList::Range block) {
  const std::lock_guard lock(mutex_);
  const auto entry = blocks_.extract(block.offset);
  if (!entry) return;
  for (const auto& [key, region] : entry.mapped().regions) lockable_bytes_ += region ? block.bytes : 0;
}

}  // namespace rankfold::verbs
