#include "program.h"

#include <algorithm>
#include <format>

#include "errors.h"

namespace rankfold::ops {

std::vector<Spec> Setup::get_specs(const std::vector<Value>& value_ids) const {
  std::vector<Spec> specs;
  specs.reserve(value_ids.size());
  for (const Value value : value_ids) specs.push_back(values[value]);
  return specs;
}

void check_spec(const std::string& operation, const std::string& name, const Spec& spec) {
  constexpr double kMaxElements = 0x1p48;
  double count = 1;
  for (const size_t length : spec.shape) count *= static_cast<double>(std::max<size_t>(length, 1));
  if (rankfold_type_size(spec.type) == 0)
    throw_invalid_argument("{}: `{}` has type {}; use a constant such as RANKFOLD_FP32", operation, name,
                           static_cast<int>(spec.type));
  if (count > kMaxElements)
    throw_invalid_argument("{}: `{}` is {}, which exceeds the limit of 2^48 elements", operation, name,
                           to_string(spec));
}

std::string Operation::Program::get_error_prefix(size_t step) const {
  return steps.size() > 1 ? std::format("{}, step {}: ", name, step + 1) : "";
}

std::shared_ptr<Setup> Operation::Program::get_setup(const std::vector<Spec>& specs) {
  const std::lock_guard lock(*mutex);
  if (cached_setup && cached_setup->inputs == specs) return cached_setup;
  if (specs.size() != inputs.size())
    throw_invalid_argument("{} takes {} input(s), not {}: {}", name, inputs.size(), specs.size(),
                           std::format("{:n:}", input_names));
  Setup setup{specs, std::vector<Spec>(value_count)};
  for (size_t index = 0; index < inputs.size(); ++index)
    check_spec(name, input_names[index], setup.values[inputs[index]] = specs[index]);
  for (const auto& [value, tensor] : constants) setup.values[value] = tensor.spec;
  for (size_t step_index = 0; step_index < steps.size(); ++step_index) {
    const Step& step = steps[step_index];
    const Definition& definition = step.runner.definition();
    call_with_error_prefix(
        [&] { return get_error_prefix(step_index); },
        [&] {
          const std::vector<Spec> results = definition.infer({definition, setup.get_specs(step.inputs)});
          for (size_t index = 0; index < step.outputs.size(); ++index)
            check_spec(definition.name, "result", setup.values[step.outputs[index]] = results.at(index));
        });
  }
  return cached_setup = std::make_shared<Setup>(std::move(setup));
}

void Operation::Program::prepare_kernels(Setup& setup) {
  const std::lock_guard lock(*mutex);
  if (!setup.prepared.empty()) return;
  std::vector<std::shared_ptr<const Prepared>> prepared;
  std::vector<Lifetime> lifetimes;
  std::vector<size_t> scratch_lifetimes;
  std::map<Value, size_t> intermediates;
  for (size_t index = 0; index < steps.size(); ++index) {
    Step& step = steps[index];
    prepared.push_back(call_with_error_prefix([&] { return get_error_prefix(index); },
                                              [&] {
                                                return step.runner.prepare(
                                                    {step.runner.definition(), setup.get_specs(step.inputs)},
                                                    setup.get_specs(step.outputs));
                                              }));
    for (const Value value : step.inputs) {
      if (intermediates.contains(value)) lifetimes[intermediates[value]].last = index;
    }
    for (const Value value : step.outputs) {
      if (std::ranges::contains(outputs, value)) continue;
      intermediates[value] = lifetimes.size();
      lifetimes.push_back({setup.values[value].bytes(), index, index});
    }
    scratch_lifetimes.push_back(lifetimes.size());
    lifetimes.push_back({align_up(prepared.back()->scratch_bytes) + sizeof(Tiling), index, index});
  }
  const WorkspaceLayout layout = plan_workspace(lifetimes, policy);
  setup.value_offsets.assign(value_count, 0);
  for (const auto& [value, lifetime] : intermediates) setup.value_offsets[value] = layout.offsets[lifetime];
  for (const size_t lifetime : scratch_lifetimes) setup.scratch_offsets.push_back(layout.offsets[lifetime]);
  setup.workspace_bytes = layout.bytes;
  setup.prepared = std::move(prepared);
}

}  // namespace rankfold::ops
