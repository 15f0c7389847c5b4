#include "cuda/calls.h"

#include <format>

#include "cuda/shared_buffers.h"
#include "cuda/staging.h"
#include "fault/explanations.h"

namespace rankfold::cuda {
namespace {

// The state that is kept between the CUDA calls of one ordering queue.
struct QueueResources {
  SharedBuffers shared_buffers;
  Staging staging;
  bool is_in_use = false;  // A call is in progress. Later calls of the same group wait for it.
};

// A communicator attribute.
class CommunicatorResources {
 public:
  QueueResources& get_queue_resources(const OrderingQueue& queue) {
    const std::lock_guard lock(mutex_);
    return resources_by_queue_[&queue];
  }

 private:
  std::mutex mutex_;
  std::map<const OrderingQueue*, QueueResources> resources_by_queue_;
};

// A call on `bytes` of metadata in host memory. A reduction takes the minimum of each byte.
CollectiveArgs make_control_call(Collective collective, const void* input, void* output, size_t bytes,
                                 int peer = 0) {
  return {.signature = {bytes, peer, collective, RANKFOLD_UINT8,
                        get_info(collective).reduces ? Op::min : Op::none},
          .input = static_cast<const std::byte*>(input),
          .output = static_cast<std::byte*>(output),
          .overlap = input == output ? Overlap::in_place : Overlap::none};
}

void check_device_buffer(const std::byte* buffer, size_t bytes, CollectiveSignature signature,
                         const char* name) {
  const std::optional<Allocation> allocation =
      bytes > 0 ? Driver::get().find_allocation(buffer) : std::nullopt;
  if (!allocation) return;
  const size_t alignment = std::min<size_t>(kTypes[signature.type].size, 8);
  if (reinterpret_cast<uintptr_t>(buffer) % alignment != 0) {
    throw_invalid_argument("{}: the {} buffer at {} is not aligned to {} bytes", to_string(signature), name,
                           static_cast<const void*>(buffer), alignment);
  }
  // A buffer from the virtual memory API, which has no IPC handle, may continue in the next allocation.
  const size_t available_bytes = allocation->bytes - (buffer - allocation->base);
  if (allocation->supports_ipc && available_bytes < bytes) {
    throw_invalid_argument("{}: the {} buffer needs {} bytes, but its GPU allocation ends after {}",
                           to_string(signature), name, bytes, available_bytes);
  }
}

void check_peer_signature(Communicator& communicator, CollectiveSignature signature, int peer,
                          CollectiveSignature peer_signature) {
  if (signatures_match(signature, peer_signature)) return;
  ErrorState& error_state = communicator.error_state();
  error_state.raise_error(
      {RANKFOLD_MISMATCH, "the ranks differ: " + format_mismatch(error_state, communicator.rank(), signature,
                                                                 peer, peer_signature)});
  error_state.throw_if_failed();
}

bool are_all_buffers(BufferKind kind, std::span<const BufferDescriptor> descriptors) {
  const auto has_kind = [&](const BufferDescriptor::Buffer& buffer) {
    return buffer.kind == kind || buffer.kind == BufferKind::unused;
  };
  return std::ranges::all_of(descriptors, [&](const BufferDescriptor& descriptor) {
    return has_kind(descriptor.input) && has_kind(descriptor.output);
  });
}

// Every choice of path depends only on values that all ranks share.
HostCalls generate_host_calls(Communicator& communicator, QueueResources& resources, CollectiveArgs args,
                              StreamContext stream) {
  const Driver& driver = Driver::get();
  const CollectiveSignature signature = args.signature;
  const int size = communicator.size();
  std::vector<std::byte> input_copy(
      args.overlap == Overlap::partial && !signature.has_variable_counts ? args.input_bytes : 0);
  driver.copy_async(stream, input_copy.data(), args.input, input_copy.size());
  if (!input_copy.empty()) {
    args.input = input_copy.data();
    args.overlap = Overlap::none;
  }
  driver.synchronize(stream);

  if (is_point_to_point(signature.collective)) {
    CollectiveSignature send_signature = signature;
    const bool is_sender = signature.collective == Collective::send;
    const CollectiveArgs signature_transfer =
        make_control_call(signature.collective, is_sender ? &send_signature : nullptr,
                          is_sender ? nullptr : &send_signature, sizeof send_signature, signature.root);
    if (Staging::has_multiple_slices(args, size)) co_yield signature_transfer;
    check_peer_signature(communicator, signature, signature.root, send_signature);
  } else if (signature.bytes() > 0 && communicator.planner().topology().host_count() == 1 &&
             size <= int{kMaxOperands} && !communicator.settings().peer_access_disabled) {
    SharedBuffers& buffers = resources.shared_buffers;
    const BufferDescriptor local_descriptor = buffers.export_buffers(args, stream);
    std::vector<BufferDescriptor> descriptors(size);
    co_yield make_control_call(Collective::all_gather, &local_descriptor, descriptors.data(),
                               sizeof local_descriptor);
    for (int rank = 0; rank < size; ++rank)
      check_peer_signature(communicator, signature, rank, descriptors[rank].signature);
    if (are_all_buffers(BufferKind::host, descriptors)) {
      co_yield args;
      co_return;
    }
    uint8_t is_ready = are_all_buffers(BufferKind::exported, descriptors) &&
                               buffers.import_buffers(descriptors, communicator.rank(), stream)
                           ? 1
                           : 0;
    const CollectiveArgs reduce_is_ready = make_control_call(Collective::all_reduce, &is_ready, &is_ready, 1);
    co_yield reduce_is_ready;
    if (is_ready == 1) {
      buffers.launch_reduction(args, stream);
      co_yield reduce_is_ready;  // As a barrier: the other GPUs' kernels have then completed too.
      co_return;
    }
  } else if (Staging::has_multiple_slices(args, size)) {
    std::vector<CollectiveSignature> signatures(size);
    co_yield make_control_call(Collective::all_gather, &signature, signatures.data(), sizeof signature);
    for (int rank = 0; rank < size; ++rank)
      check_peer_signature(communicator, signature, rank, signatures[rank]);
  }
  for (const CollectiveArgs& host_call : resources.staging.generate_host_calls(args, size, stream))
    co_yield host_call;
}

// Runs the host calls of one CUDA call, one at a time.
class CallTask final : public ProgressTask {
 public:
  CallTask(Communicator& communicator, const CollectiveArgs& args, StreamContext stream)
      : communicator_(communicator),
        resources_(communicator.get_attribute<CommunicatorResources>().get_queue_resources(
            communicator.get_queue(args.signature))),
        args_(args),
        stream_(stream) {
    copy_blocks(args_, blocks_);
  }

