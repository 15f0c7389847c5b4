#include "torch_backend/backend.h"

namespace rankfold::pytorch {
namespace {

using c10d::OpType;

const at::Tensor& get_single_tensor(const Tensors& tensors) {
  TORCH_CHECK_VALUE(tensors.size() == 1, "this call takes one tensor per rank, not ", tensors.size());
  return tensors[0];
}

void check_dtype(const at::Tensor& tensor, const at::Tensor& reference) {
  TORCH_CHECK_VALUE(tensor.scalar_type() == reference.scalar_type(),
                    "the tensors of a call need one dtype, but it has ", tensor.scalar_type(), " and ",
                    reference.scalar_type());
}

void check_block_count(const at::Tensor& full_tensor, const at::Tensor& block, int64_t block_count) {
  check_dtype(full_tensor, block);
  TORCH_CHECK_VALUE(full_tensor.numel() == block_count * block.numel(), "a tensor with a block of ",
                    block.numel(), " elements for each of ", block_count, " rank(s) needs ",
                    block_count * block.numel(), ", but has ", full_tensor.numel());
}

void check_list(const Tensors& list, const at::Tensor& reference, int size) {
  TORCH_CHECK_VALUE(std::ssize(list) == size, "the list needs a tensor for each of ", size,
                    " ranks, but has ", list.size());
  for (const at::Tensor& tensor : list) check_dtype(tensor, reference);
}

// Returns the only list in `lists`, after checking that its entry `rank` matches `local_tensor`.
const Tensors& get_checked_list(const TensorLists& lists, const at::Tensor& local_tensor, int rank,
                                int size) {
  TORCH_CHECK_VALUE(lists.size() == 1, "this call takes one list of tensors, not ", lists.size());
  check_list(lists[0], local_tensor, size);
  TORCH_CHECK_VALUE(lists[0][rank].numel() == local_tensor.numel(), "entry ", rank, " of the list has ",
                    lists[0][rank].numel(), " elements, but this rank's tensor has ", local_tensor.numel());
  return lists[0];
}

size_t get_count(const at::Tensor& tensor, const ElementType& element) {
  return tensor.numel() * element.component_count;
}

// The block layout that a non-root rank passes to gather or scatter. Only its own count is used.
Blocks make_uniform_blocks(const at::Tensor& local_tensor, int size) {
  Blocks blocks;
  blocks.counts.assign(size, get_count(local_tensor, get_element_type(local_tensor.scalar_type())));
  return blocks;
}

const size_t* get_displacements(const Blocks& blocks) {
  return blocks.displacements.empty() ? nullptr : blocks.displacements.data();
}

// Converts `splits`, which are lengths along dimension 0, to element counts. Empty `splits` means equal
// parts.
c10::SmallVector<size_t, 8> get_split_counts(const at::Tensor& tensor, const std::vector<int64_t>& splits,
                                             int size) {
  const int64_t rows = tensor.dim() > 0 ? tensor.size(0) : 1;
  const size_t per_row = rows > 0 ? get_count(tensor, get_element_type(tensor.scalar_type())) / rows : 0;
  if (splits.empty()) {
    TORCH_CHECK_VALUE(rows % size == 0, "the tensor's dim 0, ", rows, ", does not divide equally among ",
                      size, " ranks; give split sizes");
    return c10::SmallVector<size_t, 8>(size, rows / size * per_row);
  }
  TORCH_CHECK_VALUE(std::ssize(splits) == size && c10::sum_integers(splits) == rows &&
                        *std::min_element(splits.begin(), splits.end()) >= 0,
                    "the split sizes ", c10::IntArrayRef(splits), " must be one for each of ", size,
                    " ranks, and add up to the tensor's dim 0, ", rows);
  c10::SmallVector<size_t, 8> counts;
  for (const int64_t split : splits) counts.push_back(split * per_row);
  return counts;
}

void all_gather_into_list(Staging& staging, const Tensors& outputs, const at::Tensor& input,
                          rankfold_comm* comm, rankfold_stream* stream) {
  const at::ScalarType dtype = input.scalar_type();
  const Blocks blocks = staging.output_blocks(outputs, dtype);
  check(rankfold_all_gather_v(staging.input(input, dtype), blocks.base, blocks.counts.data(),
                              get_displacements(blocks), get_element_type(dtype).type, comm, stream));
}

}  // namespace

WorkPointer Backend::broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) {
  const at::Tensor& tensor = get_single_tensor(tensors);
  return run({OpType::BROADCAST, "broadcast", tensors, tensors}, options, [&](const CallContext& context) {
    const at::ScalarType dtype = tensor.scalar_type();
    const ElementType element = get_element_type(dtype);
    void* data = rank_ == options.rootRank ? context.staging.input(tensor, dtype)
                                           : context.staging.output(tensor, dtype);
    check(rankfold_broadcast(data, data, get_count(tensor, element), element.type,
                             static_cast<int>(options.rootRank), context.comm, context.stream));
  });
}

