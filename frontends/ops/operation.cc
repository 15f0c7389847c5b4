// Operation::execute and its argument checks.
#include <omp.h>

#include <algorithm>
#include <cstring>
#include <format>

#include "errors.h"
#include "program.h"
#include "stream.h"

namespace rankfold::ops {
namespace {

using Program = Operation::Program;

void run_tiles(const Kernel& kernel, const Tiling& tiling, Launch launch) {
  launch.end = tiling.units;
  if (tiling.units == 0) return;
  if (tiling.units <= tiling.per_tile || omp_get_max_threads() == 1) return kernel.run(launch);
  std::exception_ptr error;
  const size_t units = tiling.units;
  const size_t per_tile = std::max<size_t>(tiling.per_tile, 1);
#pragma omp parallel for schedule(dynamic) firstprivate(launch)
  for (size_t begin = 0; begin < units; begin += per_tile) {
    launch.begin = begin;
    launch.end = std::min(begin + per_tile, units);
    try {
      kernel.run(launch);
    } catch (...) {
#pragma omp critical
      error = std::current_exception();
    }
  }
  if (error) std::rethrow_exception(error);
}

// The resumable state of one execute() call.
class Execution {
 public:
  Execution(std::shared_ptr<Program> program, std::shared_ptr<Setup> setup, Stream::State& stream,
            std::span<std::byte> workspace)
      : program_(std::move(program)),
        setup_(std::move(setup)),
        stream_(stream),
        workspace_(workspace),
        addresses_(program_->value_count) {
    for (const auto& [value, tensor] : program_->constants) bind(value, tensor);
  }

  void bind(Value value, const Tensor& tensor) { addresses_[value] = static_cast<std::byte*>(tensor.data); }
  bool is_finished() const { return step_ == program_->steps.size(); }

  // Launches kernels until the program ends or a SYNC_EVERY_* setting requires a synchronization.
  void resume() {
    program_->prepare_kernels(*setup_);
    if (workspace_.empty()) workspace_ = stream_.reserve_workspace(setup_->workspace_bytes);
    for (bool must_synchronize = false; !must_synchronize && !is_finished();) {
      const std::vector<Kernel>& kernels = setup_->prepared[step_]->kernels;
      if (kernel_ < kernels.size()) launch(kernels[kernel_++]);
      must_synchronize = stream_.settings.sync_every_kernel;
      if (kernel_ < kernels.size()) continue;
      must_synchronize |= stream_.settings.sync_every_runner || (stream_.settings.sync_every_operation &&
                                                                 program_->steps[step_].is_last_in_operation);
      ++step_;
      kernel_ = 0;
    }
  }

 private:
  void launch(const Kernel& kernel) {
    const Program::Step& step = program_->steps[step_];
    operands_.clear();
    for (const std::vector<Value>* values : {&step.inputs, &step.outputs}) {
      for (const Value value : *values)
        operands_.push_back(addresses_[value] != nullptr ? addresses_[value]
                                                         : &workspace_[setup_->value_offsets[value]]);
    }
    std::byte* const scratch = &workspace_[setup_->scratch_offsets[step_]];
    const Tiling& tiling =
        *new (scratch + align_up(setup_->prepared[step_]->scratch_bytes)) Tiling(kernel.tiling);
    const std::span operands(operands_);
    const auto get_error_prefix = [&] {
      // Collectives in flight still use the memory, so wait for them before the error propagates.
      rankfold_stream_synchronize(stream_.communication.get());
      return std::format("{}{}, kernel {}: ", program_->get_error_prefix(step_),
                         step.runner.definition().name, kernel.name);
    };
    stream_.kernels.fetch_add(1, std::memory_order_relaxed);
    call_with_error_prefix(get_error_prefix, [&] {
      run_tiles(kernel, tiling,
                {operands.first(step.inputs.size()), operands.last(step.outputs.size()), scratch,
                 stream_.communication.get(), 0, 0});
      if (stream_.settings.compare_tiling && tiling != kernel.tiling)
        throw Error(RANKFOLD_INTERNAL_ERROR,
                    "its tiling was overwritten by a write past the end of the scratch memory");
    });
  }

