// Linear layers, optionally fused with a collective. Across hosts the rows are tiled, so that one tile's
// communication overlaps the next one's matmul. On one host the same cores do both, so there is a single
// tile.
#include <format>

#include "comm_info.h"
#include "matmul.h"
#include "settings.h"
#include "simd.h"

namespace rankfold::ops {
namespace {

using AddressFunction = Matmul::AddressFunction;

Spec infer_matmul_spec(const Inputs& in) {
  if (in[0].type != RANKFOLD_INT8 && !is_float(in[0].type)) in.refuse(0, "be fp32, bf16 or int8");
  require_dimensions(in, 0, 1);
  if (in[1].shape.size() != 2) in.refuse(1, "have 2 dimensions: outputs and inputs");
  require_spec(in, 1, {in[0].type, {in[1].shape[0], in[0].columns()}}, 0);
  Spec result{get_result_type(in[0].type), in[0].shape};
  result.shape.back() = in[1].shape[0];
  if (in.all().size() > 2) require_spec(in, 2, {result.type, {result.columns()}}, 1);
  return result;
}

AddressFunction locate_in_input(size_t offset) {
  return [=](const Launch& launch) { return launch.inputs[0] + offset; };
}
AddressFunction locate_in_output(size_t offset) {
  return [=](const Launch& launch) { return launch.outputs[0] + offset; };
}
AddressFunction locate_in_scratch(size_t offset) {
  return [=](const Launch& launch) { return launch.scratch + offset; };
}

struct Tile {
  size_t first;
  size_t rows;
};

// Depends only on values that are equal on all ranks. The first tile's matmul and the last tile's collective
// overlap with nothing, so those tiles are small. There are few tiles, because each reads all of the weights.
std::vector<Tile> split_into_tiles(size_t rows, size_t sent_bytes_per_row, const CommInfo& comm_info) {
  constexpr size_t kMinTiledBytes = 128 << 10;
  if (!comm_info.spans_hosts || rows < 32 || rows * sent_bytes_per_row < kMinTiledBytes) return {{0, rows}};
  std::vector<Tile> tiles;
  size_t first = 0;
  for (const size_t sixteenths : {1, 4, 8, 12, 15, 16}) {
    const size_t end = sixteenths == 16 ? rows : (rows * sixteenths / 16 + 1) / kRowBlockSize * kRowBlockSize;
    if (end > first) tiles.push_back({first, end - first});
    first = end;
  }
  return tiles;
}

// Builds a runner's kernel list. The first `collective_bytes` of the scratch memory are the collective's
// buffer.
class PipelineBuilder {
 public:
  PipelineBuilder(const Matmul& full_matmul, size_t collective_bytes)
      : full_matmul_(full_matmul), prepared_{{}, collective_bytes}, collective_bytes_(collective_bytes) {}

  void multiply(size_t rows, const AddressFunction& x, const AddressFunction& result) {
    Matmul part = full_matmul_;
    part.rows = rows;
    part.append_kernels(prepared_, collective_bytes_, x, result);
  }
  // Appends a kernel that runs call(launch, stream). If `is_awaited`, the kernel waits for the collective,
  // which then needs no progress thread.
  void start_collective(const char* name, bool is_awaited, auto call) {
    prepared_.kernels.push_back({name, {}, [=](const Launch& launch) {
                                   check(call(launch, launch.communication));
                                   check(is_awaited ? rankfold_stream_synchronize(launch.communication)
                                                    : rankfold_stream_hand_over(launch.communication));
                                 }});
  }
  void wait_for_collectives() {
    start_collective("wait", true, [](const Launch&, rankfold_stream*) { return RANKFOLD_OK; });
  }
  Prepared finish() { return std::move(prepared_); }