WorkPointer Backend::all_reduce_each(OpType type, Tensors& tensors, const c10d::AllreduceOptions& options) {
  return run({type, "all_reduce", tensors, tensors}, options, [&](const CallContext& context) {
    for (const at::Tensor& tensor : tensors) {
      const Reduction reduction(options.reduceOp, tensor.scalar_type(), context.comm);
      void* data = context.staging.output(tensor, reduction.dtype, true);
      check(rankfold_all_reduce(data, data, get_count(tensor, reduction.element), reduction.element.type,
                                reduction.op, context.comm, context.stream));
    }
  });
}

WorkPointer Backend::allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) {
  return get_single_tensor(tensors).is_sparse() ? allreduce_sparse(tensors, options)
                                                : all_reduce_each(OpType::ALLREDUCE, tensors, options);
}

WorkPointer Backend::allreduce_coalesced(Tensors& tensors, const c10d::AllreduceCoalescedOptions& options) {
  return all_reduce_each(OpType::ALLREDUCE_COALESCED, tensors, options);
}

WorkPointer Backend::reduce(Tensors& tensors, const c10d::ReduceOptions& options) {
  const at::Tensor& tensor = get_single_tensor(tensors);
  return run({OpType::REDUCE, "reduce", tensors, tensors}, options, [&](const CallContext& context) {
    const Reduction reduction(options.reduceOp, tensor.scalar_type(), context.comm);
    void* data = rank_ == options.rootRank ? context.staging.output(tensor, reduction.dtype, true)
                                           : context.staging.input(tensor, reduction.dtype);
    check(rankfold_reduce(data, data, get_count(tensor, reduction.element), reduction.element.type,
                          reduction.op, static_cast<int>(options.rootRank), context.comm, context.stream));
  });
}

WorkPointer Backend::allgather(TensorLists& outputs, Tensors& inputs, const c10d::AllgatherOptions& options) {
  const Tensors& list = get_checked_list(outputs, get_single_tensor(inputs), rank_, size_);
  return run({OpType::ALLGATHER, "all_gather", inputs, list}, options, [&](const CallContext& context) {
    all_gather_into_list(context.staging, list, inputs[0], context.comm, context.stream);
  });
}

// outputs[rank][index] receives that rank's inputs[index].
WorkPointer Backend::allgather_coalesced(TensorLists& outputs, Tensors& inputs,
                                         const c10d::AllgatherOptions& options) {
  TensorLists by_input(inputs.size());
  Tensors results;
  for (const Tensors& list : outputs) {
    TORCH_CHECK_VALUE(list.size() == inputs.size(), "each output list needs ", inputs.size(),
                      " tensors, not ", list.size());
    for (size_t index = 0; index < list.size(); ++index)
      by_input[index].push_back(results.emplace_back(list[index]));
  }
  for (size_t index = 0; index < inputs.size(); ++index)
    get_checked_list({by_input[index]}, inputs[index], rank_, size_);
  return run(
      {OpType::ALLGATHER_COALESCED, "all_gather", inputs, results}, options, [&](const CallContext& context) {
        for (size_t index = 0; index < inputs.size(); ++index)
          all_gather_into_list(context.staging, by_input[index], inputs[index], context.comm, context.stream);
      });
}