  std::shared_ptr<Program> program_;
  std::shared_ptr<Setup> setup_;
  Stream::State& stream_;
  std::span<std::byte> workspace_;
  std::vector<std::byte*> addresses_;  // Null for intermediates.
  std::vector<std::byte*> operands_;
  size_t step_ = 0;
  size_t kernel_ = 0;
};

std::span<const std::byte> get_byte_span(const Tensor& tensor) {
  return {static_cast<const std::byte*>(tensor.data), tensor.spec.bytes()};
}

bool spans_overlap(std::span<const std::byte> a, std::span<const std::byte> b) {
  return std::max(a.data(), b.data(), std::less()) <
         std::min(a.data() + a.size(), b.data() + b.size(), std::less());
}

void check_address(const std::string& operation, const std::string& name, const Tensor& tensor) {
  if (tensor.data == nullptr && tensor.spec.count() > 0)
    throw_invalid_argument("{}: the data of `{}` is NULL", operation, name);
  if (reinterpret_cast<uintptr_t>(tensor.data) % rankfold_type_size(tensor.spec.type) != 0)
    throw_invalid_argument("{}: the data of `{}` is not aligned to its type", operation, name);
}

void check_tensors(const Program& program, const Setup& setup, const std::vector<Tensor>& inputs,
                   const std::vector<Tensor>& outputs, std::span<std::byte> workspace) {
  if (outputs.size() != program.outputs.size())
    throw_invalid_argument("{} has {} output(s), not {}", program.name, program.outputs.size(),
                           outputs.size());
  for (size_t index = 0; index < inputs.size(); ++index) {
    check_address(program.name, program.input_names[index], inputs[index]);
    if (spans_overlap(get_byte_span(inputs[index]), workspace))
      throw_invalid_argument("{}: `{}` overlaps the workspace; allocate it separately", program.name,
                             program.input_names[index]);
  }
  for (size_t index = 0; index < outputs.size(); ++index) {
    const Tensor& output = outputs[index];
    const Spec& inferred = setup.values[program.outputs[index]];
    if (output.spec != inferred)
      throw_invalid_argument("{}: output {} is {}, but must be {}", program.name, index,
                             to_string(output.spec), to_string(inferred));
    check_address(program.name, "an output", output);
    const auto overlaps_output = [&](const Tensor& other) {
      return &other != &output && spans_overlap(get_byte_span(other), get_byte_span(output));
    };
    if (std::ranges::any_of(inputs, overlaps_output) || std::ranges::any_of(outputs, overlaps_output) ||
        spans_overlap(get_byte_span(output), workspace)) {
      throw_invalid_argument("{}: output {} overlaps another tensor or the workspace; allocate it separately",
                             program.name, index);
    }
  }
}

}  // namespace

std::vector<Spec> Operation::infer_shapes(const std::vector<Spec>& inputs) const {
  const std::shared_ptr<const Setup> setup = program_->get_setup(inputs);
  return setup->get_specs(program_->outputs);
}

size_t Operation::setup(const std::vector<Spec>& inputs) const {
  const std::shared_ptr<Setup> setup = program_->get_setup(inputs);
  program_->prepare_kernels(*setup);
  return setup->workspace_bytes;
}

void Operation::execute(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs, Stream& stream,
                        std::span<std::byte> workspace) const {
  Stream::State& state = stream.state();
  std::vector<Spec> specs;
  specs.reserve(inputs.size());
  for (const Tensor& input : inputs) specs.push_back(input.spec);
  const std::shared_ptr<Setup> setup = program_->get_setup(specs);
  check_tensors(*program_, *setup, inputs, outputs, workspace);
  if (state.should_defer_setup() && workspace.empty()) {
    ++state.setups_on_queue;
  } else {
    program_->prepare_kernels(*setup);
  }
  if (!workspace.empty() && (workspace.size() < setup->workspace_bytes ||
                             reinterpret_cast<uintptr_t>(workspace.data()) % kAlignment != 0))
    throw_invalid_argument("{}: the workspace needs {} bytes, aligned to {}, and has {}", program_->name,
                           setup->workspace_bytes, kAlignment, workspace.size());

  const auto execution = std::make_shared<Execution>(program_, setup, state, workspace);
  for (size_t index = 0; index < inputs.size(); ++index)
    execution->bind(program_->inputs[index], inputs[index]);
  for (size_t index = 0; index < outputs.size(); ++index)
    execution->bind(program_->outputs[index], outputs[index]);
  do {
    state.submit([execution] { execution->resume(); });
    const Settings& settings = state.settings;
    if (!settings.sync_every_kernel && !settings.sync_every_runner && !settings.sync_every_operation) return;
    stream.synchronize();
  } while (!execution->is_finished());
}

}  // namespace rankfold::ops
