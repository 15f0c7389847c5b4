#pragma once

#include "transport/verbs/rdma_context.h"
#include "util/unique_fd.h"

namespace rankfold::verbs {

// The settings that apply to a queue pair.
struct QpAttributes {
  uint8_t traffic_class;
  uint8_t service_level;
  uint8_t timeout;
  uint8_t retries;

  static QpAttributes from_settings(const Settings& settings);
};

// A reliable connection that carries only RDMA writes with immediate, and its completions. Not thread-safe.
class QueuePair {
 public:
  static constexpr uint32_t kDepth = 64;  // Of each queue.

  // Registers `send_ring` as a source of writes, and `recv_ring` as a target of the peer's.
  QueuePair(const Device& device, const Endpoint& local, std::span<std::byte> send_ring,
            std::span<std::byte> recv_ring);
  QueuePair(const QueuePair&) = delete;
  QueuePair& operator=(const QueuePair&) = delete;

  // What the peer needs in order to connect.
  struct Address {
    uint32_t qp_number;
    uint32_t initial_psn;
    uint32_t recv_ring_key;
  };
  Address address() const { return {qp_->qp_num, initial_psn_, recv_region_->rkey}; }
  void connect(const Endpoint& peer, const Address& peer_address, const QpAttributes& attributes);
  // Moves the queue pair to the error state, after which it accesses no memory.
  void stop();

  const Device& device() const { return device_; }
  const std::string& description() const { return description_; }
  uint32_t send_ring_key() const { return send_region_->lkey; }
  uint32_t peer_recv_ring_key() const { return peer_recv_ring_key_; }
  bool fits_inline(size_t bytes) const { return bytes <= inline_bytes_; }

  bool is_full() const { return outstanding_count_ == kDepth; }
  // The peer's completion has `immediate`, and this side's has `id`.
  void write(uint64_t id, uint32_t immediate, RdmaContext::RegisteredAddress local_source,
             RdmaContext::RegisteredAddress remote_target, size_t bytes);
  // The wr_id of a receive completion. poll() reposts the receive.
  static constexpr uint64_t kReceiveId = UINT64_MAX;
  std::span<ibv_wc> poll(std::span<ibv_wc> buffer);
  // The returned descriptor becomes readable at the next completion.
  const std::shared_ptr<const UniqueFd>& arm_notification();

 private:
  void post_receive();
  void log_attributes(const QpAttributes& attributes) const;

  const Device& device_;
  const Endpoint& local_;
  VerbsPtr<ibv_mr> send_region_;
  VerbsPtr<ibv_mr> recv_region_;
  VerbsPtr<ibv_comp_channel> channel_;
  std::shared_ptr<const UniqueFd> event_fd_;
  VerbsPtr<ibv_cq> cq_;
  VerbsPtr<ibv_qp> qp_;
  std::string description_;
  uint32_t initial_psn_;
  uint32_t inline_bytes_ = 0;
  uint32_t peer_recv_ring_key_ = 0;
  uint32_t outstanding_count_ = 0;
};

}  // namespace rankfold::verbs