WorkPointer Backend::all_gather_each(OpType type, c10::ArrayRef<at::Tensor> outputs,
                                     c10::ArrayRef<at::Tensor> inputs,
                                     const c10d::AllgatherOptions& options) {
  TORCH_CHECK_VALUE(outputs.size() == inputs.size(), "each input needs one output");
  for (size_t index = 0; index < inputs.size(); ++index)
    check_block_count(outputs[index], inputs[index], size_);
  return run({type, "all_gather", inputs, outputs}, options, [&](const CallContext& context) {
    for (size_t index = 0; index < inputs.size(); ++index) {
      const at::ScalarType dtype = inputs[index].scalar_type();
      const ElementType element = get_element_type(dtype);
      check(rankfold_all_gather(
          context.staging.input(inputs[index], dtype), context.staging.output(outputs[index], dtype),
          get_count(inputs[index], element), element.type, context.comm, context.stream));
    }
  });
}

WorkPointer Backend::_allgather_base(at::Tensor& output, at::Tensor& input,
                                     const c10d::AllgatherOptions& options) {
  return all_gather_each(OpType::_ALLGATHER_BASE, output, input, options);
}

WorkPointer Backend::allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                                     const c10d::AllgatherOptions& options) {
  return all_gather_each(OpType::COALESCED, outputs, inputs, options);
}

WorkPointer Backend::gather(TensorLists& outputs, Tensors& inputs, const c10d::GatherOptions& options) {
  const at::Tensor& input = get_single_tensor(inputs);
  const Tensors& list =
      rank_ == options.rootRank ? get_checked_list(outputs, input, rank_, size_) : Tensors();
  return run({OpType::GATHER, "gather", inputs, list}, options, [&](const CallContext& context) {
    const at::ScalarType dtype = input.scalar_type();
    const Blocks blocks =
        list.empty() ? make_uniform_blocks(input, size_) : context.staging.output_blocks(list, dtype);
    check(rankfold_gather_v(context.staging.input(input, dtype), blocks.base, blocks.counts.data(),
                            get_displacements(blocks), get_element_type(dtype).type,
                            static_cast<int>(options.rootRank), context.comm, context.stream));
  });
}

WorkPointer Backend::gather_into_tensor(at::Tensor& output, at::Tensor& input,
                                        const c10d::GatherOptions& options) {
  const bool is_root = rank_ == options.rootRank;
  if (is_root) check_block_count(output, input, size_);
  return run({OpType::GATHER, "gather", input, output}, options, [&](const CallContext& context) {
    const at::ScalarType dtype = input.scalar_type();
    const ElementType element = get_element_type(dtype);
    check(rankfold_gather(context.staging.input(input, dtype),
                          is_root ? context.staging.output(output, dtype) : nullptr,
                          get_count(input, element), element.type, static_cast<int>(options.rootRank),
                          context.comm, context.stream));
  });
}

WorkPointer Backend::scatter(Tensors& outputs, TensorLists& inputs, const c10d::ScatterOptions& options) {
  const at::Tensor& output = get_single_tensor(outputs);
  const Tensors& list =
      rank_ == options.rootRank ? get_checked_list(inputs, output, rank_, size_) : Tensors();
  return run({OpType::SCATTER, "scatter", list, outputs}, options, [&](const CallContext& context) {
    const at::ScalarType dtype = output.scalar_type();
    void* data = context.staging.output(output, dtype);
    const Blocks blocks =
        list.empty() ? make_uniform_blocks(output, size_) : context.staging.input_blocks(list, dtype);
    check(rankfold_scatter_v(blocks.base, data, blocks.counts.data(), get_displacements(blocks),
                             get_element_type(dtype).type, static_cast<int>(options.rootRank), context.comm,
                             context.stream));
  });
}

WorkPointer Backend::reduce_scatter(Tensors& outputs, TensorLists& inputs,
                                    const c10d::ReduceScatterOptions& options) {
  const at::Tensor& output = get_single_tensor(outputs);
  const Tensors& list = get_checked_list(inputs, output, rank_, size_);
  return run(
      {OpType::REDUCE_SCATTER, "reduce_scatter", list, outputs}, options, [&](const CallContext& context) {
        const Reduction reduction(options.reduceOp, output.scalar_type(), context.comm);
        void* data = context.staging.output(output, reduction.dtype);
        const Blocks blocks = context.staging.input_blocks(list, reduction.dtype);
        check(rankfold_reduce_scatter_v(blocks.base, data, blocks.counts.data(), get_displacements(blocks),
                                        reduction.element.type, reduction.op, context.comm, context.stream));
      });
}

