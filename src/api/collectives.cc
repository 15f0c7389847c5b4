#include "api/arguments.h"
#include "api/boundary.h"
#include "cuda/calls.h"
#include "stream/group.h"

using namespace rankfold;

namespace {

void reject_blocking_self_transfer(const Request& request) {
  const CollectiveSignature& signature = request.args().signature;
  if (is_point_to_point(signature.collective) && signature.root == request.communicator().rank())
    throw_call_error(signature,
                     "a blocking transfer whose peer is the calling rank would deadlock; put the send and "
                     "the receive in a group");
}

[[gnu::noinline]] void submit_cuda_call(const CallArguments arguments, Communicator& communicator,
                                        void* cuda_stream) {
  Request ungrouped_request;
  Request& request = Group::is_open() ? Group::reserve_request() : ungrouped_request;
  fill_request(request, arguments, communicator);
  if (Group::is_open()) return Group::add_progress_task(cuda::make_call_task(request, cuda_stream));
  reject_blocking_self_transfer(request);
  const std::unique_ptr<ProgressTask> task = cuda::make_call_task(request, cuda_stream);
  TaskList tasks;
  tasks.append().init_as_progress_task(*task);
  std::optional<Error> error;
  tasks.run_all(error);
}

// Inlined into each function below, where most of its branches are constant-folded.
[[gnu::always_inline]] inline rankfold_status submit_call(const CallArguments& arguments, rankfold_comm* comm,
                                                          rankfold_stream* handle) try {
  Stream* const stream = handle != nullptr ? handle->stream.get() : nullptr;
  Communicator& communicator = get_communicator(comm);
  if (handle != nullptr && handle->cuda_stream) [[unlikely]] {
    submit_cuda_call(arguments, communicator, *handle->cuda_stream);
    return RANKFOLD_OK;
  }
  if (Group::is_open()) {
    fill_request(Group::reserve_request(), arguments, communicator);
    Group::add_request(stream);
    return RANKFOLD_OK;
  }
  if (stream != nullptr) {
    stream->check_can_enqueue(1);
    stream->set_offloaded(communicator.settings().expansion_mode == ExpansionMode::progress_thread);
    const Stream::Submission submission(*stream);
    Task& task = submission.list().reserve_task();
    fill_request(task.request, arguments, communicator);
    task.init_as_request();
    task.request.assign_sequence_number();
    submission.list().append();
    return RANKFOLD_OK;
  }
  Request request;
  fill_request(request, arguments, communicator);
  if (is_point_to_point(arguments.collective)) reject_blocking_self_transfer(request);
  request.run();
  return RANKFOLD_OK;
} catch (const std::exception&) {
  if (Group::is_open()) Group::set_group_error(get_current_error());
  return report_error(get_current_error());
}

}  // namespace

rankfold_status rankfold_all_reduce(const void* send, void* recv, size_t count, rankfold_type type,
                                    rankfold_op op, rankfold_comm* comm, rankfold_stream* stream) {
  return submit_call({Collective::all_reduce, send, recv, count, type, op}, comm, stream);
}

rankfold_status rankfold_reduce(const void* send, void* recv, size_t count, rankfold_type type,
                                rankfold_op op, int root, rankfold_comm* comm, rankfold_stream* stream) {
  return submit_call({Collective::reduce, send, recv, count, type, op, root}, comm, stream);
}

rankfold_status rankfold_broadcast(const void* send, void* recv, size_t count, rankfold_type type, int root,
                                   rankfold_comm* comm, rankfold_stream* stream) {
  return submit_call({Collective::broadcast, send, recv, count, type, {}, root}, comm, stream);
}

rankfold_status rankfold_all_gather(const void* send, void* recv, size_t count, rankfold_type type,
                                    rankfold_comm* comm, rankfold_stream* stream) {
  return submit_call({Collective::all_gather, send, recv, count, type}, comm, stream);
}

rankfold_status rankfold_reduce_scatter(const void* send, void* recv, size_t count, rankfold_type type,
                                        rankfold_op op, rankfold_comm* comm, rankfold_stream* stream) {
  return submit_call({Collective::reduce_scatter, send, recv, count, type, op}, comm, stream);
}

