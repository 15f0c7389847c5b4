#include "torch_backend/backend.h"

#include <ATen/EmptyTensor.h>

#include <algorithm>
#include <set>

#include "torch_backend/callback_thread_pool.h"
#include "torch_backend/heap.h"

namespace rankfold::pytorch {
namespace {

using Seconds = std::chrono::duration<double>;

// Bounds the wait for unfinished calls without an explicit shutdown: the program may be exiting on an error,
// and its peers may never make the matching calls.
constexpr std::chrono::seconds kExitTimeout{3};

struct BackendRegistry {
  std::recursive_mutex mutex;
  std::set<Backend*> all;
};

BackendRegistry& get_backend_registry() {
  static auto* live = [] {
    pthread_atfork(nullptr, nullptr, [] { new (&get_backend_registry()) BackendRegistry; });
    return new BackendRegistry;
  }();
  return *live;
}

bool is_on_gpu(const Work::Description& description) {
  const auto is_cuda = [](const at::Tensor& tensor) { return tensor.is_cuda(); };
  return std::ranges::any_of(description.inputs, is_cuda) ||
         std::ranges::any_of(description.results, is_cuda);
}

}  // namespace

Backend::Backend(std::string name, Comm comm)
    : c10d::Backend(comm.rank(), comm.size()),
      options_(c10::make_intrusive<Options>(
          std::move(name),
          std::chrono::duration_cast<std::chrono::milliseconds>(Seconds(rankfold_comm_timeout(comm.get()))))),
      session_(std::make_shared<Session>(options_->backend, std::move(comm))) {
  const std::lock_guard lock(get_backend_registry().mutex);
  get_backend_registry().all.insert(this);
}

Backend::~Backend() {
  if (const std::lock_guard lock(get_backend_registry().mutex); get_backend_registry().all.erase(this) == 0)
    return;
  try {
    close(Seconds(kExitTimeout).count());
  } catch (const std::exception&) {  // ~Session aborts the remaining calls.
  }
}

void Backend::shut_down_all() {
  std::vector<std::shared_ptr<Session>> sessions;
  std::unique_lock lock(get_backend_registry().mutex);
  for (Backend* backend : get_backend_registry().all) {
    const std::lock_guard backend_lock(backend->mutex_);
    if (backend->session_) sessions.push_back(std::exchange(backend->session_, nullptr));
  }
  lock.unlock();
  const auto deadline = std::chrono::steady_clock::now() + kExitTimeout;
  for (auto& session : sessions)
    std::exchange(session, nullptr)
        ->close(std::max(Seconds(deadline - std::chrono::steady_clock::now()).count(), 0.0));
  shut_down_callback_threads(kExitTimeout);
}

std::shared_ptr<Session> Backend::session() {
  const std::lock_guard lock(mutex_);
  TORCH_CHECK_WITH(DistBackendError, session_ != nullptr, "this process group has been destroyed");
  return session_;
}

void Backend::close(double seconds) {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Session> closed = std::exchange(session_, nullptr);
  lock.unlock();
  if (closed) closed->close(seconds);
}

void Backend::shutdown() {
  close(INFINITY);
  raise_if_interrupted();
}

void Backend::abort() {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Session> aborted = session_;
  lock.unlock();
  if (aborted) check(rankfold_comm_abort(aborted->comm()));
}

void Backend::setTimeout(std::chrono::milliseconds timeout) {
  TORCH_CHECK_VALUE(timeout.count() >= 0, "timeout=", timeout.count(),
                    " ms is negative; use 0 for no timeout");
  session()->timeouts().set(Timeouts::group, timeout);
  options_->timeout = timeout;
}

c10d::ErrorType Backend::getError() {
  const rankfold_status status = rankfold_comm_status(session()->comm());
  if (status == RANKFOLD_OK) return c10d::ErrorType::SUCCESS;
  return status == RANKFOLD_TIMEOUT ? c10d::ErrorType::TIMEOUT : c10d::ErrorType::COMM_ERROR;
}

rankfold_traffic Backend::get_traffic() {
  rankfold_traffic sent{};
  check(rankfold_comm_traffic(session()->comm(), &sent));
  return sent;
}

c10::intrusive_ptr<c10d::Backend> Backend::make_child_backend(rankfold_comm* comm,
                                                              const c10::intrusive_ptr<Options>& options) {
  auto backend = c10::make_intrusive<Backend>(options_->backend, Comm(comm));
  backend->setTimeout((options ? options : options_)->timeout);
  return backend;
}

c10::intrusive_ptr<c10d::Backend> Backend::split(const c10::intrusive_ptr<c10d::Store>& /*store*/,
                                                 const std::vector<int>& ranks,
                                                 const c10::intrusive_ptr<Options>& options) {
  if (std::count(ranks.begin(), ranks.end(), rank_) == 0) return nullptr;
  rankfold_comm* comm = nullptr;
  check(rankfold_comm_subset(&comm, session()->comm(), ranks.data(), static_cast<int>(ranks.size()), 0,
                             nullptr));
  return make_child_backend(comm, options);
}

c10::intrusive_ptr<c10d::Backend> Backend::make_subgroup(const std::vector<int>& ranks, uint64_t tag,
                                                         const rankfold_config* config) {
  const std::shared_ptr<Session> active_session = session();
  if (rankfold_comm_global_rank(active_session->comm(), size_ - 1) != size_ - 1) return nullptr;
  rankfold_comm* comm = nullptr;
  check(rankfold_comm_subset(&comm, active_session->comm(), ranks.data(), static_cast<int>(ranks.size()), tag,
                             config));
  return c10::make_intrusive<Backend>(options_->backend, Comm(comm));
}

c10::intrusive_ptr<c10d::Backend> Backend::shrink(const std::vector<int64_t>& excluded, int /*flags*/,
                                                  const c10::intrusive_ptr<Options>& options) {
  const std::vector<int> ranks(excluded.begin(), excluded.end());
  rankfold_comm* comm = nullptr;
  check(
      rankfold_comm_shrink(&comm, session()->comm(), ranks.data(), static_cast<int>(ranks.size()), nullptr));
  c10::intrusive_ptr<c10d::Backend> shrunk = make_child_backend(comm, options);
  TORCH_CHECK_WITH(DistBackendError, shrunk->getSize() + std::ssize(ranks) == size_, "only ",
                   shrunk->getSize(), " ranks are alive; add every dead rank to ranks_to_exclude");
  return shrunk;
}

at::Tensor Backend::allocateTensor(long size, at::TensorOptions options) {
  if (!options.device().is_cpu()) return at::empty({size}, options);
  return at::detail::empty_generic({size}, &get_heap_allocator(), c10::DispatchKeySet(c10::DispatchKey::CPU),
                                   options.dtype().toScalarType(), std::nullopt);
}

std::shared_ptr<c10::Allocator> Backend::getMemAllocator() {
  return {&get_heap_allocator(), [](c10::Allocator*) {}};
}

// Asynchronous calls never block each other, so coalescing only collects their works.
void Backend::startCoalescing() {
  const std::lock_guard lock(mutex_);
  coalesced_.emplace();
}

WorkPointer Backend::endCoalescing() {
  const std::lock_guard lock(mutex_);
  TORCH_CHECK(coalesced_.has_value(), "coalescing has not been started");
  return c10::make_intrusive<CoalescedWork>(*std::exchange(coalesced_, std::nullopt));
}

WorkPointer Backend::add_to_coalesced(WorkPointer work) {
  const std::lock_guard lock(mutex_);
  if (coalesced_) coalesced_->push_back(work);
  return work;
}

WorkPointer Backend::run(const Work::Description& description, CallOptions call_options,
                         SubmitFunction submit) {
  const std::shared_ptr<Session> active_session = session();
  const python::ReentrancyGuard reentrancy_guard = enter_call();
  const std::lock_guard lock(active_session->submit_mutex());
  ++sequence_number_;
  if (call_options.is_async && !call_options.must_block && !is_on_gpu(description))
    return enqueue(active_session, description, call_options.timeout, submit);
  run_blocking(*active_session, description, call_options.timeout, submit);
  if (!call_options.is_async) return nullptr;
  return enqueue(active_session, {description.type, nullptr, {}, description.results}, {},
                 [](const CallContext&) {});
}

void Backend::run_blocking(Session& session, const Work::Description& description,
                           std::chrono::milliseconds timeout, SubmitFunction submit) {
  at::RecordFunction record(at::RecordScope::USER_SCOPE);
  if (record.isActive()) {
    const std::vector<c10::IValue> inputs(description.inputs.begin(), description.inputs.end());
    record._setAsync();  // As other backends' events are.
    record.before(session.get_profiler_name(description.name), &inputs);
  }
  const Timeouts::Scope scope(session.timeouts(), Timeouts::blocking_call, timeout);
  session.drain(INFINITY);
  const bool on_gpu = is_on_gpu(description);
  Staging staging(on_gpu);
  submit({staging, session.comm(), on_gpu ? session.gpu_stream() : nullptr});
  staging.copy_back();
}

WorkPointer Backend::enqueue(const std::shared_ptr<Session>& active_session,
                             const Work::Description& description, std::chrono::milliseconds timeout,
                             SubmitFunction submit) {
  auto work = c10::make_intrusive<StreamWork>(active_session, description);
  std::exception_ptr error;
  try {
    if (timeout.count() > 0)
      work->set_call_timeout(active_session->timeouts(), timeout, active_session->stream());
    submit({work->staging(), active_session->comm(), active_session->stream()});
  } catch (...) {
    error = std::current_exception();  // Rethrown below: the calls already submitted still need the work's
                                       // tensors.
    work->staging().cancel_copy_back();
  }
  work->enqueue_completion(active_session->comm(), active_session->stream());
  active_session->track_work(work);
  if (error) std::rethrow_exception(error);
  return add_to_coalesced(std::move(work));
}

WorkPointer Backend::post_transfer(const Work::Description& description, int peer, int tag) {
  TORCH_CHECK_VALUE(description.inputs.size() == 1, "send and recv take one tensor, not ",
                    description.inputs.size());
  const std::shared_ptr<Session> active_session = session();
  const python::ReentrancyGuard reentrancy_guard = enter_call();
  auto work = c10::make_intrusive<TransferWork>(active_session, description);
  work->post(description.inputs[0], peer, tag, active_session->comm());
  active_session->track_work(work);
  return add_to_coalesced(std::move(work));
}

WorkPointer Backend::send(Tensors& tensors, int peer, int tag) {
  return post_transfer({c10d::OpType::SEND, "send", tensors, tensors}, peer, tag);
}

WorkPointer Backend::recv(Tensors& tensors, int peer, int tag) {
  TORCH_CHECK_VALUE(peer >= 0, "the source rank ", peer, " is negative");
  return post_transfer({c10d::OpType::RECV, "recv", tensors, tensors}, peer, tag);
}

WorkPointer Backend::recvAnysource(Tensors& tensors, int tag) {
  return post_transfer({c10d::OpType::RECVANYSOURCE, "recvAnySource", tensors, tensors}, RANKFOLD_ANY_RANK,
                       tag);
}

}  // namespace rankfold::pytorch