  Progress poll(const Backoff* expired_backoff) override try {
    if (!host_calls_) {
      // A batch polls its tasks in order, so the earliest waiting call of a queue starts next.
      if (std::exchange(resources_.is_in_use, true)) return Progress::none;
      host_calls_.emplace(generate_host_calls(communicator_, resources_, args_, stream_));
      position_.emplace(host_calls_->begin());
    } else {
      const Progress progress = poll_or_check(request_, expired_backoff);
      if (progress != Progress::finished) return progress;
      ++*position_;
    }
    if (*position_ == std::default_sentinel) {
      resources_.is_in_use = false;
      return Progress::finished;
    }
    request_ = Request(communicator_, **position_);
    request_.assign_sequence_number();
    return Progress::some;
  } catch (const std::exception&) {
    resources_.is_in_use = false;
    // The other ranks are in the middle of this call, so a local CUDA error must fail the communicator.
    ErrorState& error_state = communicator_.error_state();
    const Error error = get_current_error();
    error_state.raise_error(
        {error.status(), std::format("{}: {}", error_state.format_rank(communicator_.rank()), error.what())});
    throw error_state.get_error();
  }

  bool pause(Backoff& backoff) const override { return communicator_.pause(backoff); }

 private:
  Communicator& communicator_;
  QueueResources& resources_;
  CollectiveArgs args_;
  std::vector<Block> blocks_;
  StreamContext stream_;
  std::optional<HostCalls> host_calls_;
  std::optional<std::ranges::iterator_t<HostCalls>> position_;
  Request request_;  // For the host call at position_.
};

}  // namespace

std::unique_ptr<ProgressTask> make_call_task(const Request& request, void* cuda_stream) {
  const CollectiveArgs& args = request.args();
  if (!request.communicator().settings().checks_disabled && !args.signature.has_variable_counts) {
    check_device_buffer(args.input, args.input_bytes, args.signature, "send");
    check_device_buffer(args.output, args.output_bytes, args.signature, "receive");
  }
  const StreamContext stream = Driver::get().get_stream_context(
      cuda_stream,
      {args.output_bytes > 0 ? args.output : nullptr, args.input_bytes > 0 ? args.input : nullptr});
  return std::make_unique<CallTask>(request.communicator(), args, stream);
}

}  // namespace rankfold::cuda
