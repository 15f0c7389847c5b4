// All-reduce of sparse COO tensors: every rank gathers all entries and sums them in the same order.
#include "torch_backend/backend.h"

namespace rankfold::pytorch {
namespace {

// Concatenates all ranks' tensors along dimension 0. Rank r contributes rows[r] rows.
at::Tensor gather_rows(const at::Tensor& local_tensor, const std::vector<int64_t>& rows,
                       rankfold_comm* comm) {
  const ElementType element = get_element_type(local_tensor.scalar_type());
  std::vector<int64_t> shape = local_tensor.sizes().vec();
  shape[0] = c10::sum_integers(rows);
  at::Tensor all = at::empty(shape, local_tensor.options());
  std::vector<size_t> counts(rows.begin(), rows.end());
  for (size_t& count : counts)
    count *= c10::multiply_integers(local_tensor.sizes().slice(1)) * element.component_count;
  check(rankfold_all_gather_v(local_tensor.contiguous().const_data_ptr(), all.mutable_data_ptr(),
                              counts.data(), nullptr, element.type, comm, nullptr));
  return all;
}

// Returns each rank's number of nonzero entries, after checking that all ranks have the same shape.
std::vector<int64_t> exchange_entry_counts(const at::Tensor& local_tensor, rankfold_comm* comm) {
  const int size = rankfold_comm_size(comm);
  std::vector<int64_t> metadata{local_tensor._nnz(), local_tensor.sparse_dim()};
  metadata.insert(metadata.end(), local_tensor.sizes().begin(), local_tensor.sizes().end());
  std::vector<int64_t> all(metadata.size() * size);
  check(rankfold_all_gather(metadata.data(), all.data(), metadata.size(), RANKFOLD_INT64, comm, nullptr));
  std::vector<int64_t> entry_counts;
  for (int rank = 0; rank < size; ++rank) {
    const c10::IntArrayRef peer_metadata(&all[rank * metadata.size()], metadata.size());
    TORCH_CHECK_WITH(DistBackendError, peer_metadata.slice(1) == c10::IntArrayRef(metadata).slice(1),
                     "the ranks differ in a sparse all_reduce: rank ", rank, " has size ",
                     peer_metadata.slice(2), " with ", peer_metadata[1], " sparse dimensions, but rank ",
                     rankfold_comm_rank(comm), " has ", local_tensor.sizes(), " with ",
                     local_tensor.sparse_dim());
    entry_counts.push_back(peer_metadata[0]);
  }
  return entry_counts;
}

}  // namespace

// Blocks even with asyncOp, because the sizes of the later collectives depend on the result of the first.
WorkPointer Backend::allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& options) {
  TORCH_CHECK_VALUE(tensors.size() == 1 && tensors[0].is_sparse() && tensors[0].is_cpu(),
                    "this call takes one sparse CPU tensor");
  TORCH_CHECK_VALUE(options.reduceOp.op_ == c10d::ReduceOp::SUM,
                    "sparse tensors can only be summed; use ReduceOp.SUM");
  const Work::Description description{c10d::OpType::_ALLREDUCE_SPARSE, "sparse_all_reduce", tensors, tensors};
  return run(
      description, CallOptions{options.asyncOp, options.timeout, true}, [&](const CallContext& context) {
        const at::NoGradGuard no_grad;
        const at::Tensor local_tensor = tensors[0].coalesce();
        const std::vector<int64_t> entry_counts = exchange_entry_counts(local_tensor, context.comm);
        const at::Tensor indices =
            gather_rows(local_tensor._indices().t(), entry_counts, context.comm).t().contiguous();
        const at::Tensor values = gather_rows(local_tensor._values(), entry_counts, context.comm);
        tensors[0].copy_(
            at::_sparse_coo_tensor_unsafe(indices, values, local_tensor.sizes(), local_tensor.options())
                .coalesce());
      });
}

}  // namespace rankfold::pytorch
