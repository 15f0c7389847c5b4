#include "comm/network_probe.h"

#include <algorithm>
#include <list>

#include "comm/request.h"
#include "net/link_measurement.h"

namespace rankfold {
namespace {

// Runs `calls` concurrently with sequence number 0, which is not recorded, so that the program's own calls
// are numbered from 1.
void run_unnumbered(Communicator& communicator, std::initializer_list<CollectiveArgs> calls) {
  std::list<Request> requests;
  for (const CollectiveArgs& call : calls) {
    OrderingQueue& queue = communicator.get_queue(call.signature);
    queue.issued_count = queue.completed_count = UINT64_MAX;
    requests.emplace_back(communicator, call).assign_sequence_number();
  }
  std::optional<Error> error;
  bool is_check_due = false;
  for (Backoff backoff; !requests.empty();) {
    bool has_progressed = false;
    requests.remove_if([&](Request& request) {
      Progress progress = Progress::finished;
      try {
        progress = is_check_due ? request.check_watchdog(backoff) : request.poll();
      } catch (const Error& request_error) {
        error = request_error;
      }
      has_progressed |= progress != Progress::none;
      return progress == Progress::finished;
    });
    if (has_progressed) backoff.reset();
    is_check_due = !has_progressed && communicator.pause(backoff);
  }
  if (error) throw Error(*error);
}

// Between rank 0 and the first rank of the next host. Only rank 0's result is used.
double measure_latency(Communicator& communicator) {
  constexpr int kPingCount = 8;
  const int responder = communicator.planner().topology().get_host_ranks(1)[0];
  const bool is_root = communicator.rank() == 0;
  if (!is_root && communicator.rank() != responder) return 0;
  const auto ping = [&](size_t /*bytes*/) {
    std::array<std::byte, 1> payload{};
    const Clock::time_point start = Clock::now();
    for (const bool is_sender : {is_root, !is_root}) {
      run_unnumbered(communicator,
                     {make_byte_collective(payload, is_sender ? Collective::send : Collective::recv,
                                           is_root ? responder : 0)});
    }
    return Seconds(Clock::now() - start).count();
  };
  return net::measure_round_trip_time(ping, 1, kPingCount) / 2;
}

// In each round, the first rank of every host sends to that of the next. They send concurrently, as in a
// collective, because links may share a switch uplink. Rank 0 chooses the sizes and times the rounds.
class RingProbe {
 public:
  explicit RingProbe(Communicator& communicator) : communicator_(communicator) {}

  NetworkModel run_as_root(double latency) {
    const auto round_trip = [&](size_t bytes) {
      resize_buffer(bytes);
      const Clock::time_point start = Clock::now();
      broadcast_command({.bytes = bytes});
      run_round(bytes);
      return Seconds(Clock::now() - start).count();
    };
    // Small probes need longer times to count, so that descheduling does not end the measurement early.
    const auto min_seconds = [&](size_t bytes) { return std::max(bytes < kMiB ? 25e-3 : 4e-3, 6 * latency); };
    const double overhead = net::measure_round_trip_time(round_trip, 1, 3);
    const double bandwidth =
        net::measure_bandwidth(round_trip, {kMinBytes, kMaxBytes, overhead, min_seconds});
    return broadcast_command({.result = {latency, bandwidth}}).result;
  }

  NetworkModel run_as_non_root() {
    while (true) {
      const Command command = broadcast_command({});
      if (command.bytes == 0) return command.result;
      resize_buffer(command.bytes);
      run_round(command.bytes);
      // Allocates for the next round now, to keep the page faults out of its time.
      resize_buffer(std::clamp<size_t>(2 * command.bytes, kMinBytes, kMaxBytes));
    }
  }

 private:
  static constexpr size_t kMinBytes = 32 * kKiB;
  static constexpr size_t kMaxBytes = 4 * kMiB;

  struct Command {
    uint64_t bytes = 0;  // Of the next round. 0: the measurement is complete, and `result` is valid.
    NetworkModel result{};
  };

  // The first rank of the host that is `offset` after this one in the ring.
  int get_first_rank(int offset) const {
    const RankTopology& topology = communicator_.planner().topology();
    return topology.get_host_ranks((topology.get_host(communicator_.rank()) + offset) %
                                   topology.host_count())[0];
  }

  void resize_buffer(size_t bytes) {
    if (communicator_.rank() == get_first_rank(0)) buffer_.resize(std::max(buffer_.size(), 2 * bytes));
  }

  Command broadcast_command(Command command) {
    run_unnumbered(communicator_, {make_byte_collective(std::as_writable_bytes(std::span(&command, 1)),
                                                        Collective::broadcast, 0)});
    return command;
  }

  void run_round(size_t bytes) {
    if (communicator_.rank() == get_first_rank(0)) {
      const int previous_rank = get_first_rank(communicator_.planner().topology().host_count() - 1);
      run_unnumbered(
          communicator_,
          {make_byte_collective(std::span(buffer_).first(bytes), Collective::send, get_first_rank(1)),
           make_byte_collective(std::span(buffer_).last(bytes), Collective::recv, previous_rank)});
    }
    std::array<std::byte, 1> acknowledgement{};
    run_unnumbered(communicator_, {make_byte_collective(acknowledgement, Collective::reduce, 0)});
  }

  Communicator& communicator_;
  std::vector<std::byte> buffer_;  // The send half, then the receive half.
};

}  // namespace

void measure_network(Communicator& communicator) {
  if (communicator.planner().topology().host_count() == 1) return;
  const double latency = measure_latency(communicator);
  RingProbe probe(communicator);
  communicator.set_network(communicator.rank() == 0 ? probe.run_as_root(latency) : probe.run_as_non_root());
}

}  // namespace rankfold
