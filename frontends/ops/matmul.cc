#include "matmul.h"

#include <oneapi/dnnl/dnnl.hpp>

#include "float_access.h"
#include "workspace.h"

namespace rankfold::ops {
namespace {

using AddressFunction = Matmul::AddressFunction;
using dnnl::cpu_isa;

bool has_isa(cpu_isa expected) {
  const auto bits = static_cast<unsigned>(expected);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & bits) == bits;
}

// Reads the weights once, in blocks that stay in cache while all rows of x use them.
Prepared prepare_dot_products(const Matmul& matmul, const AddressFunction& x, const AddressFunction& result,
                              const AddressFunction& scratch) {
  constexpr size_t kBlockBytes = 128 << 10;
  constexpr size_t kMaxBlockColumns = 256;
  const size_t size = rankfold_type_size(matmul.type);
  const size_t block =
      std::clamp<size_t>(kBlockBytes / std::max<size_t>(matmul.depth * size, 1) / 4 * 4, 4, kMaxBlockColumns);
  const bool needs_conversion = matmul.type != RANKFOLD_FP32;
  const size_t count = matmul.rows * matmul.depth;
  Prepared prepared{{}, needs_conversion ? count * sizeof(float) : 0};
  if (needs_conversion) {
    prepared.kernels.push_back({"widen", {count, kElementsPerTile}, [=](const Launch& launch) {
                                  get_simd_kernels().convert_to_fp32(
                                      x(launch) + launch.begin * size, matmul.type,
                                      reinterpret_cast<float*>(scratch(launch)) + launch.begin,
                                      launch.end - launch.begin);
                                }});
  }
  const auto run = [=](const Launch& launch) {
    const auto* const rows = reinterpret_cast<const float*>(needs_conversion ? scratch(launch) : x(launch));
    std::byte* const out = result(launch);
    FloatReader bias(launch.inputs.back(), {matmul.type, matmul.columns});
    std::array<float, kRowBlockSize * kMaxBlockColumns> sums;
    for (size_t column = launch.begin; column < launch.end; column += block) {
      const size_t width = std::min(block, launch.end - column);
      const Matrix weights{launch.inputs[1] + column * matmul.depth * size, matmul.type, width, matmul.depth};
      const float* const biases = matmul.has_bias ? bias.read(column, width) : nullptr;
      for (size_t first = 0; first < matmul.rows; first += kRowBlockSize) {
        const size_t height = std::min(kRowBlockSize, matmul.rows - first);
        get_simd_kernels().dot_products(rows + first * matmul.depth, height, weights, sums.data());
        for (size_t row = 0; row < height; ++row) {
          float* const sum = &sums[row * width];
          if (biases != nullptr) get_simd_kernels().add(sum, biases, sum, width);
          get_simd_kernels().convert_from_fp32(sum, out + ((first + row) * matmul.columns + column) * size,
                                               matmul.type, width);
        }
      }
    }
  };
  prepared.kernels.push_back({"product", {matmul.columns, block}, run});
  return prepared;
}

Prepared prepare_onednn_matmul(const Matmul& matmul, const AddressFunction& x, const AddressFunction& result,
                               const AddressFunction& scratch) {
  using Memory = dnnl::memory;
  static const auto* const engine = new dnnl::engine(dnnl::engine::kind::cpu, 0);
  const auto matrix = [&](size_t rows, size_t columns, Memory::format_tag order = Memory::format_tag::ab) {
    return Memory::desc({static_cast<Memory::dim>(rows), static_cast<Memory::dim>(columns)},
                        matmul.type == RANKFOLD_FP32 ? Memory::data_type::f32 : Memory::data_type::bf16,
                        order);
  };
  const Memory::desc input = matrix(matmul.rows, matmul.depth);
  const Memory::desc weights = matrix(matmul.depth, matmul.columns, Memory::format_tag::ba);
  const Memory::desc bias = matmul.has_bias ? matrix(1, matmul.columns) : Memory::desc();
  const Memory::desc output = matrix(matmul.rows, matmul.columns);
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);  // Lets any thread execute the primitive.
#if DNNL_VERSION_MAJOR < 3
  const dnnl::matmul::primitive_desc primitive_desc({input, weights, bias, output}, attributes, *engine);
#else
  const dnnl::matmul::primitive_desc primitive_desc(*engine, input, weights, bias, output, attributes);
#endif
  const auto run = [=, primitive = dnnl::matmul(primitive_desc),
                    scratchpad = primitive_desc.scratchpad_desc()](const Launch& launch) {
    dnnl::stream stream(*engine);
    std::unordered_map<int, Memory> operands{{DNNL_ARG_SRC, {input, *engine, x(launch)}},
                                             {DNNL_ARG_WEIGHTS, {weights, *engine, launch.inputs[1]}},
                                             {DNNL_ARG_DST, {output, *engine, result(launch)}},
                                             {DNNL_ARG_SCRATCHPAD, {scratchpad, *engine, scratch(launch)}}};
    if (matmul.has_bias) operands[DNNL_ARG_BIAS] = {bias, *engine, launch.inputs[2]};
    primitive.execute(stream, operands);
    stream.wait();
  };
  return {{{"matmul", {}, run}}, primitive_desc.scratchpad_desc().get_size()};
}

