#pragma once

#include <map>
#include <mutex>

#include "memory/heap.h"
#include "transport/verbs/library.h"
#include "transport/verbs/ports.h"

namespace rankfold::verbs {

// An open HCA. Its protection domain serves one job, so the peers of another job can't use its keys.
struct Device {
  VerbsPtr<ibv_context> context;
  VerbsPtr<ibv_pd> domain;

  // On failure, returns null and sets errno.
  VerbsPtr<ibv_mr> register_memory(std::span<std::byte> memory, bool allows_remote_write) const;
};

// A rank's RDMA ports, those of the job's other ranks, and the heap blocks registered with its devices.
class RdmaContext : Heap::FreeListener {
 public:
  // Throws if no port is usable. `rank` spreads a host's ranks over equally good ports.
  RdmaContext(const Settings& settings, int rank);
  ~RdmaContext() override;

  // Throws unless 2 * `bytes` can be registered: the other half is for heap blocks.
  void check_memlock_limit(size_t bytes);

  // Ordered nearest first.
  const std::vector<Endpoint>& endpoints() const { return endpoints_; }
  const Device& get_device(size_t endpoint) const { return *devices_[endpoint]; }
  void set_peer_endpoints(std::vector<std::vector<Endpoint>> by_job_rank) { peers_ = std::move(by_job_rank); }
  const std::vector<Endpoint>& get_peer_endpoints(int job_rank) const { return peers_[job_rank]; }
  // One route per queue pair of a connection. Empty if the ranks have no GID type in common.
  std::vector<Route> get_routes(int job_rank) const;

  // A heap block is registered on first use, and stays registered until it is freed.
  struct RegisteredAddress {
    uint64_t address;
    uint32_t key;
  };
  // Empty if `memory` is outside the heap or can't be registered.
  std::optional<RegisteredAddress> find_or_register(const Device& device, std::span<const std::byte> memory,
                                                    bool allows_remote_write);

 private:
  struct Block {
    size_t bytes;
    std::map<std::pair<const Device*, bool>, VerbsPtr<ibv_mr>> regions{};  // Null: registration failed.
  };
  void on_free(FreeList::Range block) override;

  Settings settings_;
  Heap& heap_ = Heap::get_instance();
  std::vector<Endpoint> endpoints_;
  std::vector<std::shared_ptr<const Device>> devices_;
  std::vector<std::vector<Endpoint>> peers_;

  std::mutex mutex_;
  std::map<size_t, Block> blocks_;    // By offset in the heap.
  size_t lockable_bytes_ = SIZE_MAX;  // What remains for further blocks.
};

}  // namespace rankfold::verbs
