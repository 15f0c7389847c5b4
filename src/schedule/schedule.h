// One rank's part of a collective, independent of addresses, data types and transports.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace rankfold {

// Each ordered pair of ranks has one FIFO channel per lane.
enum class Lane : uint8_t {
  pull,  // With heap memory, the receiver reads the sender's buffer.
  push,  // With heap memory, the sender writes the receiver's buffer.
  point_to_point,
};
inline constexpr size_t kLaneCount = 3;

struct Operand {
  enum class Kind : uint8_t { input, output, scratch, make_peer_operand };
  Kind kind;
  Lane lane = Lane::pull;
  int rank = -1;
  bool is_partial = false;  // Whether it holds a partial reduction. Scratch always does.

  bool is_peer() const { return kind == Kind::make_peer_operand; }
  bool operator==(const Operand&) const = default;
};

inline constexpr Operand kInput{Operand::Kind::input};
inline constexpr Operand kOutput{Operand::Kind::output};
inline constexpr Operand kScratch{Operand::Kind::scratch, Lane::pull, -1, true};
constexpr Operand make_peer_operand(int rank, Lane lane) {
  return {Operand::Kind::make_peer_operand, lane, rank};
}

using OperandList = std::vector<Operand>;

// Combines `chunk` from all `sources`, in order, and writes the result to all `targets`.
// Send, receive, copy, reduce and their fused forms are special cases. Data streams through a step in
// fragments.
struct Step {
  int chunk = 0;
  OperandList sources;
  OperandList targets;
  bool reduces = false;
  // In an in-place call, it must not overtake the step of its round that sends the input which it overwrites.
  bool follows_send = false;
  int round = 0;
  bool is_partial = false;  // Whether it reduces only some of the ranks' inputs.

  bool is_plain_send() const { return !reduces && sources.size() == 1 && !sources[0].is_peer(); }
  bool is_plain_receive() const {
    return !reduces && sources.size() == 1 && sources[0].is_peer() && targets.size() == 1 &&
           targets[0] == kOutput;
  }
};

// The steps of a round progress concurrently, except that steps on the same channel keep their order, and a
// step does not overtake an earlier one whose result it reads. A round starts when this rank has completed
// the previous one.
struct Schedule {
  int chunks = 1;
  std::vector<Step> steps{};  // Sorted by round.
  int rounds = 1;
  bool chains_partials =
      false;  // Partial sums feed further partial sums, so narrow floats must be sent as fp32.
};

struct ScheduleParams {
  int rank = 0;
  int size = 1;
  int root = 0;
  std::span<const int> leaders{};  // For each rank, the lowest rank that shares its cache or NUMA node.
  int only_chunk = -1;             // If not -1, the caller discards the steps of all other chunks.
};

// Reverses a schedule that only copies, which turns each fan-out into a reduction:
// all-gather becomes reduce-scatter, and broadcast becomes reduce.
Schedule reverse_schedule(const Schedule& schedule);

// Runs `second` on the output of `first`. The step that completes a chunk also distributes it, in one pass.
Schedule fuse_schedules(Schedule first, const Schedule& second);

// For each step, the earlier steps of its round that must finish before it starts.
std::vector<std::vector<uint32_t>> get_channel_dependencies(const Schedule& schedule);

// For each step, the earlier step of its round that writes the output or scratch which it reads, or -1.
std::vector<int> find_producers(const Schedule& schedule);

bool contains(const OperandList& operands, Operand operand);

// The index of the send that `follower` follows (see Step::follows_send), or -1.
int find_followed_send(const Schedule& schedule, const Step& follower);

std::string to_string(const Step& step);

}  // namespace rankfold