rankfold_status rankfold_all_to_all(const void* send, void* recv, size_t count, rankfold_type type,
                                    rankfold_comm* comm, rankfold_stream* stream) {
  return submit_call({Collective::all_to_all, send, recv, count, type}, comm, stream);
}

rankfold_status rankfold_gather(const void* send, void* recv, size_t count, rankfold_type type, int root,
                                rankfold_comm* comm, rankfold_stream* stream) {
  return submit_call({Collective::gather, send, recv, count, type, {}, root}, comm, stream);
}

rankfold_status rankfold_scatter(const void* send, void* recv, size_t count, rankfold_type type, int root,
                                 rankfold_comm* comm, rankfold_stream* stream) {
  return submit_call({Collective::scatter, send, recv, count, type, {}, root}, comm, stream);
}

rankfold_status rankfold_all_gather_v(const void* send, void* recv, const size_t* counts,
                                      const size_t* displacements, rankfold_type type, rankfold_comm* comm,
                                      rankfold_stream* stream) {
  const VariableCounts variable_counts{counts, displacements};
  return submit_call({Collective::all_gather, send, recv, 0, type, {}, 0, nullptr, &variable_counts}, comm,
                     stream);
}

rankfold_status rankfold_reduce_scatter_v(const void* send, void* recv, const size_t* counts,
                                          const size_t* displacements, rankfold_type type, rankfold_op op,
                                          rankfold_comm* comm, rankfold_stream* stream) {
  const VariableCounts variable_counts{counts, displacements};
  return submit_call({Collective::reduce_scatter, send, recv, 0, type, op, 0, &variable_counts}, comm,
                     stream);
}

rankfold_status rankfold_gather_v(const void* send, void* recv, const size_t* counts,
                                  const size_t* displacements, rankfold_type type, int root,
                                  rankfold_comm* comm, rankfold_stream* stream) {
  const VariableCounts variable_counts{counts, displacements};
  return submit_call({Collective::gather, send, recv, 0, type, {}, root, nullptr, &variable_counts}, comm,
                     stream);
}

rankfold_status rankfold_scatter_v(const void* send, void* recv, const size_t* counts,
                                   const size_t* displacements, rankfold_type type, int root,
                                   rankfold_comm* comm, rankfold_stream* stream) {
  const VariableCounts variable_counts{counts, displacements};
  return submit_call({Collective::scatter, send, recv, 0, type, {}, root, &variable_counts}, comm, stream);
}

rankfold_status rankfold_all_to_all_v(const void* send, const size_t* send_counts,
                                      const size_t* send_displacements, void* recv, const size_t* recv_counts,
                                      const size_t* recv_displacements, rankfold_type type,
                                      rankfold_comm* comm, rankfold_stream* stream) {
  const VariableCounts send_arrays{send_counts, send_displacements};
  const VariableCounts recv_arrays{recv_counts, recv_displacements};
  return submit_call({Collective::all_to_all, send, recv, 0, type, {}, 0, &send_arrays, &recv_arrays}, comm,
                     stream);
}

rankfold_status rankfold_barrier(rankfold_comm* comm, rankfold_stream* stream) {
  return submit_call({Collective::barrier}, comm, stream);
}

rankfold_status rankfold_send(const void* send, size_t count, rankfold_type type, int peer,
                              rankfold_comm* comm, rankfold_stream* stream) {
  return submit_call({Collective::send, send, nullptr, count, type, {}, peer}, comm, stream);
}

rankfold_status rankfold_recv(void* recv, size_t count, rankfold_type type, int peer, rankfold_comm* comm,
                              rankfold_stream* stream) {
  return submit_call({Collective::recv, nullptr, recv, count, type, {}, peer}, comm, stream);
}

rankfold_status rankfold_group_start() { return translate_errors(Group::open); }

rankfold_status rankfold_group_abort() {
  return translate_errors([] {
    if (!Group::is_open())
      throw_invalid_argument("rankfold_group_abort was called with no open group on this thread");
    Group::set_group_error({RANKFOLD_ABORTED, "the group was discarded by rankfold_group_abort"});
  });
}

rankfold_status rankfold_group_end() { return translate_errors(Group::close); }
