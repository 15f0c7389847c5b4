#pragma once

#include "config/settings.h"
#include "memory/mapping.h"
#include "transport/handshake.h"
#include "transport/transport.h"
#include "transport/verbs/queue_pair.h"

namespace rankfold::verbs {

inline constexpr uint32_t kSlotCount = 8;

// The minimum holds any eager message, even fp32 partial sums of fp8.
inline size_t get_slot_bytes(size_t host_count, size_t memory_limit = SIZE_MAX) {
  return std::clamp(std::bit_floor(std::min(4 * kMiB, memory_limit) / (2 * kSlotCount * host_count)),
                    32 * kKiB, 128 * kKiB);
}

// Numbered fragments to and from one peer, striped over queue pairs. Thread-safe; no method blocks.
// A fragment is one RDMA write with immediate, into a slot of the peer's receive ring or into the buffer of
// its CTS. Only the completion proves its arrival, as a device may write the bytes in any order. The receiver
// returns credits for consumed fragments, which bounds both the slots in use and the receives that must be
// posted.
class FragmentStream : public transport::Connection {
 public:
  struct Options {
    size_t slot_bytes;
    uint32_t window;  // Fragments in flight.
    QpAttributes qp_attributes;
  };
  struct Fragment {
    std::optional<transport::MessageHeader> header;
    const std::byte* data;  // In a slot, or in the buffer of the CTS.
    size_t bytes;
  };

  // The memory that one queue pair registers.
  static size_t get_locked_bytes(size_t slot_bytes);

  FragmentStream(int peer, transport::ConnectInfo connect_info, RdmaContext& rdma_context, int job_rank,
                 const Options& options);
  int peer() const { return peer_; }
  size_t slot_bytes() const { return options_.slot_bytes; }
  size_t get_channel_count() const { return queue_pairs_.size(); }

  // Sending. A method that polls for an event throws PeerUnreachable if that can no longer occur.
  bool can_send();
  std::byte* get_next_send_slot() const { return get_send_slot(sent_count_) + kCacheLine; }
  bool try_send_rts(const transport::MessageHeader& header);
  std::optional<transport::ClearToSend> receive_cts();
  enum class SendMode { inlined, copied, zero_copy };
  // With `buffer_offset`, the fragment goes into the buffer of the last CTS, and otherwise into a slot.
  // With `allows_zero_copy`, the device may read `bytes` until has_released_user_buffers() is true.
  SendMode send(const std::optional<transport::MessageHeader>& header, std::span<const std::byte> bytes,
                std::optional<size_t> buffer_offset, bool allows_zero_copy);
  bool has_released_user_buffers();

  // Receiving.
  void send_cts(uint64_t signature, std::span<std::byte> buffer);
  std::optional<Fragment> peek_fragment();
  void release_fragment();

  bool is_ready() override;
  bool has_pending_rpc() const override;
  void handle_request(net::AcceptedConnection& connection, const Json& request) override;
  void append_fd_watches(std::vector<net::FdWatch>& watches) override;
  std::optional<std::string> get_data_loss() override;
  void release_buffers() override;
  bool is_send_complete() override;

 private:
  enum Kind : uint32_t { kHello, kCredit, kCts, kFirstInSlot, kInSlot, kInBuffer };
  struct CtsMessage {
    transport::ClearToSend cts;
    std::array<uint32_t, kMaxChannels> keys;
  };
  struct Arrival {
    Kind kind;
    size_t bytes;
  };

  // The receive ring and the send ring each hold a CtsMessage and then the slots. A slot's first cache line
  // ends with space for a MessageHeader.
  static size_t compute_slot_offset(size_t slot_bytes, size_t slot);
  size_t get_slot_offset(uint64_t fragment) const {
    return compute_slot_offset(options_.slot_bytes, fragment % kSlotCount);
  }
  std::span<std::byte> recv_ring() const { return {memory_.data(), memory_.size() / 2}; }
  std::span<std::byte> send_ring() const { return {memory_.data() + memory_.size() / 2, memory_.size() / 2}; }
  std::byte* get_send_slot(uint64_t fragment) const { return send_ring().data() + get_slot_offset(fragment); }

  Json create_queue_pairs(const std::vector<Route>& routes);
  void connect_queue_pairs(const Json& peer_info);
  bool connect();
  void post(QueuePair& pair, Kind kind, uint64_t number, size_t offset = 0, size_t bytes = 0);
  void post(QueuePair& pair, Kind kind, uint64_t number, RdmaContext::RegisteredAddress source,
            RdmaContext::RegisteredAddress target, size_t bytes);
  void wait_for_queue_space(const QueuePair& pair);
  void poll();
  void handle_completion(const QueuePair& pair, const ibv_wc& completion);
  void flush_cts();
  bool poll_until_ready(auto condition);

  int peer_;
  transport::ConnectInfo connect_info_;
  RdmaContext& rdma_context_;
  int job_rank_;
  Options options_;

  mutable std::mutex mutex_;
  Mapping memory_;
  std::vector<Route> routes_;
  std::vector<std::unique_ptr<QueuePair>> queue_pairs_;
  Json local_info_;
  std::optional<net::RpcClient> client_;
  size_t hello_count_ = 0;
  bool is_connected_ = false;
  uint64_t peer_recv_ring_ = 0;
  uint32_t peer_window_ = 1;
  std::optional<std::string> error_;
  bool has_lost_data_ = false;

  uint64_t sent_count_ = 0;
  uint64_t credited_count_ = 0;
  std::array<bool, kSlotCount> is_in_flight_{};
  std::array<bool, kSlotCount> reads_user_buffer_{};
  bool has_cts_ = false;
  CtsMessage received_cts_{};

  uint64_t consumed_count_ = 0;
  uint64_t reported_count_ = 0;
  const std::byte* next_in_buffer_ = nullptr;
  std::array<std::optional<Arrival>, kSlotCount> arrivals_;
  std::optional<std::pair<uint64_t, std::span<std::byte>>> unsent_cts_;
};

}  // namespace rankfold::verbs
