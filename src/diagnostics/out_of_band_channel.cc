#include "diagnostics/out_of_band_channel.h"

#include <format>

#include "bootstrap/all_gather_server.h"
#include "bootstrap/local_bootstrap.h"
#include "bootstrap/rendezvous_client.h"
#include "memory/mapping.h"
#include "net/listeners.h"
#include "util/hex.h"

namespace rankfold {
namespace {

// Removes up to `max_bytes` from `message`, and returns them in hex after '+' if more remain, or else '.'.
std::string take_fragment(std::string_view& message, size_t max_bytes) {
  const std::string_view fragment = message.substr(0, max_bytes);
  message.remove_prefix(fragment.size());
  return (message.empty() ? '.' : '+') + to_hex(std::as_bytes(std::span(fragment)));
}

// Returns true if more fragments follow.
bool append_fragment(std::string& message, std::string_view fragment) {
  const auto bytes = fragment.empty() ? std::nullopt : from_hex(fragment.substr(1));
  if (!bytes) throw_error(RANKFOLD_SYSTEM_ERROR, "received a corrupt out-of-band message from another rank");
  message.append(reinterpret_cast<const char*>(bytes->data()), bytes->size());
  return fragment[0] == '+';
}

class LauncherChannel : public OutOfBandChannel {
 public:
  explicit LauncherChannel(std::unique_ptr<Launcher> launcher) : launcher_(std::move(launcher)) {}

  std::vector<std::string> exchange(const std::string& message, int writer_count, bool is_reader,
                                    Clock::time_point deadline) override {
    constexpr size_t kFragmentBytes = 440;  // In hex, that is within the limit of Launcher::put().
    const auto make_key = [round = ++round_](int writer, size_t index) {
      return std::format("rankfold-survey-{}-{}-{}", round, writer, index);
    };
    launcher_->set_deadline(deadline);
    std::string_view unsent = message;
    for (size_t index = 0; launcher_->rank < writer_count && (index == 0 || !unsent.empty()); ++index)
      launcher_->put(make_key(launcher_->rank, index), take_fragment(unsent, kFragmentBytes));
    launcher_->fence();
    std::vector<std::string> messages(is_reader ? writer_count : 0);
    for (int writer = 0; writer < std::ssize(messages); ++writer) {
      for (size_t index = 0;
           append_fragment(messages[writer], launcher_->get(writer, make_key(writer, index)));)
        ++index;
    }
    return messages;
  }

  Secret share_secret(Clock::time_point deadline) override {
    const Secret::Bytes seed = Secret::generate_random_bytes();
    return Secret::from_text(exchange({seed.begin(), seed.end()}, 1, true, deadline).at(0));
  }

  void finish() override { launcher_->finish(); }

 private:
  std::unique_ptr<Launcher> launcher_;
  int round_ = 0;
};

class TcpChannel : public OutOfBandChannel {
 public:
  TcpChannel(const Launch& launch, const Settings& settings)
      : rank_(launch.rank),
        secret_(launch.unique_id.secret),
        client_(launch.unique_id,
                {rank_, launch.size, to_string(RankInfo::make_local(rank_, settings)), ""}) {
    if (rank_ != 0) return;
    server_.emplace(secret_, net::listen_on_port(launch.unique_id.port, settings),
                    all_gather_server_.make_handlers(false));
  }

  std::vector<std::string> exchange(const std::string& message, int writer_count, bool is_reader,
                                    Clock::time_point deadline) override {
    constexpr size_t kFragmentBytes = 24 << 10;  // In hex, that is within RpcServer's limit on a request.
    std::string_view unsent = rank_ < writer_count ? message : std::string_view();
    std::vector<std::string> messages(writer_count);
    for (bool has_more = true; std::exchange(has_more, false);) {
      const Json fragments = client_.all_gather(std::format("survey {}", ++round_),
                                                take_fragment(unsent, kFragmentBytes), deadline);
      for (int writer = 0; writer < writer_count; ++writer)
        has_more |= append_fragment(messages[writer], fragments.at(writer).get<std::string>());
    }
    if (!is_reader) messages.clear();
    return messages;
  }

  // Derived and never sent, because this channel is not encrypted.
  Secret share_secret(Clock::time_point /*deadline*/) override { return secret_.derive("ranks"); }

 private:
  int rank_;
  Secret secret_;
  RendezvousClient client_;
  int round_ = 0;
  AllGatherServer all_gather_server_;
  std::optional<net::RpcServer> server_;
};

// The local bootstrap distributes a sparse shared file, in which each rank has a slot.
class SharedMemoryChannel : public OutOfBandChannel {
 public:
  SharedMemoryChannel(const Launch& launch, Settings settings)
      : rank_(launch.rank),
        rank_infos_(launch.size),
        secret_(launch.unique_id.secret),
        settings_(std::move(settings)) {
    for (int rank = 0; rank < launch.size; ++rank) rank_infos_[rank].rank = rank;
  }

  std::vector<std::string> exchange(const std::string& message, int writer_count, bool is_reader,
                                    Clock::time_point deadline) override {
    if (rank_infos_.size() == 1) return {message};
    const UniqueFd file = share_new_file(deadline);
    size_t length = message.size();
    if (rank_ < writer_count) {
      transfer_bytes(pwrite, file, &length, sizeof length, rank_ * kSlotBytes);
      transfer_bytes(pwrite, file, message.data(), length, rank_ * kSlotBytes + sizeof length);
    }
    share_new_file(deadline);  // Serves as the barrier between the writes and the reads.
    std::vector<std::string> messages(is_reader ? writer_count : 0);
    for (size_t writer = 0; writer < messages.size(); ++writer) {
      transfer_bytes(pread, file, &length, sizeof length, writer * kSlotBytes);
      messages[writer].resize(length);
      transfer_bytes(pread, file, messages[writer].data(), length, writer * kSlotBytes + sizeof length);
    }
    return messages;
  }

  Secret share_secret(Clock::time_point /*deadline*/) override { return secret_.derive("ranks"); }

 private:
  static constexpr size_t kSlotBytes = sizeof(size_t) + kMaxMessageBytes;

  static void transfer_bytes(auto read_or_write, const UniqueFd& file, auto* data, size_t bytes,
                             size_t offset) {
    if (read_or_write(file.get(), data, bytes, static_cast<off_t>(offset)) != static_cast<ssize_t>(bytes))
      throw_system_error("exchange an out-of-band message through shared memory");
  }

  UniqueFd share_new_file(Clock::time_point deadline) {
    settings_.connect_timeout = Seconds(deadline - Clock::now()).count();
    const Secret secret = secret_.derive(std::format("meeting {}", ++round_));
    const auto create_file = [&] {
      UniqueFd file = create_shared_file("rankfold-survey");
      grow_shared_file(file, rank_infos_.size() * kSlotBytes);
      return file;
    };
    return bootstrap_local_peers(secret, rank_, rank_infos_, settings_, create_file).file;
  }

  int rank_;
  std::vector<RankInfo> rank_infos_;
  Secret secret_;
  Settings settings_;
  int round_ = 0;
};

}  // namespace

std::unique_ptr<OutOfBandChannel> make_out_of_band_channel(Launch launch, const Settings& settings) {
  if (launch.launcher) return std::make_unique<LauncherChannel>(std::move(launch.launcher));
  launch.unique_id.secret = launch.unique_id.secret.derive("survey");  // So that no real job's rank can join.
  if (launch.unique_id.is_single_host()) return std::make_unique<SharedMemoryChannel>(launch, settings);
  return std::make_unique<TcpChannel>(launch, settings);
}

}  // namespace rankfold
