#include "schedule/verifier.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>

#include "util/error.h"

namespace rankfold {
namespace {

// Symbolic values: a rank's input chunk, or a reduction of other values. Equal reduction trees get equal ids.
class Values {
 public:
  static constexpr int kUndefined = -1;
  struct Provenance {
    std::vector<int> inputs;  // Sorted, with duplicates.
    int depth;                // The maximum number of reductions between an input and this value.
  };

  Values(int rank_count, int chunks) : chunk_count_(chunks), input_count_(rank_count * chunks) {}
  int get_input(int rank, int chunk) const { return rank * chunk_count_ + chunk; }
  Provenance get_provenance(int value) const {
    return value < input_count_ ? Provenance{{value}, 0} : provenances_[value - input_count_];
  }

  int get_reduction(const std::vector<int>& parts) {
    const auto [found, is_new] =
        reductions_.try_emplace(parts, input_count_ + static_cast<int>(provenances_.size()));
    if (!is_new) return found->second;
    Provenance combined{{}, 0};
    for (const int part : parts) {
      const Provenance part_provenance = get_provenance(part);
      combined.inputs.insert(combined.inputs.end(), part_provenance.inputs.begin(),
                             part_provenance.inputs.end());
      combined.depth = std::max(combined.depth, part_provenance.depth + 1);
    }
    std::sort(combined.inputs.begin(), combined.inputs.end());
    provenances_.push_back(std::move(combined));
    return found->second;
  }

 private:
  int chunk_count_;
  int input_count_;
  std::map<std::vector<int>, int> reductions_;
  std::vector<Provenance> provenances_;
};

struct ControlEndpoint {
  int rank;
  const Step* step;
  std::vector<int> senders{};    // One for each peer among the sources.
  std::vector<int> receivers{};  // One for each peer among the targets.
  std::vector<int> dependencies{};
  int followed_send = -1;
  int producer = -1;
  int value = Values::kUndefined;
  bool is_done = false;
};

class Verifier {
 public:
  Verifier(std::span<const Schedule> schedules, const Postcondition& postcondition)
      : postcondition_(postcondition),
        rank_count_(static_cast<int>(schedules.size())),
        chunk_count_(schedules[0].chunks),
        chains_partials_(schedules[0].chains_partials),
        values_(rank_count_, chunk_count_),
        memory_(schedules.size() * 3 * chunk_count_, Values::kUndefined) {
    for (int rank = 0; rank < rank_count_; ++rank) add_rank(rank, schedules[rank]);
  }

  void run() {
    match_messages();
    find_races();
    execute();
    for (int rank = 0; rank < rank_count_; ++rank) check_output(rank);
  }

 private:
  [[noreturn]] static void reject(const ControlEndpoint& node, std::string_view reason) {
    throw_invalid_argument("rank {}, {}: {}", node.rank, to_string(*node.step), reason);
  }

  bool has_chunk(int rank, Operand buffer, int chunk) const {
    if (buffer == kScratch) return chunk >= 0 && chunk < chunk_count_;
    const CollectiveInfo& info = get_info(postcondition_.collective);
    const bool root_only = buffer == kInput ? info.input_at_root_only : info.output_at_root_only;
    const BufferLayout layout = buffer == kInput ? info.input : info.output;
    return chunk >= 0 && chunk < chunk_count_ && (!root_only || rank == postcondition_.root) &&
           (layout != BufferLayout::local_block || chunk == rank);
  }

  size_t get_cell(int rank, Operand buffer, int chunk) const {
    const size_t side = buffer == kOutput && postcondition_.in_place ? 0 : static_cast<size_t>(buffer.kind);
    return (static_cast<size_t>(rank) * 3 + side) * chunk_count_ + chunk;
  }

  void add_rank(int rank, const Schedule& schedule) {
    const int first = static_cast<int>(nodes_.size());
    first_node_.push_back(first);
    if (schedule.chunks != chunk_count_)
      throw_invalid_argument("rank {} has a different chunk count than rank 0", rank);
    const auto order = get_channel_dependencies(schedule);
    const std::vector<int> producer = find_producers(schedule);
    for (size_t index = 0; index < schedule.steps.size(); ++index) {
      const Step& step = schedule.steps[index];
      ControlEndpoint node{rank, &step};
      for (const uint32_t earlier : order[index])
        node.dependencies.push_back(first + static_cast<int>(earlier));
      if (producer[index] >= 0) node.dependencies.push_back(node.producer = first + producer[index]);
      if (const int followed = find_followed_send(schedule, step); followed >= 0 && postcondition_.in_place) {
        node.followed_send = first + followed;
      }
      if (index > 0 && step.round < schedule.steps[index - 1].round)
        reject(node, "its round is out of order");
      check_operands(node);
      nodes_.push_back(std::move(node));
    }
    for (int chunk = 0; chunk < chunk_count_; ++chunk) {
      if (has_chunk(rank, kInput, chunk))
        memory_[get_cell(rank, kInput, chunk)] = values_.get_input(rank, chunk);
    }
  }

