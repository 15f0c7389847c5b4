#include <set>
#include <utility>

#include "errors.h"
#include "program.h"
#include "settings.h"

namespace rankfold::ops {
namespace {

using Program = Operation::Program;

constexpr size_t kMaxSteps = 1 << 20;

std::vector<Value> allocate_values(Program& program, size_t count) {
  std::vector<Value> values(count);
  std::iota(values.begin(), values.end(), std::exchange(program.value_count, program.value_count + count));
  return values;
}

}  // namespace

Operation::Operation(Definition definition) {
  const Settings settings = Settings::load();
  program_ = std::make_shared<Program>(definition.name, settings.workspace_policy);
  program_->inputs = allocate_values(*program_, definition.inputs.size());
  program_->input_names = definition.inputs;
  program_->outputs = allocate_values(*program_, definition.outputs);
  program_->steps.push_back({Runner(std::move(definition), settings), program_->inputs, program_->outputs});
}

Graph::Graph(std::string name)
    : draft_(std::make_unique<Program>(std::move(name), Settings::load().workspace_policy)) {}

Graph::~Graph() = default;

Value Graph::input(std::string name) {
  draft_->input_names.push_back(std::move(name));
  return draft_->inputs.emplace_back(draft_->value_count++);
}

Value Graph::constant(Tensor tensor) {
  check_spec(draft_->name, "a constant", tensor.spec);
  if (tensor.data == nullptr && tensor.spec.count() > 0)
    throw_invalid_argument("{}: a constant's data is NULL", draft_->name);
  draft_->constants[draft_->value_count] = std::move(tensor);
  return draft_->value_count++;
}

std::vector<Value> Graph::add(const Operation& operation, const std::vector<Value>& inputs) {
  const Program& subprogram = operation.program();
  if (inputs.size() != subprogram.inputs.size()) {
    throw_invalid_argument("{}: {} takes {} input(s), not {}: {}", draft_->name, subprogram.name,
                           subprogram.inputs.size(), inputs.size(),
                           std::format("{:n:}", subprogram.input_names));
  }
  if (draft_->steps.size() + subprogram.steps.size() > kMaxSteps)
    throw_invalid_argument("{} has over {} steps; split it", draft_->name, kMaxSteps);
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (inputs[index] >= draft_->value_count)
      throw_invalid_argument("{}: `{}` of {} is not a value of this graph", draft_->name,
                             subprogram.input_names[index], subprogram.name);
  }

  std::vector<Value> value_map(subprogram.value_count);
  const auto map_values = [&](std::vector<Value> values) {
    for (Value& value : values) value = value_map[value];
    return values;
  };
  for (size_t index = 0; index < inputs.size(); ++index) value_map[subprogram.inputs[index]] = inputs[index];
  for (const auto& [value, tensor] : subprogram.constants) value_map[value] = constant(tensor);
  const std::lock_guard lock(*subprogram.mutex);
  for (const Program::Step& step : subprogram.steps) {
    for (const Value value : step.outputs) value_map[value] = draft_->value_count++;
    draft_->steps.push_back(
        {step.runner, map_values(step.inputs), map_values(step.outputs), step.is_last_in_operation});
  }
  return map_values(subprogram.outputs);
}

Operation Graph::build(const std::vector<Value>& outputs, bool is_fused) const {
  std::set<Value> results;
  for (const Program::Step& step : draft_->steps) results.insert(step.outputs.begin(), step.outputs.end());
  if (outputs.empty()) throw_invalid_argument("{} has no outputs; pass at least one", draft_->name);
  for (size_t index = 0; index < outputs.size(); ++index) {
    if (results.erase(outputs[index]) == 0)
      throw_invalid_argument("{}: output {} must be the result of one of its operations, and be listed once",
                             draft_->name, index);
  }
  auto program =
      std::make_shared<Program>(Program{draft_->name, draft_->policy, draft_->value_count, draft_->inputs,
                                        draft_->input_names, draft_->constants, draft_->steps, outputs});
  for (Program::Step& step : program->steps)
    step.is_last_in_operation &= !is_fused || &step == &program->steps.back();
  return Operation(std::move(program));
}

}  // namespace rankfold::ops