 private:
  Matmul full_matmul_;
  Prepared prepared_;
  size_t collective_bytes_;
};

struct RowBytes {
  explicit RowBytes(const Matmul& matmul)
      : x(matmul.depth * rankfold_type_size(matmul.type)),
        result(matmul.columns * rankfold_type_size(matmul.result_type())) {}
  size_t x;
  size_t result;
};

// All-reduces the result if `blocks` is 1, and otherwise reduce-scatters it.
Prepared multiply_and_reduce(Matmul matmul, const CommInfo& comm_info, size_t blocks) {
  matmul.has_bias &= comm_info.rank == 0;
  const RowBytes row(matmul);
  const size_t per_block = matmul.rows / blocks;
  const std::vector<Tile> tiles = split_into_tiles(per_block, row.result * blocks, comm_info);
  PipelineBuilder pipeline(matmul, matmul.rows * row.result);
  for (const Tile& tile : tiles) {
    const size_t start = tile.first * blocks * row.result;
    const size_t parts = tiles.size() > 1 ? blocks : 1;
    for (size_t part = 0; part < parts; ++part) {
      pipeline.multiply(tile.rows * blocks / parts, locate_in_input((part * per_block + tile.first) * row.x),
                        locate_in_scratch(start + part * tile.rows * row.result));
    }
    pipeline.start_collective(
        "reduce", &tile == &tiles.back(), [=](const Launch& launch, rankfold_stream* stream) {
          return (blocks > 1 ? rankfold_reduce_scatter : rankfold_all_reduce)(
              launch.scratch + start, launch.outputs[0] + tile.first * row.result, tile.rows * matmul.columns,
              matmul.result_type(), RANKFOLD_SUM, comm_info.comm, stream);
        });
  }
  return pipeline.finish();
}

Prepared gather_and_multiply(const Matmul& matmul, const CommInfo& comm_info) {
  const RowBytes row(matmul);
  const std::vector<Tile> tiles = split_into_tiles(matmul.rows, row.x * comm_info.size, comm_info);
  PipelineBuilder pipeline(matmul, matmul.rows * comm_info.size * row.x);
  const auto gather = [&](const Tile& tile) {
    pipeline.start_collective(
        "gather", tiles.size() == 1, [=](const Launch& launch, rankfold_stream* stream) {
          return rankfold_all_gather(launch.inputs[0] + tile.first * row.x,
                                     launch.scratch + tile.first * comm_info.size * row.x,
                                     tile.rows * matmul.depth, matmul.type, comm_info.comm, stream);
        });
  };
  gather(tiles[0]);
  if (tiles.size() == 1)
    pipeline.multiply(matmul.rows * comm_info.size, locate_in_scratch(0), locate_in_output(0));
  for (size_t index = 0; tiles.size() > 1 && index < tiles.size(); ++index) {
    const Tile& tile = tiles[index];
    const auto locate_output = [&](size_t rank) {
      return locate_in_output((rank * matmul.rows + tile.first) * row.result);
    };
    pipeline.multiply(tile.rows, locate_in_input(tile.first * row.x),
                      locate_output(comm_info.rank));  // The local rows do not depend on the all-gather.
    pipeline.wait_for_collectives();
    if (index + 1 < tiles.size()) gather(tiles[index + 1]);
    for (size_t rank = 0; rank < comm_info.size; ++rank) {
      if (rank != comm_info.rank)
        pipeline.multiply(tile.rows,
                          locate_in_scratch((tile.first * comm_info.size + rank * tile.rows) * row.x),
                          locate_output(rank));
    }
  }
  return pipeline.finish();
}

Operation make_linear(const char* name, Bias bias, const std::string& parameters,
                      const std::function<Spec(const Inputs&)>& infer,
                      const std::function<Prepared(const Matmul&)>& prepare) {
  const bool may_reorder_sums = Settings::load().shuffle_k;
  return Operation({name, append_bias_name({"x", "weight"}, bias),
                    [=](const Inputs& in) { return std::vector{infer(in)}; },
                    [=](const Inputs& in, const std::vector<Spec>& /*out*/) {
                      return prepare({in[0].type, in[0].rows(), in[1].rows(), in[0].columns(),
                                      bias == Bias::with, may_reorder_sums});
                    },
                    std::format("{} {}", parameters, may_reorder_sums)});
}

}  // namespace

Operation linear(Bias bias) {
  return make_linear("linear", bias, "", infer_matmul_spec, [](const Matmul& matmul) {
    Prepared prepared;
    matmul.append_kernels(prepared, 0, locate_in_input(0), locate_in_output(0));
    return prepared;
  });
}

Operation linear_all_reduce(rankfold_comm* comm, Bias bias) {
  const CommInfo comm_info(comm);
  return make_linear("linear_all_reduce", bias, comm_info.key(), infer_matmul_spec,
                     [=](const Matmul& matmul) { return multiply_and_reduce(matmul, comm_info, 1); });
}

Operation linear_reduce_scatter(rankfold_comm* comm, Bias bias) {
  const CommInfo comm_info(comm);
  return make_linear(
      "linear_reduce_scatter", bias, comm_info.key(),
      [=](const Inputs& in) {
        return require_dimensions(in, 0, 2), comm_info.get_scattered_spec(in, 0, infer_matmul_spec(in));
      },
      [=](const Matmul& matmul) { return multiply_and_reduce(matmul, comm_info, comm_info.size); });
}

Operation all_gather_linear(rankfold_comm* comm, Bias bias) {
  const CommInfo comm_info(comm);
  return make_linear(
      "all_gather_linear", bias, comm_info.key(),
      [=](const Inputs& in) {
        return require_dimensions(in, 0, 2), comm_info.get_gathered_spec(in, 0, infer_matmul_spec(in));
      },
      [=](const Matmul& matmul) { return gather_and_multiply(matmul, comm_info); });
}

}  // namespace rankfold::ops
