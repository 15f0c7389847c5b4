#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "group.h"

using namespace rankfold::nccl;
using rankfold::check;

namespace {

rankfold_type to_native_type(ncclDataType_t type) {
  static constexpr std::array kTypes{RANKFOLD_INT8,  RANKFOLD_UINT8,  RANKFOLD_INT32,    RANKFOLD_UINT32,
                                     RANKFOLD_INT64, RANKFOLD_UINT64, RANKFOLD_FP16,     RANKFOLD_FP32,
                                     RANKFOLD_FP64,  RANKFOLD_BF16,   RANKFOLD_FP8_E4M3, RANKFOLD_FP8_E5M2};
  require(static_cast<size_t>(type) < kTypes.size(),
          "datatype={} is not a type; use a constant such as ncclFloat32", static_cast<int>(type));
  return kTypes[type];
}

double decode_float(uint64_t bits, int exponent_bits, int fraction_bits, bool has_infinity = true) {
  const int max_exponent = (1 << exponent_bits) - 1;
  const int exponent = static_cast<int>(bits >> fraction_bits) & max_exponent;
  const int fraction = static_cast<int>(bits) & ((1 << fraction_bits) - 1);
  double magnitude = std::ldexp(fraction + (exponent > 0 ? 1 << fraction_bits : 0),
                                std::max(exponent, 1) - max_exponent / 2 - fraction_bits);
  if (exponent == max_exponent && has_infinity) magnitude = fraction == 0 ? INFINITY : NAN;
  if (exponent == max_exponent && !has_infinity && fraction + 1 == 1 << fraction_bits) magnitude = NAN;
  return bits >> (exponent_bits + fraction_bits) != 0 ? -magnitude : magnitude;
}

// Owns the native operator and stream of one call. They are needed only until the call has been submitted.
class NativeArguments {
 public:
  NativeArguments(rankfold_comm* comm, cudaStream_t cuda_stream) : comm_(comm), cuda_stream_(cuda_stream) {
    static const bool has_gpu = rankfold_cuda_device_count() > 0;
    if (has_gpu) stream_ = rankfold::OwnedStream::on_cuda(cuda_stream);
  }
  NativeArguments(const NativeArguments&) = delete;
  NativeArguments& operator=(const NativeArguments&) = delete;
  ~NativeArguments() {
    if (premul_op_) rankfold_op_destroy(*premul_op_, comm_);
  }

  rankfold_stream* stream() const { return stream_ ? stream_->get() : nullptr; }

  rankfold_op create_premul_sum(PreMulScalar scalar) {
    const size_t bytes = rankfold_type_size(to_native_type(scalar.type));
    if (scalar.address != nullptr && stream_) {
      check(rankfold_cuda_copy(&scalar.bits, scalar.address, bytes, cuda_stream_));
    } else if (scalar.address != nullptr) {
      std::memcpy(&scalar.bits, scalar.address, bytes);
    }
    rankfold_op op = 0;
    // Integer arithmetic wraps, so a narrow scalar needs no sign extension.
    check(scalar.type <= ncclUint64
              ? rankfold_op_create_premul_sum_int64(&op, static_cast<int64_t>(scalar.bits), comm_)
              : rankfold_op_create_premul_sum(&op, decode_scalar(scalar), comm_));
    return *(premul_op_ = op);
  }

 private:
  static double decode_scalar(const PreMulScalar& scalar) {
    switch (scalar.type) {
      case ncclFloat64:
        return std::bit_cast<double>(scalar.bits);
      case ncclFloat32:
        return decode_float(scalar.bits, 8, 23);
      case ncclBfloat16:
        return decode_float(scalar.bits, 8, 7);
      case ncclFloat16:
        return decode_float(scalar.bits, 5, 10);
      case ncclFloat8e5m2:
        return decode_float(scalar.bits, 5, 2);
      default:
        return decode_float(scalar.bits, 4, 3, false);
    }
  }

