#include "transport/verbs/connection.h"

#include <arpa/inet.h>

#include <cstring>
#include <format>

namespace rankfold::verbs {
namespace {

// An immediate and a write's wr_id hold the Kind, above the low bits of the fragment's number.
constexpr uint32_t kNumberBits = 24;
constexpr uint32_t kNumberMask = (1 << kNumberBits) - 1;

uint64_t to_uint64(const std::byte* memory) { return reinterpret_cast<uint64_t>(memory); }

bool is_any_set(const std::array<bool, kSlotCount>& flags) { return std::ranges::contains(flags, true); }

}  // namespace

size_t FragmentStream::compute_slot_offset(size_t slot_bytes, size_t slot) {
  return round_up(sizeof(CtsMessage), kCacheLine) + slot * (kCacheLine + slot_bytes);
}

size_t FragmentStream::get_locked_bytes(size_t slot_bytes) {
  return 2 * round_up(compute_slot_offset(slot_bytes, kSlotCount), get_page_size());
}

FragmentStream::FragmentStream(int peer, transport::ConnectInfo connect_info, RdmaContext& rdma_context,
                               int job_rank, const Options& options)
    : peer_(peer),
      connect_info_(std::move(connect_info)),
      rdma_context_(rdma_context),
      job_rank_(job_rank),
      options_(options) {}

// The rings are shared memory: after a fork, copy-on-write could leave registered private pages to the child.
Json FragmentStream::create_queue_pairs(const std::vector<Route>& routes) {
  const UniqueFd file = create_shared_file("rankfold-rdma");
  grow_shared_file(file, get_locked_bytes(options_.slot_bytes));
  memory_ = Mapping(file, 0, get_locked_bytes(options_.slot_bytes));
  routes_ = routes;
  Json info{{"recv_ring", to_uint64(recv_ring().data())},
            {"slot", options_.slot_bytes},
            {"window", options_.window}};
  for (const Route& route : routes) {
    queue_pairs_.push_back(std::make_unique<QueuePair>(rdma_context_.get_device(route.local_index),
                                                       rdma_context_.endpoints()[route.local_index],
                                                       send_ring(), recv_ring()));
    const QueuePair::Address address = queue_pairs_.back()->address();
    info["pairs"].push_back({{"from", route.local_index},
                             {"to", route.remote_index},
                             {"number", address.qp_number},
                             {"psn", address.initial_psn},
                             {"key", address.recv_ring_key}});
  }
  return info;
}

void FragmentStream::connect_queue_pairs(const Json& peer_info) {
  if (const size_t slot_bytes = peer_info.at("slot"); slot_bytes != options_.slot_bytes) {
    throw_error(RANKFOLD_MISMATCH,
                "RDMA slot size mismatch: {} bytes at this end of the connection, but {} at the other",
                options_.slot_bytes, slot_bytes);
  }
  peer_recv_ring_ = peer_info.at("recv_ring");
  peer_window_ = peer_info.at("window");
  for (size_t channel = 0; channel < queue_pairs_.size(); ++channel) {
    const Json& pair = peer_info.at("pairs").at(channel);
    queue_pairs_[channel]->connect(rdma_context_.get_peer_endpoints(job_rank_)[routes_[channel].remote_index],
                                   {pair.at("number"), pair.at("psn"), pair.at("key")},
                                   options_.qp_attributes);
  }
}

// The initiator's kHello tells the other end that it can receive. An earlier packet would cost a retransmit
// timeout.
bool FragmentStream::connect() {
  if (is_connected_ || !connect_info_.is_initiator || error_) return is_connected_;
  if (queue_pairs_.empty()) local_info_ = create_queue_pairs(rdma_context_.get_routes(job_rank_));
  if (!client_ || client_->was_reset()) client_ = connect_info_.send_request(0, local_info_);
  if (client_->step() == net::RpcClient::State::in_progress || client_->was_reset()) return false;
  transport::throw_if_unreachable(*client_, peer_);
  if (client_->reply().contains("error"))
    throw transport::PeerUnreachable{peer_, client_->reply().at("error")};
  connect_info_.record_route(client_->release_socket());
  connect_queue_pairs(client_->reply());
  client_.reset();
  for (const auto& pair : queue_pairs_) post(*pair, kHello, 0);
  is_connected_ = true;
  flush_cts();
  return true;
}

void FragmentStream::handle_request(net::AcceptedConnection& connection, const Json& request) {
  const std::lock_guard lock(mutex_);
  net::check_protocol(!connect_info_.is_initiator);
  if (local_info_.is_null()) {  // Otherwise this is a retry, after the reply was reset.
    std::vector<Route> routes;
    for (const Json& pair : request.at("pairs")) {
      routes.push_back(
          {net::get_bounded_field(rdma_context_.endpoints().size(), pair, "to"),
           net::get_bounded_field(rdma_context_.get_peer_endpoints(job_rank_).size(), pair, "from")});
    }
    net::check_protocol(!routes.empty() && routes.size() <= kMaxChannels);
    try {
      local_info_ = create_queue_pairs(routes);
      connect_queue_pairs(request);
    } catch (const Error& error) {
      local_info_ = {{"error", error.what()}};
    }
  }
  connect_info_.record_route(connection.reply_and_release_socket(local_info_));
}

void FragmentStream::post(QueuePair& pair, Kind kind, uint64_t number, size_t offset, size_t bytes) {
  post(pair, kind, number, {to_uint64(send_ring().data() + offset), pair.send_ring_key()},
       {peer_recv_ring_ + offset, pair.peer_recv_ring_key()}, bytes);
}

void FragmentStream::post(QueuePair& pair, Kind kind, uint64_t number, RdmaContext::RegisteredAddress source,
                          RdmaContext::RegisteredAddress target, size_t bytes) {
  // Credits bound the unconsumed fragments, so only lost acknowledgements can fill the send queue.
  if (pair.is_full() && !error_) wait_for_queue_space(pair);
  const uint32_t tag = kind << kNumberBits | (number & kNumberMask);
  if (error_) {
    has_lost_data_ |= pair.is_full() && kind != kCredit;
  } else {
    pair.write(tag, tag, source, target, bytes);
  }
}

// On return, `pair` is not full or error_ is set. The device itself may be configured to retry forever.
void FragmentStream::wait_for_queue_space(const QueuePair& pair) {
  constexpr std::chrono::seconds kQueueTimeout{60};  // Longer than a device's default retries take.
  for (const Clock::time_point deadline = Clock::now() + kQueueTimeout; pair.is_full(); poll()) {
    if (Clock::now() < deadline) continue;
    if (!error_) {
      error_ = std::format("RDMA {}: nothing was acknowledged for {} s", pair.description(),
                           kQueueTimeout.count());
    }
    return;
  }
}

void FragmentStream::poll() {
  std::array<ibv_wc, 16> batch;
  for (const auto& pair : queue_pairs_) {
    for (size_t count = batch.size(); count == batch.size();) {
      const std::span<const ibv_wc> completions = pair->poll(batch);
      for (const ibv_wc& completion : completions) handle_completion(*pair, completion);
      count = completions.size();
    }
  }
}

void FragmentStream::handle_completion(const QueuePair& pair, const ibv_wc& completion) {
  const bool is_send = completion.wr_id != QueuePair::kReceiveId;
  const uint32_t tag = is_send ? completion.wr_id : ntohl(completion.imm_data);
  const auto kind = static_cast<Kind>(tag >> kNumberBits);
  const uint32_t number = tag & kNumberMask;
  if (completion.status != IBV_WC_SUCCESS) {
    has_lost_data_ |= is_send && kind != kCredit;
    if (error_) return;
    error_ = std::format("RDMA {}: {}", pair.description(), VERB(ibv_wc_status_str)(completion.status));
  } else if (is_send) {
    if (kind >= kFirstInSlot)
      is_in_flight_[number % kSlotCount] = reads_user_buffer_[number % kSlotCount] = false;
  } else if (kind == kHello) {
    is_connected_ = ++hello_count_ == queue_pairs_.size();
  } else if (kind == kCredit) {
    credited_count_ += (number - credited_count_) & kNumberMask;
  } else if (kind == kCts) {
    has_cts_ = true;
  } else {
    arrivals_[number % kSlotCount] = {kind, completion.byte_len};
  }
}

// error_ is thrown only if `condition` is false, since sending credits to a peer that has left fails
// harmlessly.
bool FragmentStream::poll_until_ready(auto condition) {
  if (is_connected_ && condition()) return true;
  poll();
  if (connect()) flush_cts();
  if (is_connected_ && condition()) return true;
  if (error_) throw transport::PeerUnreachable{peer_, *error_};
  return false;
}

bool FragmentStream::is_ready() {
  const std::lock_guard lock(mutex_);
  return poll_until_ready([] { return true; });
}

bool FragmentStream::can_send() {
  const std::lock_guard lock(mutex_);
  return poll_until_ready([&] {
    return !error_ && sent_count_ - credited_count_ < options_.window &&
           !is_in_flight_[sent_count_ % kSlotCount];
  });
}

bool FragmentStream::try_send_rts(const transport::MessageHeader& header) {
  if (!can_send()) return false;
  send(header, {}, std::nullopt, false);
  return true;
}

std::optional<transport::ClearToSend> FragmentStream::receive_cts() {
  const std::lock_guard lock(mutex_);
  if (!poll_until_ready([&] { return has_cts_; })) return std::nullopt;
  has_cts_ = false;
  std::memcpy(&received_cts_, recv_ring().data(), sizeof received_cts_);
  return received_cts_.cts;
}

FragmentStream::SendMode FragmentStream::send(const std::optional<transport::MessageHeader>& header,
                                              std::span<const std::byte> bytes,
                                              std::optional<size_t> buffer_offset, bool allows_zero_copy) {
  const std::lock_guard lock(mutex_);
  const size_t channel = sent_count_ % queue_pairs_.size();
  QueuePair& pair = *queue_pairs_[channel];
  const size_t header_bytes = header ? sizeof *header : 0;
  const size_t offset = get_slot_offset(sent_count_) + kCacheLine - header_bytes;
  const auto user_buffer = allows_zero_copy && !header
                               ? rdma_context_.find_or_register(pair.device(), bytes, false)
                               : std::nullopt;
  const bool copies = !user_buffer && !bytes.empty() && bytes.data() != get_next_send_slot();
  if (header) std::memcpy(get_next_send_slot() - header_bytes, &*header, header_bytes);
  if (copies) std::memcpy(get_next_send_slot(), bytes.data(), bytes.size());
  post(pair,
       buffer_offset ? kInBuffer
       : header      ? kFirstInSlot
                     : kInSlot,
       sent_count_,
       user_buffer.value_or(
           RdmaContext::RegisteredAddress{to_uint64(send_ring().data() + offset), pair.send_ring_key()}),
       buffer_offset ? RdmaContext::RegisteredAddress{received_cts_.cts.address + *buffer_offset,
                                                      received_cts_.keys[channel]}
                     : RdmaContext::RegisteredAddress{peer_recv_ring_ + offset, pair.peer_recv_ring_key()},
       header_bytes + bytes.size());
  reads_user_buffer_[sent_count_ % kSlotCount] = user_buffer.has_value();
  is_in_flight_[sent_count_++ % kSlotCount] = true;
  return copies ? pair.fits_inline(header_bytes + bytes.size()) ? SendMode::inlined : SendMode::copied
                : SendMode::zero_copy;
}

bool FragmentStream::has_released_user_buffers() {
  const std::lock_guard lock(mutex_);
  return !is_any_set(reads_user_buffer_) || poll_until_ready([&] { return !is_any_set(reads_user_buffer_); });
}

void FragmentStream::send_cts(uint64_t signature, std::span<std::byte> buffer) {
  const std::lock_guard lock(mutex_);
  unsent_cts_ = {signature, buffer};
  next_in_buffer_ = buffer.data();
  if (is_connected_) flush_cts();
}

// One CtsMessage suffices: the peer has read the previous one, or it would not have sent that message.
void FragmentStream::flush_cts() {
  if (!unsent_cts_) return;
  const auto [signature, buffer] = *std::exchange(unsent_cts_, std::nullopt);
  CtsMessage message{{signature, 0, !buffer.empty(), false}, {}};
  for (size_t channel = 0; channel < queue_pairs_.size() && message.cts.has_buffer; ++channel) {
    if (const auto registered =
            rdma_context_.find_or_register(queue_pairs_[channel]->device(), buffer, true)) {
      message.cts.address = registered->address;
      message.keys[channel] = registered->key;
    } else {
      message.cts = {signature, 0, false, true};
    }
  }
  std::memcpy(send_ring().data(), &message, sizeof message);
  post(*queue_pairs_[0], kCts, 0, 0, offsetof(CtsMessage, keys) + queue_pairs_.size() * sizeof(uint32_t));
}

std::optional<FragmentStream::Fragment> FragmentStream::peek_fragment() {
  const std::lock_guard lock(mutex_);
  const std::optional<Arrival>& arrival = arrivals_[consumed_count_ % kSlotCount];
  if (!poll_until_ready([&] { return arrival.has_value(); })) return std::nullopt;
  const std::byte* const slot = recv_ring().data() + get_slot_offset(consumed_count_) + kCacheLine;
  if (arrival->kind != kFirstInSlot)
    return Fragment{{}, arrival->kind == kInSlot ? slot : next_in_buffer_, arrival->bytes};
  transport::MessageHeader header{};
  std::memcpy(&header, slot - sizeof header, sizeof header);
  return Fragment{header, slot, arrival->bytes - sizeof header};
}

void FragmentStream::release_fragment() {
  const std::lock_guard lock(mutex_);
  const Arrival arrival = *std::exchange(arrivals_[consumed_count_++ % kSlotCount], std::nullopt);
  if (arrival.kind == kInBuffer) next_in_buffer_ += arrival.bytes;
  if (2 * (consumed_count_ - reported_count_) >= peer_window_)
    post(*queue_pairs_[0], kCredit, reported_count_ = consumed_count_);
}

bool FragmentStream::has_pending_rpc() const {
  const std::lock_guard lock(mutex_);
  return client_.has_value();
}

void FragmentStream::append_fd_watches(std::vector<net::FdWatch>& watches) {
  const std::lock_guard lock(mutex_);
  for (const auto& pair : queue_pairs_) watches.push_back({pair->arm_notification(), POLLIN});
}

std::optional<std::string> FragmentStream::get_data_loss() {
  const std::lock_guard lock(mutex_);
  if (is_any_set(is_in_flight_)) poll();
  return has_lost_data_ ? error_ : std::nullopt;
}

void FragmentStream::release_buffers() {
  const std::lock_guard lock(mutex_);
  unsent_cts_.reset();
  if (!error_) error_ = "the communicator has failed";
  for (const auto& pair : queue_pairs_) pair->stop();
}

bool FragmentStream::is_send_complete() {
  const std::lock_guard lock(mutex_);
  poll();
  return error_ || !is_any_set(is_in_flight_);
}

}  // namespace rankfold::verbs
