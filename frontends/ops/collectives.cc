#include <format>

#include "comm_info.h"

namespace rankfold::ops {
namespace {

enum class OutputLayout { same_as_input, gathered, scattered, exchanged };

// `call` is invoked as call(send, recv, count_per_rank, type).
Operation make_collective(const char* name, rankfold_comm* comm, OutputLayout layout, int parameter,
                          auto call) {
  const CommInfo comm_info(comm);
  const bool scatters = layout == OutputLayout::scattered || layout == OutputLayout::exchanged;
  const bool gathers = layout == OutputLayout::gathered || layout == OutputLayout::exchanged;
  const auto infer = [=](const Inputs& in) {
    const Spec block = scatters ? comm_info.get_scattered_spec(in, 0, in[0]) : in[0];
    return std::vector{gathers ? comm_info.get_gathered_spec(in, 0, block) : block};
  };
  const auto prepare = [=](const Inputs& in, const std::vector<Spec>& /*out*/) {
    const size_t count = in[0].count() / (scatters ? comm_info.size : 1);
    const auto run = [=, type = in[0].type](const Launch& launch) {
      check(call(launch.inputs[0], launch.outputs[0], count, type));
    };
    return Prepared{{{"exchange", {}, run}}};
  };
  return Operation({name, {"x"}, infer, prepare, std::format("{} {}", comm_info.key(), parameter)});
}

}  // namespace

Operation all_reduce(rankfold_comm* comm, rankfold_op op) {
  return make_collective("all_reduce", comm, OutputLayout::same_as_input, op,
                         [=](auto... data) { return rankfold_all_reduce(data..., op, comm, nullptr); });
}

Operation reduce_scatter(rankfold_comm* comm, rankfold_op op) {
  return make_collective("reduce_scatter", comm, OutputLayout::scattered, op,
                         [=](auto... data) { return rankfold_reduce_scatter(data..., op, comm, nullptr); });
}

Operation all_gather(rankfold_comm* comm) {
  return make_collective("all_gather", comm, OutputLayout::gathered, 0,
                         [=](auto... data) { return rankfold_all_gather(data..., comm, nullptr); });
}

Operation all_to_all(rankfold_comm* comm) {
  return make_collective("all_to_all", comm, OutputLayout::exchanged, 0,
                         [=](auto... data) { return rankfold_all_to_all(data..., comm, nullptr); });
}

Operation broadcast(rankfold_comm* comm, int root) {
  return make_collective("broadcast", comm, OutputLayout::same_as_input, root,
                         [=](auto... data) { return rankfold_broadcast(data..., root, comm, nullptr); });
}

}  // namespace rankfold::ops