  void check_operands(const ControlEndpoint& node) const {
    const Step& step = *node.step;
    if (step.sources.empty() || step.targets.empty()) reject(node, "it lacks a source or a target");
    if (step.sources.size() > 1 && !step.reduces) reject(node, "a copy has several sources");
    for (const OperandList* side : {&step.sources, &step.targets}) {
      for (const Operand& operand : *side) {
        if (operand.is_peer() ? operand.rank < 0 || operand.rank >= rank_count_ || operand.rank == node.rank
                              : !has_chunk(node.rank, operand, step.chunk)) {
          reject(node, "an operand does not exist");
        }
        if (side == &step.targets && !operand.is_peer() && operand.is_partial != step.is_partial) {
          reject(node, "its result and its target differ in is_partial");
        }
        if (side == &step.targets && operand == kInput) reject(node, "it writes the input");
      }
    }
  }

  void match_messages() {
    std::map<std::tuple<int, int, Lane>, std::vector<int>> unreceived;  // Last sent first.
    for (int index = static_cast<int>(nodes_.size()); index-- > 0;) {
      for (const Operand& target : nodes_[index].step->targets) {
        if (target.is_peer()) unreceived[{nodes_[index].rank, target.rank, target.lane}].push_back(index);
      }
    }
    for (int index = 0; index < static_cast<int>(nodes_.size()); ++index) {
      ControlEndpoint& node = nodes_[index];
      for (const Operand& source : node.step->sources) {
        if (!source.is_peer()) continue;
        std::vector<int>& channel = unreceived[{source.rank, node.rank, source.lane}];
        if (channel.empty()) reject(node, "no step sends its message");
        if (source.is_partial != nodes_[channel.back()].step->is_partial)
          reject(node, "its source and the matching send differ in is_partial");
        node.senders.push_back(channel.back());
        nodes_[channel.back()].receivers.push_back(index);
        channel.pop_back();
      }
    }
    for (const auto& [name, channel] : unreceived) {
      if (!channel.empty()) reject(nodes_[channel.back()], "no step receives its message");
    }
  }

  bool is_upstream(int from, int to) const {
    std::vector<int> frontier{to};
    for (size_t next = 0; next < frontier.size() && next < nodes_.size(); ++next) {
      if (frontier[next] == from) return true;
      frontier.insert(frontier.end(), nodes_[frontier[next]].senders.begin(),
                      nodes_[frontier[next]].senders.end());
      if (nodes_[frontier[next]].producer >= 0) frontier.push_back(nodes_[frontier[next]].producer);
    }
    return false;
  }

  // With zero copy, a send's buffer is read by its receivers, and a receive's buffer is written by its
  // sender.
  bool write_follows_read(int writer, int reader) const {
    if (nodes_[writer].followed_send == reader) return true;
    const Step& write = *nodes_[writer].step;
    const bool pushed = write.is_plain_receive() && write.sources[0].lane == Lane::push;
    const int actual_writer = pushed ? nodes_[writer].senders[0] : writer;
    const std::vector<int>& zero_copy_readers = nodes_[reader].receivers;
    return is_upstream(reader, actual_writer) &&
           (!nodes_[reader].step->is_plain_send() ||
            std::all_of(zero_copy_readers.begin(), zero_copy_readers.end(),
                        [&](int node) { return is_upstream(node, actual_writer); }));
  }

  bool depends_on(int later, int earlier) const {
    while (later > earlier) later = nodes_[later].producer;
    return later == earlier;
  }

  void find_races() const {
    std::map<std::pair<int, size_t>, std::vector<int>> writers;  // By round and cell.
    for (int index = 0; index < static_cast<int>(nodes_.size()); ++index) {
      const ControlEndpoint& node = nodes_[index];
      for (const Operand& target : node.step->targets) {
        if (target.is_peer()) continue;
        std::vector<int>& earlier =
            writers[{node.step->round, get_cell(node.rank, target, node.step->chunk)}];
        if (!earlier.empty() && node.producer != earlier.back())
          reject(node, "another step of the round writes the same memory");
        earlier.push_back(index);
      }
    }
    for (int index = 0; index < static_cast<int>(nodes_.size()); ++index) {
      const ControlEndpoint& node = nodes_[index];
      for (const Operand& source : node.step->sources) {
        if (source.is_peer()) continue;
        for (const int writer : writers[{node.step->round, get_cell(node.rank, source, node.step->chunk)}]) {
          if (!depends_on(index, writer) && !write_follows_read(writer, index)) {
            reject(node, "another step of the round overwrites what it reads");
          }
        }
      }
    }
  }

