// Embedding lookup and rotary position embedding.
#include <cmath>
#include <cstring>
#include <format>

#include "checks.h"
#include "float_access.h"

namespace rankfold::ops {

Operation embedding() {
  const auto infer = [](const Inputs& in) {
    require_indices(in, 0);
    if (in[1].shape.size() != 2) in.refuse(1, "have 2 dimensions");
    Spec result{in[1].type, in[0].shape};
    result.shape.push_back(in[1].columns());
    return std::vector{result};
  };
  const auto prepare = [](const Inputs& in, const std::vector<Spec>& /*out*/) {
    const size_t bytes = in[1].columns() * rankfold_type_size(in[1].type);
    const auto run = [=, type = in[0].type, rows = in[1].rows()](const Launch& launch) {
      for (size_t index = launch.begin; index < launch.end; ++index) {
        const int64_t id = load_index(launch.inputs[0], type, index);
        if (static_cast<size_t>(id) >= rows)
          throw_invalid_argument("`ids` holds {}, but `table` has {} rows", id, rows);
        std::memcpy(launch.outputs[0] + index * bytes, launch.inputs[1] + id * bytes, bytes);
      }
    };
    return Prepared{{{"look_up", make_tiling(in[0].count(), in[1].columns()), run}}};
  };
  return Operation({"embedding", {"ids", "table"}, infer, prepare});
}

Operation rotary() {
  const auto infer = [](const Inputs& in) {
    require_float(in, 0);
    require_dimensions(in, 0, 1);
    require_indices(in, 1);
    require_spec(in, 1, {in[1].type, {in[0].shape.begin(), in[0].shape.end() - 1}}, 0);
    if (in[2].type != RANKFOLD_FP32 || in[2].shape.size() != 1 || in[2].count() == 0 ||
        in[0].columns() % (2 * in[2].count()) != 0)
      in.refuse(2, std::format("be fp32[head_dim / 2], where head_dim divides the last dimension of {}",
                               to_string(in[0])));
    return std::vector{in[0]};
  };
  const auto prepare = [](const Inputs& in, const std::vector<Spec>& /*out*/) {
    const size_t width = in[0].columns();
    const size_t half = in[2].count();
    const auto run = [=, x = make_dense_source(in[0]), type = in[1].type](const Launch& launch) {
      const auto* const frequencies = reinterpret_cast<const float*>(launch.inputs[2]);
      FloatReader input(launch.inputs[0], x);
      FloatWriter result(launch.outputs[0], x.type);
      std::vector<float> cosines(half);
      std::vector<float> sines(half);
      for (size_t token = launch.begin; token < launch.end; ++token) {
        const auto position = static_cast<float>(load_index(launch.inputs[1], type, token));
        for (size_t i = 0; i < half; ++i) sincosf(position * frequencies[i], &sines[i], &cosines[i]);
        const float* const from = input.read(token * width, width);
        result.write(token * width, width, [&](float* to) {
          for (size_t head = 0; head < width; head += 2 * half) {
            for (size_t i = 0, low = head, high = head + half; i < half; ++i, ++low, ++high) {
              to[low] = from[low] * cosines[i] - from[high] * sines[i];
              to[high] = from[high] * cosines[i] + from[low] * sines[i];
            }
          }
        });
      }
    };
    return Prepared{{{"rotate", make_tiling(width > 0 ? in[0].rows() : 0, width), run}}};
  };
  return Operation({"rotary", {"x", "positions", "frequencies"}, infer, prepare});
}

}  // namespace rankfold::ops
