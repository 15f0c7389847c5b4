#include "transport/verbs/queue_pair.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <sodium.h>

#include <format>

#include "util/log.h"

namespace rankfold::verbs {
namespace {

constexpr uint32_t kMaxInlineBytes = 256;
constexpr uint8_t kInfiniteRnrRetry = 7;
constexpr uint8_t kMinRnrTimer = 12;  // 0.64 ms.

VerbsPtr<ibv_mr> register_or_throw(const Device& device, std::span<std::byte> memory,
                                   bool allows_remote_write) {
  return adopt_or_throw(device.register_memory(memory, allows_remote_write).release(),
                        std::format("register {} KiB for RDMA", memory.size() / kKiB));
}

}  // namespace

QpAttributes QpAttributes::from_settings(const Settings& settings) {
  return {settings.traffic_class, settings.service_level, settings.rdma_timeout, settings.rdma_retries};
}

QueuePair::QueuePair(const Device& device, const Endpoint& local, std::span<std::byte> send_ring,
                     std::span<std::byte> recv_ring)
    : device_(device),
      local_(local),
      send_region_(register_or_throw(device, send_ring, false)),
      recv_region_(register_or_throw(device, recv_ring, true)),
      channel_(
          adopt_or_throw(VERB(ibv_create_comp_channel)(device.context.get()), "create a completion channel")),
      event_fd_(std::make_shared<UniqueFd>(fcntl(channel_->fd, F_DUPFD_CLOEXEC, 0))),
      cq_(adopt_or_throw(VERB(ibv_create_cq)(device.context.get(), 2 * kDepth, nullptr, channel_.get(), 0),
                         "create a completion queue")),
      // Random, so that packets of an earlier queue pair with the same number are out of sequence.
      initial_psn_(randombytes_uniform(1 << 24)) {
  if (!*event_fd_ || fcntl(channel_->fd, F_SETFL, O_NONBLOCK) != 0)
    throw_system_error("watch a completion channel");
  // A device's inline limit can't be queried, only probed.
  for (inline_bytes_ = kMaxInlineBytes;; inline_bytes_ /= 2) {
    ibv_qp_init_attr request{};
    request.send_cq = request.recv_cq = cq_.get();
    request.cap = {kDepth, kDepth, 1, 1, inline_bytes_};
    request.qp_type = IBV_QPT_RC;
    request.sq_sig_all = 1;
    ibv_qp* const created = VERB(ibv_create_qp)(device.domain.get(), &request);
    if (created == nullptr && inline_bytes_ > 0) continue;
    qp_ = adopt_or_throw(created, "create a queue pair on " + local.device_name);
    break;
  }
  ibv_qp_attr initial{};
  initial.qp_state = IBV_QPS_INIT;
  initial.port_num = local.port;
  initial.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
  check_verb(VERB(ibv_modify_qp)(qp_.get(), &initial,
                                 IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
             "set up a queue pair on " + local.device_name);
  for (uint32_t posted = 0; posted < kDepth; ++posted) post_receive();
}

void QueuePair::connect(const Endpoint& peer, const Address& peer_address, const QpAttributes& attributes) {
  description_ = std::format("from {} to {}", to_string(local_), to_string(peer));
  peer_recv_ring_key_ = peer_address.recv_ring_key;
  ibv_qp_attr request{};
  request.qp_state = IBV_QPS_RTR;
  request.path_mtu = static_cast<ibv_mtu>(std::min(local_.mtu, peer.mtu));
  request.dest_qp_num = peer_address.qp_number;
  request.rq_psn = peer_address.initial_psn;
  request.max_dest_rd_atomic = 1;
  request.min_rnr_timer = kMinRnrTimer;
  ibv_ah_attr& path = request.ah_attr;
  path.port_num = local_.port;
  path.sl = attributes.service_level;
  const bool is_routed = local_.is_infiniband && local_.gid.subnet() != peer.gid.subnet();
  path.dlid = is_routed && peer.gid.routed_lid() != 0 ? peer.gid.routed_lid() : peer.lid;
  path.is_global = local_.needs_global_header || peer.needs_global_header || is_routed ? 1 : 0;
  std::copy(peer.gid.bytes.begin(), peer.gid.bytes.end(), path.grh.dgid.raw);
  path.grh.sgid_index = local_.gid.index;
  path.grh.hop_limit = UINT8_MAX;
  path.grh.traffic_class = attributes.traffic_class;
  check_verb(VERB(ibv_modify_qp)(qp_.get(), &request,
                                 IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                                     IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER),
             "resolve the path " + description_);
  request.qp_state = IBV_QPS_RTS;
  request.sq_psn = initial_psn_;
  request.timeout = attributes.timeout;
  request.retry_cnt = attributes.retries;
  request.rnr_retry = kInfiniteRnrRetry;
  request.max_rd_atomic = 1;
  check_verb(VERB(ibv_modify_qp)(qp_.get(), &request,
                                 IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                                     IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC),
             "connect " + description_);
  if (is_log_topic_enabled("net")) log_attributes(attributes);
}

// Soft-RoCE does not store the service level, so the requested one is logged too.
void QueuePair::log_attributes(const QpAttributes& attributes) const {
  ibv_qp_attr actual{};
  ibv_qp_init_attr created{};
  VERB(ibv_query_qp)(qp_.get(), &actual, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT,
                     &created);
  log_info(std::format(
      "queue pair {} {} reads back mtu={} gid={} tc={} sl={} (asked for {}) timeout={} retries={} inline={}",
      qp_->qp_num, description_, 128 << actual.path_mtu, actual.ah_attr.grh.sgid_index,
      actual.ah_attr.grh.traffic_class, actual.ah_attr.sl, attributes.service_level, actual.timeout,
      actual.retry_cnt, created.cap.max_inline_data));
}

void QueuePair::stop() {
  ibv_qp_attr request{};
  request.qp_state = IBV_QPS_ERR;
  VERB(ibv_modify_qp)(qp_.get(), &request, IBV_QP_STATE);
}

void QueuePair::post_receive() {
  ibv_recv_wr request{kReceiveId, nullptr, nullptr, 0};
  ibv_recv_wr* bad_request = nullptr;
  check_verb(ibv_post_recv(qp_.get(), &request, &bad_request), "post an RDMA receive");
}

void QueuePair::write(uint64_t id, uint32_t immediate, RdmaContext::RegisteredAddress local_source,
                      RdmaContext::RegisteredAddress remote_target, size_t bytes) {
  ibv_sge source{local_source.address, static_cast<uint32_t>(bytes), local_source.key};
  ibv_send_wr request{};
  request.wr_id = id;
  request.sg_list = &source;
  request.num_sge = bytes > 0 ? 1 : 0;  // Some devices take a length of 0 as 2 GiB.
  request.opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
  request.send_flags = bytes > 0 && fits_inline(bytes) ? IBV_SEND_INLINE : 0;
  request.imm_data = htonl(immediate);
  request.wr.rdma = {remote_target.address, remote_target.key};
  ibv_send_wr* bad_request = nullptr;
  check_verb(ibv_post_send(qp_.get(), &request, &bad_request), "post an RDMA write");
  ++outstanding_count_;
}

std::span<ibv_wc> QueuePair::poll(std::span<ibv_wc> buffer) {
  const int count = ibv_poll_cq(cq_.get(), static_cast<int>(buffer.size()), buffer.data());
  if (count < 0) check_verb(EIO, "poll a completion queue");
  for (const ibv_wc& completion : buffer.first(count)) {
    if (completion.wr_id != kReceiveId) {
      --outstanding_count_;
    } else if (completion.status == IBV_WC_SUCCESS) {
      post_receive();
    }
  }
  return buffer.first(count);
}

const std::shared_ptr<const UniqueFd>& QueuePair::arm_notification() {
  ibv_cq* queue = nullptr;
  for (void* context = nullptr; VERB(ibv_get_cq_event)(channel_.get(), &queue, &context) == 0;)
    VERB(ibv_ack_cq_events)(queue, 1);
  ibv_req_notify_cq(cq_.get(), 0);
  return event_fd_;
}

}  // namespace rankfold::verbs
