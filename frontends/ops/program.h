#pragma once

#include <map>
#include <mutex>

#include "rankfold/ops.hpp"
#include "runner.h"
#include "workspace.h"

namespace rankfold::ops {

using Value = Graph::Value;

// A program specialized for the specs in `inputs`. `prepared` is empty until prepare_kernels() has run.
struct Setup {
  std::vector<Spec> get_specs(const std::vector<Value>& value_ids) const;

  std::vector<Spec> inputs;
  std::vector<Spec> values;
  std::vector<std::shared_ptr<const Prepared>> prepared{};  // By step.
  std::vector<size_t> value_offsets{};                      // Workspace offsets of the intermediates.
  std::vector<size_t> scratch_offsets{};
  size_t workspace_bytes = 0;
};

// An operation's list of runners, with nested graphs flattened.
struct Operation::Program {
  struct Step {
    Runner runner;
    std::vector<Value> inputs;
    std::vector<Value> outputs;
    bool is_last_in_operation = true;
  };

  // Validates `specs` and infers the specs of all values. The latest result is cached.
  std::shared_ptr<Setup> get_setup(const std::vector<Spec>& specs);
  // Prepares every step's kernels and plans the workspace, unless `setup` already has them.
  void prepare_kernels(Setup& setup);
  // The prefix for error messages about `step`.
  std::string get_error_prefix(size_t step) const;

  std::string name;
  AllocationPolicy policy;
  size_t value_count = 0;
  std::vector<Value> inputs{};
  std::vector<std::string> input_names{};
  std::map<Value, Tensor> constants{};
  std::vector<Step> steps{};
  std::vector<Value> outputs{};

  std::unique_ptr<std::mutex> mutex = std::make_unique<std::mutex>();
  std::shared_ptr<Setup> cached_setup{};
};

void check_spec(const std::string& operation, const std::string& name, const Spec& spec);

}  // namespace rankfold::ops
