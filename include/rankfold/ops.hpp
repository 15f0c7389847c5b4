// Tensor-parallel transformer operators for CPUs. Link Rankfold::ops; see docs/guides/operators.md.
// Errors are thrown as rankfold::Error.
#pragma once

#include "rankfold/ops_kernel.hpp"

namespace rankfold::ops {

// Dense, in row-major order.
struct Tensor {
  void* data;
  Spec spec;
};

// Executes operations in order, on the caller or on a worker thread as TASK_QUEUE_ENABLE selects. Not
// thread-safe.
class RANKFOLD_API Stream {
 public:
  struct Statistics {
    uint64_t kernels_on_queue = 0;
    uint64_t setups_on_queue = 0;
    uint64_t synchronizations = 0;
  };
  struct State;

  // If `may_queue` is false, every operation runs on the calling thread.
  explicit Stream(bool may_queue = true);
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream();  // Waits for the queued operations.

  // Waits for the queued operations, and throws the first error since the previous synchronize(). Operations
  // queued after the failed one are skipped.
  void synchronize();
  Statistics statistics() const;
  State& state() const { return *state_; }

 private:
  std::unique_ptr<State> state_;
};

// Thread-safe. Copies share their prepared kernels.
class RANKFOLD_API Operation {
 public:
  struct Program;
  explicit Operation(Definition definition);
  explicit Operation(std::shared_ptr<Program> program) : program_(std::move(program)) {}

  std::vector<Spec> infer_shapes(const std::vector<Spec>& inputs) const;
  // Prepares the kernels for `inputs`, and returns the workspace size in bytes.
  size_t setup(const std::vector<Spec>& inputs) const;
  // Calls setup() if needed. `inputs`, `outputs` and `workspace` must stay valid until `stream` is
  // synchronized. If `workspace` is empty, the stream's workspace is used, which is in the shared heap.
  void execute(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs, Stream& stream,
               std::span<std::byte> workspace = {}) const;

  const Program& program() const { return *program_; }

 private:
  std::shared_ptr<Program> program_;
};

// Composes operations, including other graphs, into one. They run in the order in which they are added.
class RANKFOLD_API Graph {
 public:
  using Value = size_t;

  explicit Graph(std::string name);
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph();

  Value input(std::string name);
  // `tensor.data` must outlive the built operation.
  Value constant(Tensor tensor);
  std::vector<Value> add(const Operation& operation, const std::vector<Value>& inputs);
  // If `is_fused`, the graph counts as one operation for ATB_STREAM_SYNC_EVERY_OPERATION_ENABLE.
  Operation build(const std::vector<Value>& outputs, bool is_fused = false) const;

 private:
  std::unique_ptr<Operation::Program> draft_;
};

// The number of kernel cache misses in this process.
RANKFOLD_API uint64_t preparations();

// Creates a communicator of the ranks that use the same `domain` and the same LCAL_COMM_ID or
// ATB_SHARE_MEMORY_NAME_SUFFIX. The operators accept any other communicator as well.
RANKFOLD_API Comm join_domain(int rank, int size, int domain = 0);

// ---- Operations, as inputs -> outputs. Floating-point tensors are fp32 or bf16; sums accumulate in fp32.
// ----

enum class Bias : bool { without, with };

// x [..., K], weight [N, K], bias [N] -> [..., N]. For int8, the bias and the result are int32.
RANKFOLD_API Operation linear(Bias bias = Bias::without);
// Row-parallel: each rank has a shard of K, and the results are summed. Only rank 0's bias is added.
RANKFOLD_API Operation linear_all_reduce(rankfold_comm* comm, Bias bias = Bias::without);
// Like linear_all_reduce, but each rank receives its shard of the first dimension.
RANKFOLD_API Operation linear_reduce_scatter(rankfold_comm* comm, Bias bias = Bias::without);
// Concatenates all ranks' x along the first dimension, and multiplies the result by this rank's weight.
RANKFOLD_API Operation all_gather_linear(rankfold_comm* comm, Bias bias = Bias::without);

// x -> result. Tensors are concatenated and split along the first dimension.
RANKFOLD_API Operation all_reduce(rankfold_comm* comm, rankfold_op op = RANKFOLD_SUM);
RANKFOLD_API Operation reduce_scatter(rankfold_comm* comm, rankfold_op op = RANKFOLD_SUM);
RANKFOLD_API Operation all_gather(rankfold_comm* comm);
RANKFOLD_API Operation all_to_all(rankfold_comm* comm);
RANKFOLD_API Operation broadcast(rankfold_comm* comm, int root);

enum class Norm { rms, layer };
// x [..., N], weight [N], bias [N] -> [..., N]
RANKFOLD_API Operation norm(Norm kind, float epsilon, Bias bias = Bias::without);
// x, residual, weight, bias -> norm(x + residual), x + residual. all_reduce_add_norm all-reduces x first.
RANKFOLD_API Operation add_norm(Norm kind, float epsilon, Bias bias = Bias::without);
RANKFOLD_API Operation all_reduce_add_norm(rankfold_comm* comm, Norm kind, float epsilon,
                                           Bias bias = Bias::without);

enum class Gelu { exact, tanh };
RANKFOLD_API Operation gelu(Gelu kind = Gelu::exact);
// gate, up -> silu(gate) * up
RANKFOLD_API Operation swiglu();

// Either operand may be broadcast over leading and trailing dimensions.
enum class Arithmetic { add, subtract, multiply, divide };
RANKFOLD_API Operation elementwise(Arithmetic kind);
// x, scale -> x / scale as int8, with ties to even. It saturates, and NaN gives 0.
RANKFOLD_API Operation quantize();
// x (int8 or int32), scale -> x * scale
RANKFOLD_API Operation dequantize(rankfold_type result = RANKFOLD_FP32);

// ids [...], table [V, N] -> [..., N]. Ids and positions are int32 or int64.
RANKFOLD_API Operation embedding();
// x [..., heads * D], positions [...], frequencies [D / 2] in fp32 -> like x. Element i pairs with i + D / 2.
RANKFOLD_API Operation rotary();
// query [..., T, heads * D], key and value [..., T, kv_heads * D], positions [..., T],
// key_cache and value_cache [..., kv_heads, capacity, D] -> like query.
// Stores each token's key and value in the caches at its position, and attends to all positions up to it.
// A scale of 0 means 1 / sqrt(D).
RANKFOLD_API Operation attention(float scale = 0);

}  // namespace rankfold::ops