  rankfold_comm* comm_;
  cudaStream_t cuda_stream_;
  std::optional<rankfold::OwnedStream> stream_;
  std::optional<rankfold_op> premul_op_;
};

struct Arguments {
  const void* send;
  void* recv;
  size_t count;
  ncclDataType_t type;
  ncclComm_t comm;
  cudaStream_t stream;
  ncclRedOp_t op = ncclSum;
  int root = 0;       // The peer of a send or a receive.
  int direction = 0;  // 1 for a send, -1 for a receive, 0 for a collective.
};

// Validates `args` and passes the call to the engine, which holds it back if a group is open.
[[gnu::always_inline]] inline ncclResult_t submit_call(const Arguments& args, Call::NativeFunction native) {
  Group* const group = Group::get_open_group();
  try {
    Group::CommUsage* const usage = group != nullptr ? &group->get_usage(args.comm) : nullptr;
    std::optional<ncclComm::Ref> ungrouped_ref;
    const ncclComm::Ref& comm = usage != nullptr ? usage->comm : ungrouped_ref.emplace(args.comm);
    const rankfold_type type = to_native_type(args.type);
    if (comm->is_revoked)
      throw CodedError(ncclInvalidUsage, "the communicator is revoked; split or shrink it");
    if (args.root != 0)
      require_rank(args.direction != 0 ? "peer" : "root", args.root, rankfold_comm_size(comm.native()));
    std::optional<PreMulScalar> factor;
    if (args.op < ncclSum || args.op >= ncclNumOps) {
      factor = comm->get_scalar(args.op);
      require(factor->type == args.type, "op={} was created for another type: {}, not datatype={}",
              std::to_underlying(args.op), std::to_underlying(factor->type), std::to_underlying(args.type));
    }
    if (args.count == 0 && args.direction == 0) return ncclSuccess;

    const bool is_self_transfer = args.direction != 0 && args.root == rankfold_comm_rank(comm.native());
    const Call call{native,  args.send, args.recv,     args.count,  type,
                    args.op, args.root, comm.native(), args.stream, factor};
    if (group == nullptr) {
      if (is_self_transfer) throw_unmatched_self_transfer();
      call.submit();
      return ncclSuccess;
    }
    ++usage->call_count;
    usage->byte_count += args.count * rankfold_type_size(type);
    if (is_self_transfer) usage->self_send_balance += args.direction;
    const bool must_defer = (factor && factor->address != nullptr) || !group->deferred_calls.empty();
    must_defer ? group->deferred_calls.push_back(call) : call.submit();
    return ncclSuccess;
  } catch (const std::exception&) {
    const ncclResult_t result = report_current_exception();
    if (group != nullptr) group->abort(result);
    return result;
  }
}

}  // namespace

void Call::submit() const {
  static constexpr std::array kOps{RANKFOLD_SUM, RANKFOLD_PROD, RANKFOLD_MAX, RANKFOLD_MIN, RANKFOLD_AVG};
  NativeArguments native_arguments(comm, stream);
  check(native(*this, factor ? native_arguments.create_premul_sum(*factor) : kOps[op],
               native_arguments.stream()));
}

ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t* op, void* scalar, ncclDataType_t datatype,
                                      ncclScalarResidence_t residence, ncclComm_t comm) {
  return translate_errors([&] {
    require(scalar != nullptr, "the argument `scalar` is NULL");
    const size_t bytes = rankfold_type_size(to_native_type(datatype));
    PreMulScalar stored{datatype, residence == ncclScalarDevice ? scalar : nullptr, 0};
    if (stored.address == nullptr) std::memcpy(&stored.bits, scalar, bytes);
    require_non_null(op, "op") = ncclComm::Ref(comm)->add_scalar(stored);
  });
}
DEFINE_PROFILING_ALIAS(ncclRedOpCreatePreMulSum);

ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm) {
  return translate_errors([&] { ncclComm::Ref(comm)->remove_scalar(op); });
}
DEFINE_PROFILING_ALIAS(ncclRedOpDestroy);

ncclResult_t ncclAllReduce(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return submit_call({sendbuff, recvbuff, count, datatype, comm, stream, op},
                     [](const Call& call, rankfold_op native_op, rankfold_stream* native_stream) {
                       return rankfold_all_reduce(call.send, call.recv, call.count, call.type, native_op,
                                                  call.comm, native_stream);
                     });
}
DEFINE_PROFILING_ALIAS(ncclAllReduce);

ncclResult_t ncclReduce(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream) {
  return submit_call({sendbuff, recvbuff, count, datatype, comm, stream, op, root},
                     [](const Call& call, rankfold_op native_op, rankfold_stream* native_stream) {
                       return rankfold_reduce(call.send, call.recv, call.count, call.type, native_op,
                                              call.root, call.comm, native_stream);
                     });
}
DEFINE_PROFILING_ALIAS(ncclReduce);