WorkPointer Backend::reduce_scatter_each(OpType type, c10::ArrayRef<at::Tensor> outputs,
                                         c10::ArrayRef<at::Tensor> inputs,
                                         const c10d::ReduceScatterOptions& options) {
  TORCH_CHECK_VALUE(outputs.size() == inputs.size(), "each input needs one output");
  for (size_t index = 0; index < inputs.size(); ++index)
    check_block_count(inputs[index], outputs[index], size_);
  return run({type, "reduce_scatter", inputs, outputs}, options, [&](const CallContext& context) {
    for (size_t index = 0; index < inputs.size(); ++index) {
      const Reduction reduction(options.reduceOp, inputs[index].scalar_type(), context.comm);
      check(rankfold_reduce_scatter(context.staging.input(inputs[index], reduction.dtype),
                                    context.staging.output(outputs[index], reduction.dtype),
                                    get_count(outputs[index], reduction.element), reduction.element.type,
                                    reduction.op, context.comm, context.stream));
    }
  });
}

WorkPointer Backend::_reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                                          const c10d::ReduceScatterOptions& options) {
  return reduce_scatter_each(OpType::_REDUCE_SCATTER_BASE, output, input, options);
}

WorkPointer Backend::reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                                     const c10d::ReduceScatterOptions& options) {
  return reduce_scatter_each(OpType::COALESCED, outputs, inputs, options);
}

WorkPointer Backend::alltoall_base(at::Tensor& output, at::Tensor& input, std::vector<int64_t>& output_splits,
                                   std::vector<int64_t>& input_splits, const c10d::AllToAllOptions& options) {
  check_dtype(output, input);
  const auto send_counts = get_split_counts(input, input_splits, size_);
  const auto recv_counts = get_split_counts(output, output_splits, size_);
  const bool is_even = output_splits.empty() && input_splits.empty();
  if (is_even) check_block_count(output, input, 1);
  return run({OpType::ALLTOALL_BASE, "all_to_all", input, output}, options, [&](const CallContext& context) {
    const at::ScalarType dtype = input.scalar_type();
    const rankfold_type type = get_element_type(dtype).type;
    const void* send = context.staging.input(input, dtype);
    void* recv = context.staging.output(output, dtype);
    check(is_even ? rankfold_all_to_all(send, recv, send_counts[0], type, context.comm, context.stream)
                  : rankfold_all_to_all_v(send, send_counts.data(), nullptr, recv, recv_counts.data(),
                                          nullptr, type, context.comm, context.stream));
  });
}

WorkPointer Backend::alltoall(Tensors& outputs, Tensors& inputs, const c10d::AllToAllOptions& options) {
  TORCH_CHECK_VALUE(!inputs.empty(), "the list of inputs is empty");
  check_list(inputs, inputs[0], size_);
  check_list(outputs, inputs[0], size_);
  return run({OpType::ALLTOALL, "all_to_all", inputs, outputs}, options, [&](const CallContext& context) {
    const at::ScalarType dtype = inputs[0].scalar_type();
    const Blocks output_blocks = context.staging.output_blocks(outputs, dtype);
    const Blocks input_blocks = context.staging.input_blocks(inputs, dtype);
    check(rankfold_all_to_all_v(input_blocks.base, input_blocks.counts.data(),
                                get_displacements(input_blocks), output_blocks.base,
                                output_blocks.counts.data(), get_displacements(output_blocks),
                                get_element_type(dtype).type, context.comm, context.stream));
  });
}

WorkPointer Backend::barrier(const c10d::BarrierOptions& options) {
  return run({OpType::BARRIER, "barrier", {}, {}}, options,
             [](const CallContext& context) { check(rankfold_barrier(context.comm, context.stream)); });
}

}  // namespace rankfold::pytorch