// Without VNNI, oneDNN's pairwise sums saturate unless one operand is in [0, 128]. x is then split into its
// positive and negative parts.
Prepared prepare_int8_gemm(const Matmul& matmul, const AddressFunction& x, const AddressFunction& result,
                           const AddressFunction& scratch) {
  const bool splits_by_sign = !has_isa(cpu_isa::avx512_core_vnni) && !has_isa(cpu_isa::avx2_vnni);
  const size_t inputs = matmul.rows * matmul.depth;
  const size_t outputs = matmul.rows * matmul.columns;
  const auto run = [=](const Launch& launch) {
    const auto* const input = reinterpret_cast<const int8_t*>(x(launch));
    const auto* const weights = reinterpret_cast<const int8_t*>(launch.inputs[1]);
    auto* const out = reinterpret_cast<int32_t*>(result(launch));
    const auto gemm = [&](auto function, const auto* from, size_t rows, int32_t* to) {
      const auto [m, n, k] =
          std::array<dnnl_dim_t, 3>{dnnl_dim_t(rows), dnnl_dim_t(matmul.columns), dnnl_dim_t(matmul.depth)};
      const int32_t no_offset = 0;
      dnnl::error::wrap_c_api(
          function('N', 'T', 'F', m, n, k, 1, from, k, 0, weights, k, 0, 0, to, n, &no_offset),
          "oneDNN failed");
    };
    if (matmul.depth == 0) {
      std::fill_n(out, outputs, 0);
    } else if (splits_by_sign) {
      auto* const sums = reinterpret_cast<int32_t*>(scratch(launch));
      auto* const parts = reinterpret_cast<uint8_t*>(sums + 2 * outputs);
      std::transform(input, input + inputs, parts, [](int8_t value) { return std::max(+value, 0); });
      std::transform(input, input + inputs, parts + inputs, [](int8_t value) { return std::max(-value, 0); });
      gemm(dnnl_gemm_u8s8s32, parts, 2 * matmul.rows, sums);
      std::transform(sums, sums + outputs, sums + outputs, out, std::minus<uint32_t>());
    } else {
      gemm(dnnl_gemm_s8s8s32, input, matmul.rows, out);
    }
    const auto* const bias = reinterpret_cast<const int32_t*>(launch.inputs.back());
    for (int32_t* row = out; matmul.has_bias && row < out + outputs; row += matmul.columns)
      std::transform(row, row + matmul.columns, bias, row, std::plus<uint32_t>());
  };
  return {{{"gemm", {outputs > 0 ? 1U : 0U}, run}},
          splits_by_sign ? 2 * (inputs + outputs * sizeof(int32_t)) : 0};
}

}  // namespace

void Matmul::append_kernels(Prepared& prepared, size_t scratch_offset, const AddressFunction& x,
                            const AddressFunction& result) const {
  // oneDNN repacks the weights on each call, which is amortized only over many rows.
  const size_t min_onednn_rows = type == RANKFOLD_FP32                ? 384
                                 : has_isa(cpu_isa::avx512_core_bf16) ? 48
                                                                      : SIZE_MAX;
  const bool uses_onednn = may_reorder_sums && rows >= min_onednn_rows && columns * depth > 0;
  const auto prepare = type == RANKFOLD_INT8 ? prepare_int8_gemm
                       : uses_onednn         ? prepare_onednn_matmul
                                             : prepare_dot_products;
  const size_t start = align_up(scratch_offset);
  const Prepared added =
      prepare(*this, x, result, [=](const Launch& launch) { return launch.scratch + start; });
  prepared.kernels.insert(prepared.kernels.end(), added.kernels.begin(), added.kernels.end());
  prepared.scratch_bytes = std::max(prepared.scratch_bytes, start + added.scratch_bytes);
}

}  // namespace rankfold::ops
