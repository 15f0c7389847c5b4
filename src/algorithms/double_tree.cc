// Double binary tree, as in NCCL's Tree: two trees under the root each stream half of the data.
// An interior rank of one tree is a leaf of the other, so each rank sends about one vector, over log2(size)
// hops.
#include <bit>

#include "algorithms/algorithms.h"

namespace rankfold {
namespace {

// Nodes 1 to `last` form an in-order binary tree, whose leaves are the odd nodes. Node 0 is the root.
int get_parent(int node, int last) {
  const int lowest_bit = node & -node;
  return (node & 2 * lowest_bit) == 0 && node + lowest_bit <= last ? node + lowest_bit : node - lowest_bit;
}

std::vector<int> get_children(int node, int last) {
  const int span = node == 0 ? static_cast<int>(std::bit_floor<unsigned>(last)) : (node & -node) / 2;
  std::vector<int> children;
  if (node > 0 && span > 0) children.push_back(node - span);
  int step = span;
  while (node + step > last) step /= 2;
  if (step > 0) children.push_back(node + step);
  return children;
}

}  // namespace

Schedule double_tree_broadcast(const ScheduleParams& params) {
  const int last = params.size - 1;
  Schedule schedule{2};
  for (int tree = 0; tree < 2; ++tree) {
    // The second tree rotates all ranks except the root by one.
    const auto rotate_node = [&](int node, int offset) {
      return node == 0 ? 0 : (node - 1 + offset + last) % last + 1;
    };
    const auto make_operand = [&](int node) {
      return make_peer_operand((rotate_node(node, tree) + params.root) % params.size, Lane::push);
    };
    const int node = rotate_node((params.rank - params.root + params.size) % params.size, -tree);
    Step step{tree, {node == 0 ? kInput : make_operand(get_parent(node, last))}, {kOutput}};
    for (const int child : get_children(node, last)) step.targets.push_back(make_operand(child));
    schedule.steps.push_back(step);
  }
  return schedule;
}

}  // namespace rankfold