ncclResult_t ncclReduceScatter(const void* sendbuff, void* recvbuff, size_t recvcount,
                               ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                               cudaStream_t stream) {
  return submit_call({sendbuff, recvbuff, recvcount, datatype, comm, stream, op},
                     [](const Call& call, rankfold_op native_op, rankfold_stream* native_stream) {
                       return rankfold_reduce_scatter(call.send, call.recv, call.count, call.type, native_op,
                                                      call.comm, native_stream);
                     });
}
DEFINE_PROFILING_ALIAS(ncclReduceScatter);

ncclResult_t ncclBroadcast(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                           int root, ncclComm_t comm, cudaStream_t stream) {
  return submit_call({sendbuff, recvbuff, count, datatype, comm, stream, ncclSum, root},
                     [](const Call& call, rankfold_op /*native_op*/, rankfold_stream* native_stream) {
                       return rankfold_broadcast(call.send, call.recv, call.count, call.type, call.root,
                                                 call.comm, native_stream);
                     });
}
DEFINE_PROFILING_ALIAS(ncclBroadcast);

ncclResult_t ncclBcast(void* buff, size_t count, ncclDataType_t datatype, int root, ncclComm_t comm,
                       cudaStream_t stream) {
  return ncclBroadcast(buff, buff, count, datatype, root, comm, stream);
}
DEFINE_PROFILING_ALIAS(ncclBcast);

ncclResult_t ncclAllGather(const void* sendbuff, void* recvbuff, size_t sendcount, ncclDataType_t datatype,
                           ncclComm_t comm, cudaStream_t stream) {
  return submit_call({sendbuff, recvbuff, sendcount, datatype, comm, stream},
                     [](const Call& call, rankfold_op /*native_op*/, rankfold_stream* native_stream) {
                       return rankfold_all_gather(call.send, call.recv, call.count, call.type, call.comm,
                                                  native_stream);
                     });
}
DEFINE_PROFILING_ALIAS(ncclAllGather);

ncclResult_t ncclAlltoAll(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                          ncclComm_t comm, cudaStream_t stream) {
  return submit_call({sendbuff, recvbuff, count, datatype, comm, stream},
                     [](const Call& call, rankfold_op /*native_op*/, rankfold_stream* native_stream) {
                       return rankfold_all_to_all(call.send, call.recv, call.count, call.type, call.comm,
                                                  native_stream);
                     });
}
DEFINE_PROFILING_ALIAS(ncclAlltoAll);

ncclResult_t ncclGather(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype, int root,
                        ncclComm_t comm, cudaStream_t stream) {
  return submit_call({sendbuff, recvbuff, count, datatype, comm, stream, ncclSum, root},
                     [](const Call& call, rankfold_op /*native_op*/, rankfold_stream* native_stream) {
                       return rankfold_gather(call.send, call.recv, call.count, call.type, call.root,
                                              call.comm, native_stream);
                     });
}
DEFINE_PROFILING_ALIAS(ncclGather);

ncclResult_t ncclScatter(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                         int root, ncclComm_t comm, cudaStream_t stream) {
  return submit_call({sendbuff, recvbuff, count, datatype, comm, stream, ncclSum, root},
                     [](const Call& call, rankfold_op /*native_op*/, rankfold_stream* native_stream) {
                       return rankfold_scatter(call.send, call.recv, call.count, call.type, call.root,
                                               call.comm, native_stream);
                     });
}
DEFINE_PROFILING_ALIAS(ncclScatter);

ncclResult_t ncclSend(const void* sendbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return submit_call({sendbuff, nullptr, count, datatype, comm, stream, ncclSum, peer, 1},
                     [](const Call& call, rankfold_op /*native_op*/, rankfold_stream* native_stream) {
                       return rankfold_send(call.send, call.count, call.type, call.root, call.comm,
                                            native_stream);
                     });
}
DEFINE_PROFILING_ALIAS(ncclSend);

ncclResult_t ncclRecv(void* recvbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return submit_call({nullptr, recvbuff, count, datatype, comm, stream, ncclSum, peer, -1},
                     [](const Call& call, rankfold_op /*native_op*/, rankfold_stream* native_stream) {
                       return rankfold_recv(call.recv, call.count, call.type, call.root, call.comm,
                                            native_stream);
                     });
}
DEFINE_PROFILING_ALIAS(ncclRecv);
