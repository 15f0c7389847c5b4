#include <format>

#include "checks.h"
#include "float_access.h"

namespace rankfold::ops {
namespace {

std::string get_norm_name(Norm kind) { return kind == Norm::rms ? "rms_norm" : "layer_norm"; }

Operation make_norm(Norm kind, float epsilon, Bias bias, bool adds_residual) {
  const size_t weight = adds_residual ? 2 : 1;
  const size_t last_input = weight + (bias == Bias::with ? 1 : 0);
  const size_t outputs = adds_residual ? 2 : 1;
  const auto infer = [=](const Inputs& in) {
    require_float(in, 0);
    require_dimensions(in, 0, 1);
    if (adds_residual) require_spec(in, 1, in[0], 0);
    for (const size_t index : {weight, last_input}) {
      require_float(in, index);
      require_spec(in, index, {in[index].type, {in[0].columns()}}, 0);
    }
    return std::vector(outputs, in[0]);
  };
  const auto prepare = [=](const Inputs& in, const std::vector<Spec>& /*out*/) {
    const size_t width = in[0].columns();
    const auto run = [=, x = make_dense_source(in[0]), weights = make_dense_source(in[weight]),
                      biases = make_dense_source(in[last_input])](const Launch& launch) {
      FloatReader scale_reader(launch.inputs[weight], weights);
      FloatReader shift_reader(launch.inputs[last_input], biases);
      const float* const scales = scale_reader.read(0, width);
      const float* const shifts = bias == Bias::with ? shift_reader.read(0, width) : nullptr;
      FloatReader input(launch.inputs[0], x);
      FloatReader residual(launch.inputs[weight - 1], x);
      FloatWriter normed(launch.outputs[0], x.type);
      FloatWriter sums(launch.outputs.back(), x.type);
      for (size_t index = launch.begin * width; index < launch.end * width; index += width) {
        const auto normalize = [&](const float* row) {
          normed.write(index, width, [&](float* to) {
            get_simd_kernels().normalize(row, scales, shifts, kind == Norm::layer, epsilon, to, width);
          });
        };
        if (!adds_residual) {
          normalize(input.read(index, width));
          continue;
        }
        sums.write(index, width, [&](float* sum) {
          get_simd_kernels().add(input.read(index, width), residual.read(index, width), sum, width);
          normalize(sum);
        });
      }
    };
    return Prepared{{{"normalize", make_tiling(width > 0 ? in[0].rows() : 0, width), run}}};
  };
  const auto inputs = adds_residual ? std::vector<std::string>{"x", "residual", "weight"}
                                    : std::vector<std::string>{"x", "weight"};
  return Operation({(adds_residual ? "add_" : "") + get_norm_name(kind), append_bias_name(inputs, bias),
                    infer, prepare, std::format("{}", epsilon), outputs});
}

}  // namespace

Operation norm(Norm kind, float epsilon, Bias bias) { return make_norm(kind, epsilon, bias, false); }

Operation add_norm(Norm kind, float epsilon, Bias bias) { return make_norm(kind, epsilon, bias, true); }

// The all-reduce writes to the workspace, which is in the shared heap. The add and the norm then take one
// pass.
Operation all_reduce_add_norm(rankfold_comm* comm, Norm kind, float epsilon, Bias bias) {
  Graph graph("all_reduce_add_" + get_norm_name(kind));
  std::vector<Graph::Value> inputs = graph.add(all_reduce(comm), {graph.input("x")});
  for (const std::string& name : append_bias_name({"residual", "weight"}, bias))
    inputs.push_back(graph.input(name));
  return graph.build(graph.add(add_norm(kind, epsilon, bias), inputs), true);
}

}  // namespace rankfold::ops
