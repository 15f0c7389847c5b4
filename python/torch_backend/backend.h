#pragma once

#include <ATen/record_function.h>

#include <cmath>
#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "torch_backend/errors.h"
#include "torch_backend/session.h"

namespace rankfold::pytorch {

using WorkPointer = c10::intrusive_ptr<c10d::Work>;
using TensorLists = std::vector<Tensors>;

// The c10d backend. backend.cc implements its lifecycle and point-to-point calls; collectives.cc, sparse.cc
// and monitored_barrier.cc implement the collectives.
class Backend final : public c10d::Backend {
 public:
  Backend(std::string name, Comm comm);
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  ~Backend() override;
  // Called at interpreter exit.
  static void shut_down_all();

  const std::string getBackendName() const override { return options_->backend; }
  c10::intrusive_ptr<Options> getBackendOptions() override { return options_; }
  void setTimeout(std::chrono::milliseconds timeout) override;
  void setSequenceNumberForGroup() override {}
  uint64_t getSequenceNumberForGroup() override { return sequence_number_; }
  c10d::ErrorType getError() override;
  void abort() override;
  void shutdown() override;

  bool supportsSplitting() const override { return true; }
  c10::intrusive_ptr<c10d::Backend> split(const c10::intrusive_ptr<c10d::Store>& store,
                                          const std::vector<int>& ranks,
                                          const c10::intrusive_ptr<Options>& options) override;
  bool supportsShrinking() const override { return true; }
  c10::intrusive_ptr<c10d::Backend> shrink(const std::vector<int64_t>& excluded, int flags,
                                           const c10::intrusive_ptr<Options>& options) override;

  bool supportsTensorAlloc(c10::DeviceIndex /*device*/) override { return true; }
  at::Tensor allocateTensor(long size, at::TensorOptions options) override;
  std::shared_ptr<c10::Allocator> getMemAllocator() override;

  void startCoalescing() override;
  WorkPointer endCoalescing() override;

  WorkPointer broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) override;
  WorkPointer allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override;
  WorkPointer allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& options) override;
  WorkPointer allreduce_coalesced(Tensors& tensors, const c10d::AllreduceCoalescedOptions& options) override;
  WorkPointer reduce(Tensors& tensors, const c10d::ReduceOptions& options) override;
  WorkPointer allgather(TensorLists& outputs, Tensors& inputs,
                        const c10d::AllgatherOptions& options) override;
  WorkPointer _allgather_base(at::Tensor& output, at::Tensor& input,
                              const c10d::AllgatherOptions& options) override;
  WorkPointer allgather_coalesced(TensorLists& outputs, Tensors& inputs,
                                  const c10d::AllgatherOptions& options) override;
  WorkPointer allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                              const c10d::AllgatherOptions& options) override;
  WorkPointer gather(TensorLists& outputs, Tensors& inputs, const c10d::GatherOptions& options) override;
  // NOLINTNEXTLINE(modernize-use-override): older supported releases of torch lack this virtual function.
  WorkPointer gather_into_tensor(at::Tensor& output, at::Tensor& input, const c10d::GatherOptions& options);
  WorkPointer scatter(Tensors& outputs, TensorLists& inputs, const c10d::ScatterOptions& options) override;
  WorkPointer reduce_scatter(Tensors& outputs, TensorLists& inputs,
                             const c10d::ReduceScatterOptions& options) override;
  WorkPointer _reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                                   const c10d::ReduceScatterOptions& options) override;
  WorkPointer reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                              const c10d::ReduceScatterOptions& options) override;
  WorkPointer alltoall_base(at::Tensor& output, at::Tensor& input, std::vector<int64_t>& output_splits,
                            std::vector<int64_t>& input_splits,
                            const c10d::AllToAllOptions& options) override;
  WorkPointer alltoall(Tensors& outputs, Tensors& inputs, const c10d::AllToAllOptions& options) override;
  WorkPointer barrier(const c10d::BarrierOptions& options) override;
  void monitoredBarrier(const c10d::BarrierOptions& options, bool wait_all_ranks) override;

  WorkPointer send(Tensors& tensors, int peer, int tag) override;
  WorkPointer recv(Tensors& tensors, int peer, int tag) override;
  WorkPointer recvAnysource(Tensors& tensors, int tag) override;

  // Creates the backend of a new group from the global `ranks`. Returns null if this backend has been shrunk,
  // as its ranks are then not the global ones.
  c10::intrusive_ptr<c10d::Backend> make_subgroup(const std::vector<int>& ranks, uint64_t tag,
                                                  const rankfold_config* config);
  // The bytes that this rank has sent, by data path.
  rankfold_traffic get_traffic();

 private:
  // What a collective needs to submit its native calls. They block if `stream` is null.
  struct CallContext {
    Staging& staging;
    rankfold_comm* comm;
    rankfold_stream* stream;
  };
  struct CallOptions {
    bool is_async;
    std::chrono::milliseconds timeout;
    bool must_block = false;  // Run synchronously even if `is_async`, and return a completed work.
  };
  using SubmitFunction = c10::function_ref<void(const CallContext&)>;

  // Runs a collective. A synchronous one runs on the calling thread and returns null.
  WorkPointer run(const Work::Description& description, CallOptions call_options, SubmitFunction submit);
  WorkPointer run(const Work::Description& description, const auto& options, SubmitFunction submit) {
    return run(description, CallOptions{options.asyncOp, options.timeout}, submit);
  }
  void run_blocking(Session& session, const Work::Description& description, std::chrono::milliseconds timeout,
                    SubmitFunction submit);
  WorkPointer enqueue(const std::shared_ptr<Session>& active_session, const Work::Description& description,
                      std::chrono::milliseconds timeout, SubmitFunction submit);
  WorkPointer post_transfer(const Work::Description& description, int peer, int tag);
  WorkPointer add_to_coalesced(WorkPointer work);
  WorkPointer all_reduce_each(c10d::OpType type, Tensors& tensors, const c10d::AllreduceOptions& options);
  WorkPointer all_gather_each(c10d::OpType type, c10::ArrayRef<at::Tensor> outputs,
                              c10::ArrayRef<at::Tensor> inputs, const c10d::AllgatherOptions& options);
  WorkPointer reduce_scatter_each(c10d::OpType type, c10::ArrayRef<at::Tensor> outputs,
                                  c10::ArrayRef<at::Tensor> inputs,
                                  const c10d::ReduceScatterOptions& options);
  std::shared_ptr<Session> session();
  void close(double seconds);
  c10::intrusive_ptr<c10d::Backend> make_child_backend(rankfold_comm* comm,
                                                       const c10::intrusive_ptr<Options>& options);

  c10::intrusive_ptr<Options> options_;
  std::atomic<uint64_t> sequence_number_{0};
  std::mutex mutex_;
  std::shared_ptr<Session> session_;
  std::optional<std::vector<WorkPointer>> coalesced_;
};

}  // namespace rankfold::pytorch
