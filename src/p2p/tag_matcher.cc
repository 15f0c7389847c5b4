#include "p2p/tag_matcher.h"

#include <algorithm>

#include "fault/explanations.h"

namespace rankfold {
namespace {

int get_peer(const Transfer& transfer) { return transfer.args.signature.root; }

}  // namespace

TagMatcher::~TagMatcher() {
  stream_.stop_progress_thread();
  const auto is_busy = [](const auto& entry) { return entry.second.stage != Channel::Stage::idle; };
  if (std::ranges::any_of(recv_channels_, is_busy)) communicator_.abort();
  fail_all_transfers();
}

bool TagMatcher::advance_channels(const auto& prepare, const Backoff* expired_backoff) try {
  prepare();
  communicator_.error_state().throw_if_failed();
  bool has_progressed = false;
  for (auto& [peer, channel] : send_channels_) {
    for (const Backoff* check_backoff = expired_backoff;
         advance_send(peer, channel, std::exchange(check_backoff, nullptr));)
      has_progressed = true;
  }
  for (auto& [peer, channel] : recv_channels_) {
    for (const Backoff* check_backoff = expired_backoff;
         advance_receive(peer, channel, std::exchange(check_backoff, nullptr));)
      has_progressed = true;
  }
  if (has_progressed) watchdogs_.clear();
  return has_progressed;
} catch (const std::exception&) {
  communicator_.error_state().raise_error(get_current_error());
  communicator_.call_logger().log_failure(communicator_.error_state().get_error());
  fail_all_transfers();
  return true;
}

std::shared_ptr<Transfer> TagMatcher::post_transfer(const CollectiveArgs& args, int64_t tag) {
  TransferPtr transfer(new Transfer{this, args, tag});
  std::unique_lock lock(mutex_);
  if (pending_count_ >= Stream::kMaxQueuedTasks)
    throw_invalid_argument(
        "the communicator has reached the limit of {} unfinished tagged transfers; wait for some",
        pending_count_);
  communicator_.error_state().throw_if_failed();
  ++pending_count_;
  advance_channels([&] {
    if (args.signature.collective == Collective::recv) return post_receive(transfer);
    send_channels_[get_peer(*transfer)].transfers.push_back(transfer);
  });
  const bool needs_enqueue = !is_idle() && !std::exchange(is_enqueued_, true);
  // The thread with the progress lock may be asleep, and not watching this transfer's connection.
  communicator_.error_state().local_state().wake_event.notify();
  lock.unlock();
  if (needs_enqueue) stream_.enqueue_progress_task(*this);
  return transfer;
}

bool TagMatcher::wait_for_transfer(Transfer& transfer, Clock::time_point deadline) {
  ++transfer.waiter_count;
  const bool is_done = stream_.wait_until([&] { return transfer.is_done.load(); }, deadline);
  --transfer.waiter_count;
  return is_done;
}

Progress TagMatcher::poll(const Backoff* expired_backoff) {
  const std::lock_guard lock(mutex_);
  const bool has_progressed = advance_channels(
      [&] {
        if (expired_backoff != nullptr) check_posted_receives(*expired_backoff);
      },
      expired_backoff);
  is_enqueued_ = !is_idle();
  return !is_enqueued_ ? Progress::finished : has_progressed ? Progress::some : Progress::none;
}

bool TagMatcher::is_idle() const { return pending_count_ == 0 && receiving_count_ == 0; }

void TagMatcher::start_stage(Channel& channel, Channel::Stage stage, const CollectiveArgs& args) {
  channel.request = Request(communicator_, args);
  if (args.signature.collective == Collective::send)
    channel.request.args().input_bytes = args.signature.bytes();
  channel.request.assign_sequence_number();
  channel.stage = stage;
}

void TagMatcher::complete_transfer(Transfer& transfer) {
  --pending_count_;
  transfer.is_done.store(true, std::memory_order_release);
}

bool TagMatcher::advance_send(int peer, Channel& channel, const Backoff* expired_backoff) {
  if (channel.transfers.empty()) return false;
  Transfer& send = *channel.transfers.front();
  if (channel.stage == Channel::Stage::idle) {
    channel.header = {send.tag, send.args.signature};
    start_stage(channel, Channel::Stage::header,
                make_byte_collective(channel.header_bytes(), Collective::send, peer));
    return true;
  }
  if (const Progress progress = poll_or_check(channel.request, expired_backoff);
      progress != Progress::finished)
    return progress == Progress::some;
  if (std::exchange(channel.stage, Channel::Stage::idle) == Channel::Stage::header) {
    start_stage(channel, Channel::Stage::payload, send.args);
  } else {
    complete_transfer(send);
    channel.transfers.pop_front();
  }
  return true;
}

bool TagMatcher::advance_receive(int peer, Channel& channel, const Backoff* expired_backoff) {
  if (channel.stage == Channel::Stage::idle) {
    if (!probe_peer(peer, channel)) return false;
    start_stage(channel, Channel::Stage::header,
                make_byte_collective(channel.header_bytes(), Collective::recv, peer));
    ++receiving_count_;
    return true;
  }
  if (const Progress progress = poll_or_check(channel.request, expired_backoff);
      progress != Progress::finished)
    return progress == Progress::some;
  if (std::exchange(channel.stage, Channel::Stage::idle) == Channel::Stage::header)
    return handle_header(peer, channel), true;
  --receiving_count_;
  if (const std::shared_ptr<UnexpectedMessage> unexpected_message =
          std::exchange(channel.unexpected_message, nullptr)) {
    unexpected_message->is_complete = true;
    if (!channel.transfers.empty())
      std::ranges::copy(unexpected_message->payload, channel.transfers[0]->args.output);
  }
  if (!channel.transfers.empty()) complete_transfer(*channel.transfers[0]);
  channel.transfers.clear();
  return true;
}

// Whether `peer` has a message that a posted receive could match. A peer that has left does not fail a
// receive from kAnyRank.
bool TagMatcher::probe_peer(int peer, Channel& channel) try {
  const bool should_probe =
      channel.posted_count > 0 || (posted_any_rank_count_ > 0 && !closed_peers_.contains(peer));
  if (std::exchange(channel.is_probing, should_probe) && !should_probe) communicator_.stop_probing(peer);
  return should_probe && communicator_.probe_message(peer);
} catch (const transport::PeerUnreachable& unreachable) {
  if (channel.posted_count == 0 &&
      (unreachable.has_left || !communicator_.failure_detector().get_path_state(peer)))
    return closed_peers_.insert(peer), false;
  const auto matches_peer = [&](const auto& entry) {
    return get_peer(*entry.second) == (channel.posted_count > 0 ? peer : kAnyRank);
  };
  const Transfer& receive = *std::ranges::find_if(posted_queue_, matches_peer)->second;
  throw explain_lost_connection(communicator_.failure_detector(), get_sequenced_call(receive), unreachable);
}

void TagMatcher::handle_header(int peer, Channel& channel) {
  const auto [tag, send_signature] = channel.header;
  const auto [first, last] = posted_queue_.equal_range(tag);
  const auto found = std::find_if(first, last, [&](const auto& entry) {
    return get_peer(*entry.second) == peer || get_peer(*entry.second) == kAnyRank;
  });
  if (found != last) {
    channel.transfers.push_back(found->second);
    --(get_peer(*found->second) == peer ? channel.posted_count : posted_any_rank_count_);
    posted_queue_.erase(found);
    match_receive(*channel.transfers[0], peer, send_signature);
    return start_stage(channel, Channel::Stage::payload, channel.transfers[0]->args);
  }
  channel.unexpected_message = std::make_shared<UnexpectedMessage>(
      UnexpectedMessage{peer, send_signature, std::vector<std::byte>(send_signature.bytes())});
  unexpected_queue_.emplace(tag, channel.unexpected_message);
  start_stage(channel, Channel::Stage::payload,
              {.signature = {send_signature.count, peer, Collective::recv, send_signature.type},
               .output = channel.unexpected_message->payload.data()});
}

void TagMatcher::post_receive(const TransferPtr& receive) {
  const int peer = get_peer(*receive);
  const auto posted_entry = posted_queue_.emplace(receive->tag, receive);
  const auto [first, last] = unexpected_queue_.equal_range(receive->tag);
  const auto found = std::find_if(
      first, last, [&](const auto& entry) { return peer == kAnyRank || entry.second->sender == peer; });
  if (found == last) {
    ++(peer == kAnyRank ? posted_any_rank_count_ : recv_channels_[peer].posted_count);
    for (int rank = 0; peer == kAnyRank && std::ssize(recv_channels_) < communicator_.size(); ++rank)
      recv_channels_[rank];
    return;
  }
  const UnexpectedMessage& unexpected_message = *found->second;
  match_receive(*receive, unexpected_message.sender, unexpected_message.signature);
  posted_queue_.erase(posted_entry);
  if (unexpected_message.is_complete) {
    std::ranges::copy(unexpected_message.payload, receive->args.output);
    complete_transfer(*receive);
  } else {
    recv_channels_[unexpected_message.sender].transfers.push_back(receive);
  }
  unexpected_queue_.erase(found);
}

void TagMatcher::match_receive(Transfer& receive, int sender, CollectiveSignature send_signature) const {
  CollectiveSignature& signature = receive.args.signature;
  if (!signatures_match(signature, send_signature)) {
    throw_error(RANKFOLD_MISMATCH, "the ranks differ in a transfer with tag {}: {}", receive.tag,
                format_mismatch(communicator_.error_state(), communicator_.rank(), signature, sender,
                                send_signature));
  }
  signature.root = sender;
}

SequencedCall TagMatcher::get_sequenced_call(const Transfer& receive) const {
  const CollectiveSignature signature = receive.args.signature;
  return {signature.root == kAnyRank ? 1 : communicator_.get_queue(signature).issued_count + 1, signature};
}

// Runs one watchdog per peer. Only a receive that a thread waits for can time out, since a program may leave
// one posted for a rare message.
void TagMatcher::check_posted_receives(const Backoff& expired_backoff) {
  std::map<int, const Transfer*> receive_by_peer;
  for (const auto& [tag, receive] : posted_queue_) {
    const Transfer*& selected = receive_by_peer[get_peer(*receive)];
    if (selected == nullptr || receive->waiter_count > 0) selected = receive.get();
  }
  for (const auto& [peer, receive] : receive_by_peer) {
    Watchdog& watchdog = watchdogs_
                             .try_emplace(peer, communicator_.failure_detector(),
                                          communicator_.watchdog_config(), get_sequenced_call(*receive))
                             .first->second;
    std::optional<Error> error =
        watchdog.check_call(expired_backoff, peer == kAnyRank ? std::vector<int>() : std::vector{peer},
                            receive->waiter_count > 0);
    if (!error && peer == kAnyRank && receive->waiter_count > 0 && have_all_peers_left())
      error.emplace(RANKFOLD_PEER_LOST,
                    "all other ranks have left, so a receive from RANKFOLD_ANY_RANK cannot complete");
    // The lost rank may have sent a message since the last poll.
    const auto has_message = [&, awaited_peer = peer](auto& entry) {
      return entry.second.stage != Channel::Stage::idle ? entry.first == awaited_peer
                                                        : probe_peer(entry.first, entry.second);
    };
    if (error && (error->status() == RANKFOLD_ABORTED || std::ranges::none_of(recv_channels_, has_message)))
      throw_error(error->status(), "{}; the tag is {}", error->what(), receive->tag);
  }
}

bool TagMatcher::have_all_peers_left() const {
  for (int rank = 0; rank < communicator_.size(); ++rank) {
    if (rank != communicator_.rank() && !closed_peers_.contains(rank) &&
        !communicator_.failure_detector().is_lost_and_drained(rank))
      return false;
  }
  return communicator_.size() > 1;
}

void TagMatcher::fail_all_transfers() {
  const ErrorState& error_state = communicator_.error_state();
  const Error error =
      error_state.has_failed()
          ? error_state.get_error()
          : Error(RANKFOLD_ABORTED, "the communicator was destroyed before a matching message arrived");
  const auto fail_transfer = [&](Transfer& transfer) {
    transfer.error = error;
    transfer.is_done = true;
  };
  for (auto* channels : {&send_channels_, &recv_channels_}) {
    for (auto& [peer, channel] : *channels) {
      if (channel.stage != Channel::Stage::idle) channel.request.cancel();
      for (const TransferPtr& transfer : channel.transfers) fail_transfer(*transfer);
    }
    channels->clear();
  }
  for (const auto& [tag, receive] : posted_queue_) fail_transfer(*receive);
  posted_queue_.clear();
  unexpected_queue_.clear();
  pending_count_ = receiving_count_ = posted_any_rank_count_ = 0;
}

}  // namespace rankfold