  // Steps connected by messages form a pipeline, all of whose steps must be runnable at the same time.
  std::vector<std::vector<int>> find_pipelines() const {
    std::vector<int> parent(nodes_.size());
    std::iota(parent.begin(), parent.end(), 0);
    const auto find = [&](int node) {
      while (parent[node] != node) node = parent[node] = parent[parent[node]];
      return node;
    };
    for (int index = 0; index < static_cast<int>(nodes_.size()); ++index) {
      for (const int sender : nodes_[index].senders) parent[find(sender)] = find(index);
      if (nodes_[index].followed_send >= 0) parent[find(nodes_[index].followed_send)] = find(index);
    }
    std::vector<std::vector<int>> rank_infos(nodes_.size());
    for (int index = 0; index < static_cast<int>(nodes_.size()); ++index)
      rank_infos[find(index)].push_back(index);
    std::erase_if(rank_infos, [](const std::vector<int>& pipeline) { return pipeline.empty(); });
    return rank_infos;
  }

  bool are_done(const std::vector<int>& nodes) const {
    return std::all_of(nodes.begin(), nodes.end(), [&](int node) { return nodes_[node].is_done; });
  }

  bool can_start(int index) {
    const ControlEndpoint& node = nodes_[index];
    int& oldest = first_node_[node.rank];
    while (nodes_[oldest].is_done) ++oldest;
    return nodes_[oldest].step->round == node.step->round && are_done(node.dependencies);
  }

  void execute() {
    std::vector<std::vector<int>> waiting = find_pipelines();
    while (!waiting.empty()) {
      const size_t finished = std::erase_if(waiting, [&](const std::vector<int>& pipeline) {
        if (!std::all_of(pipeline.begin(), pipeline.end(), [&](int node) { return can_start(node); }))
          return false;
        run_pipeline(pipeline);
        return true;
      });
      if (finished == 0) reject(nodes_[waiting[0][0]], "deadlock");
    }
  }

  void run_pipeline(std::vector<int> pending) {
    while (!pending.empty()) {
      const size_t finished = std::erase_if(pending, [&](int index) {
        ControlEndpoint& node = nodes_[index];
        if (!are_done(node.senders) || (node.followed_send >= 0 && !nodes_[node.followed_send].is_done))
          return false;
        run_step(node);
        return true;
      });
      if (finished == 0) reject(nodes_[pending[0]], "deadlock: its data depends on itself");
    }
  }

  void run_step(ControlEndpoint& node) {
    const Step& step = *node.step;
    std::vector<int> parts;
    auto sender = node.senders.begin();
    for (const Operand& source : step.sources) {
      parts.push_back(source.is_peer() ? nodes_[*sender++].value
                                       : memory_[get_cell(node.rank, source, step.chunk)]);
      if (parts.back() == Values::kUndefined) reject(node, "it reads uninitialized memory");
    }
    const bool forwards = !step.reduces || (step.is_partial && parts.size() == 1);
    node.value = forwards ? parts[0] : values_.get_reduction(parts);
    node.is_done = true;
    for (const Operand& target : step.targets) {
      if (!target.is_peer()) memory_[get_cell(node.rank, target, step.chunk)] = node.value;
    }
  }

  // The first rank that is checked defines the reduction tree that all others must have.
  bool is_expected_reduction(int value, int chunk) {
    std::vector<int> all_inputs(rank_count_);
    for (int other = 0; other < rank_count_; ++other) all_inputs[other] = values_.get_input(other, chunk);
    if (postcondition_.in_rank_order || value == Values::kUndefined)
      return value == values_.get_reduction(all_inputs);
    const Values::Provenance provenance = values_.get_provenance(value);
    return provenance.inputs == all_inputs && (chains_partials_ || provenance.depth <= 2) &&
           results_.try_emplace(chunk, value).first->second == value;
  }

  bool is_expected(int value, int rank, int chunk) {
    const CollectiveInfo& info = get_info(postcondition_.collective);
    if (info.reduces || postcondition_.collective == Collective::barrier)
      return is_expected_reduction(value, chunk);
    if (info.input_at_root_only) return value == values_.get_input(postcondition_.root, chunk);
    return value == values_.get_input(chunk, info.input == BufferLayout::local_block ? chunk : rank);
  }

  void check_output(int rank) {
    for (int chunk = 0; chunk < chunk_count_; ++chunk) {
      if (has_chunk(rank, kOutput, chunk) &&
          !is_expected(memory_[get_cell(rank, kOutput, chunk)], rank, chunk)) {
        throw_invalid_argument("rank {} has an incorrect output in chunk {}", rank, chunk);
      }
    }
  }

  Postcondition postcondition_;
  int rank_count_;
  int chunk_count_;
  bool chains_partials_;
  Values values_;
  std::vector<int> memory_;
  std::map<int, int> results_;
  std::vector<ControlEndpoint> nodes_;
  std::vector<int> first_node_;  // For each rank, its first step that may be unfinished.
};

}  // namespace

std::string verify_schedules(std::span<const Schedule> schedules, const Postcondition& postcondition) {
  try {
    Verifier(schedules, postcondition).run();
    return "";
  } catch (const Error& violation) {
    return violation.what();
  }
}

}  // namespace rankfold
