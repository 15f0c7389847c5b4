// Tagged point-to-point transfers, which match by rank and tag as in MPI.
#pragma once

#include <deque>
#include <map>

#include "stream/stream.h"

namespace rankfold {

class TagMatcher;

struct Transfer {
  TagMatcher* tag_matcher;
  // `args.signature.root` is the peer. In a receive from kAnyRank, the match replaces it with the sender.
  CollectiveArgs args;
  int64_t tag;
  std::atomic<int> waiter_count{0};
  std::optional<Error> error{};
  std::atomic<bool> is_done{false};
};

// Sends each message as two untagged transfers: a header, then the payload. A rank reads from a peer only
// while it has a posted receive that the peer could match. A message with another tag is buffered in the
// unexpected queue.
class TagMatcher final : public ProgressTask {
 public:
  static TagMatcher& get(Communicator& communicator) {
    return communicator.get_attribute<TagMatcher>(communicator);
  }

  explicit TagMatcher(Communicator& communicator) : communicator_(communicator) {}
  TagMatcher(const TagMatcher&) = delete;
  TagMatcher& operator=(const TagMatcher&) = delete;
  ~TagMatcher() override;

  std::shared_ptr<Transfer> post_transfer(const CollectiveArgs& args, int64_t tag);
  // Progresses all transfers until `transfer` is done. Returns false at `deadline`.
  bool wait_for_transfer(Transfer& transfer, Clock::time_point deadline);

  // It does not throw: errors are stored in the transfers.
  Progress poll(const Backoff* expired_backoff) override;
  bool pause(Backoff& backoff) const override { return communicator_.pause(backoff); }

 private:
  using TransferPtr = std::shared_ptr<Transfer>;
  struct Header {
    int64_t tag;
    CollectiveSignature signature;
  };
  struct UnexpectedMessage {
    int sender;
    CollectiveSignature signature;
    std::vector<std::byte> payload;
    bool is_complete = false;
  };
  // The state of the messages to or from one peer.
  struct Channel {
    enum class Stage { idle, header, payload } stage = Stage::idle;
    Header header{};
    Request request;
    std::deque<TransferPtr> transfers;  // The pending sends, or the receive that the current message matched.
    std::shared_ptr<UnexpectedMessage>
        unexpected_message;   // Set while the current payload is being buffered.
    size_t posted_count = 0;  // Unmatched receives that name this peer.
    bool is_probing = false;

    std::span<std::byte> header_bytes() { return std::as_writable_bytes(std::span(&header, 1)); }
  };

  // Calls `prepare`, then progresses all channels. An exception fails the communicator and all transfers.
  // Returns whether there was progress.
  bool advance_channels(const auto& prepare, const Backoff* expired_backoff = nullptr);
  bool advance_send(int peer, Channel& channel, const Backoff* expired_backoff);
  bool advance_receive(int peer, Channel& channel, const Backoff* expired_backoff);
  void start_stage(Channel& channel, Channel::Stage stage, const CollectiveArgs& args);
  void complete_transfer(Transfer& transfer);
  bool probe_peer(int peer, Channel& channel);
  void handle_header(int peer, Channel& channel);
  void post_receive(const TransferPtr& receive);
  void match_receive(Transfer& receive, int sender, CollectiveSignature send_signature) const;
  SequencedCall get_sequenced_call(const Transfer& receive) const;
  void check_posted_receives(const Backoff& expired_backoff);
  bool have_all_peers_left() const;
  void fail_all_transfers();
  bool is_idle() const;

  Communicator& communicator_;
  Stream stream_;  // Runs this task, and so provides the progress lock and the progress thread.

  std::mutex mutex_;
  bool is_enqueued_ = false;    // On stream_.
  size_t pending_count_ = 0;    // Posted transfers that are not done.
  size_t receiving_count_ = 0;  // Partly received messages, matched or not.
  std::map<int, Channel> send_channels_;
  std::map<int, Channel> recv_channels_;
  size_t posted_any_rank_count_ = 0;
  // Both are keyed by tag; entries with the same tag are in FIFO order.
  std::multimap<int64_t, TransferPtr> posted_queue_;
  std::multimap<int64_t, std::shared_ptr<UnexpectedMessage>> unexpected_queue_;
  std::set<int> closed_peers_;
  std::map<int, Watchdog> watchdogs_;  // By peer.
};

}  // namespace rankfold
