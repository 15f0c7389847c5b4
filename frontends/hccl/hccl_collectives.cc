#include <array>
#include <format>
#include <optional>

#include "hccl_internal.h"

using namespace rankfold;
using namespace rankfold::hccl;
using acl::require;
using acl::require_non_null;

namespace {

static_assert(sizeof(size_t) == sizeof(uint64_t));

[[noreturn, gnu::cold]] void throw_invalid_enum(size_t value, const char* type) {
  throw Error(RANKFOLD_INVALID_ARGUMENT, std::format("{} is not a valid {}", value, type));
}

inline rankfold_type to_native_type(HcclDataType type) {
  static constexpr std::array<std::optional<rankfold_type>, HCCL_DATA_TYPE_RESERVED> kByHcclType{
      RANKFOLD_INT8,     RANKFOLD_INT16,    RANKFOLD_INT32,     RANKFOLD_FP16,   RANKFOLD_FP32,
      RANKFOLD_INT64,    RANKFOLD_UINT64,   RANKFOLD_UINT8,     RANKFOLD_UINT16, RANKFOLD_UINT32,
      RANKFOLD_FP64,     RANKFOLD_BF16,     RANKFOLD_OPAQUE128, std::nullopt,    RANKFOLD_OPAQUE8,
      RANKFOLD_FP8_E4M3, RANKFOLD_FP8_E5M2, RANKFOLD_OPAQUE8};
  const auto index = static_cast<size_t>(type);
  if (index >= kByHcclType.size() || !kByHcclType[index]) throw_invalid_enum(index, "HcclDataType");
  return *kByHcclType[index];
}

rankfold_type to_common_native_type(HcclDataType send_type, HcclDataType recv_type) {
  require(send_type == recv_type, "sendType and recvType differ; use one type for both");
  return to_native_type(send_type);
}

rankfold_op to_native_op(HcclReduceOp op) {
  static constexpr std::array kByHcclOp{RANKFOLD_SUM, RANKFOLD_PROD, RANKFOLD_MAX, RANKFOLD_MIN};
  const auto index = static_cast<size_t>(op);
  if (index >= kByHcclOp.size()) throw_invalid_enum(index, "HcclReduceOp");
  return kByHcclOp[index];
}

// Returns null, which makes the call blocking, if there is neither a stream nor a context to synchronize
// later.
rankfold_stream* get_native_stream(aclrtStream handle) {
  const acl::Stream* stream =
      handle != nullptr ? static_cast<acl::Stream*>(handle) : acl::get_default_stream();
  return stream != nullptr ? stream->native.get() : nullptr;
}

const size_t* to_size_array(const void* counts, const char* name) {
  return static_cast<const size_t*>(require_non_null(counts, name));
}

const size_t* get_checked_counts(const void* counts, uint64_t local_count, rankfold_comm* comm) {
  const size_t* rank_counts = to_size_array(counts, "counts");
  const int rank = rankfold_comm_rank(comm);
  require(rank_counts[rank] == local_count,
          "rank {} passes the count {}, but its entry in the array is {}; make them equal", rank, local_count,
          rank_counts[rank]);
  return rank_counts;
}

template <class Call>
HcclResult launch(HcclComm comm, aclrtStream stream, Call call) {
  return translate_errors([&] { check(call(get_comm(comm), get_native_stream(stream))); });
}

}  // namespace

HcclResult HcclGroupStart() {
  return translate_errors([] { check(rankfold_group_start()); });
}

HcclResult HcclGroupEnd() {
  return translate_errors([] { check(rankfold_group_end()); });
}

HcclResult HcclBarrier(HcclComm comm, aclrtStream stream) { return launch(comm, stream, rankfold_barrier); }

HcclResult HcclAllReduce(void* sendBuf, void* recvBuf, uint64_t count, HcclDataType type, HcclReduceOp op,
                         HcclComm comm, aclrtStream stream) {
  return launch(comm, stream, [&](auto... comm_and_stream) {
    return rankfold_all_reduce(sendBuf, recvBuf, count, to_native_type(type), to_native_op(op),
                               comm_and_stream...);
  });
}

HcclResult HcclReduce(void* sendBuf, void* recvBuf, uint64_t count, HcclDataType type, HcclReduceOp op,
                      uint32_t root, HcclComm comm, aclrtStream stream) {
  return launch(comm, stream, [&](auto... comm_and_stream) {
    return rankfold_reduce(sendBuf, recvBuf, count, to_native_type(type), to_native_op(op),
                           static_cast<int>(root), comm_and_stream...);
  });
}

HcclResult HcclBroadcast(void* buf, uint64_t count, HcclDataType type, uint32_t root, HcclComm comm,
                         aclrtStream stream) {
  return launch(comm, stream, [&](auto... comm_and_stream) {
    return rankfold_broadcast(buf, buf, count, to_native_type(type), static_cast<int>(root),
                              comm_and_stream...);
  });
}

HcclResult HcclAllGather(void* sendBuf, void* recvBuf, uint64_t sendCount, HcclDataType type, HcclComm comm,
                         aclrtStream stream) {
  return launch(comm, stream, [&](auto... comm_and_stream) {
    return rankfold_all_gather(sendBuf, recvBuf, sendCount, to_native_type(type), comm_and_stream...);
  });
}

HcclResult HcclReduceScatter(void* sendBuf, void* recvBuf, uint64_t recvCount, HcclDataType type,
                             HcclReduceOp op, HcclComm comm, aclrtStream stream) {
  return launch(comm, stream, [&](auto... comm_and_stream) {
    return rankfold_reduce_scatter(sendBuf, recvBuf, recvCount, to_native_type(type), to_native_op(op),
                                   comm_and_stream...);
  });
}

HcclResult HcclScatter(void* sendBuf, void* recvBuf, uint64_t recvCount, HcclDataType type, uint32_t root,
                       HcclComm comm, aclrtStream stream) {
  return launch(comm, stream, [&](auto... comm_and_stream) {
    return rankfold_scatter(sendBuf, recvBuf, recvCount, to_native_type(type), static_cast<int>(root),
                            comm_and_stream...);
  });
}

HcclResult HcclAlltoAll(const void* sendBuf, uint64_t sendCount, HcclDataType sendType, const void* recvBuf,
                        uint64_t recvCount, HcclDataType recvType, HcclComm comm, aclrtStream stream) {
  return launch(comm, stream, [&](auto... comm_and_stream) {
    require(sendCount == recvCount, "sendCount is {} but recvCount is {}; make them equal", sendCount,
            recvCount);
    return rankfold_all_to_all(sendBuf, const_cast<void*>(recvBuf), sendCount,
                               to_common_native_type(sendType, recvType), comm_and_stream...);
  });
}

HcclResult HcclAllGatherV(void* sendBuf, uint64_t sendCount, void* recvBuf, const void* recvCounts,
                          const void* recvDispls, HcclDataType type, HcclComm comm, aclrtStream stream) {
  return launch(comm, stream, [&](auto... comm_and_stream) {
    return rankfold_all_gather_v(sendBuf, recvBuf, get_checked_counts(recvCounts, sendCount, get_comm(comm)),
                                 to_size_array(recvDispls, "recvDispls"), to_native_type(type),
                                 comm_and_stream...);
  });
}

HcclResult HcclReduceScatterV(void* sendBuf, const void* sendCounts, const void* sendDispls, void* recvBuf,
                              uint64_t recvCount, HcclDataType type, HcclReduceOp op, HcclComm comm,
                              aclrtStream stream) {
  return launch(comm, stream, [&](auto... comm_and_stream) {
    return rankfold_reduce_scatter_v(
        sendBuf, recvBuf, get_checked_counts(sendCounts, recvCount, get_comm(comm)),
        to_size_array(sendDispls, "sendDispls"), to_native_type(type), to_native_op(op), comm_and_stream...);
  });
}

HcclResult HcclAlltoAllV(const void* sendBuf, const void* sendCounts, const void* sdispls,
                         HcclDataType sendType, const void* recvBuf, const void* recvCounts,
                         const void* rdispls, HcclDataType recvType, HcclComm comm, aclrtStream stream) {
  return launch(comm, stream, [&](auto... comm_and_stream) {
    return rankfold_all_to_all_v(sendBuf, to_size_array(sendCounts, "sendCounts"),
                                 to_size_array(sdispls, "sdispls"), const_cast<void*>(recvBuf),
                                 to_size_array(recvCounts, "recvCounts"), to_size_array(rdispls, "rdispls"),
                                 to_common_native_type(sendType, recvType), comm_and_stream...);
  });
}

HcclResult HcclAlltoAllVC(const void* sendBuf, const void* sendCountMatrix, HcclDataType sendType,
                          const void* recvBuf, HcclDataType recvType, HcclComm comm, aclrtStream stream) {
  return launch(comm, stream, [&](auto... comm_and_stream) {
    const size_t* matrix = to_size_array(sendCountMatrix, "sendCountMatrix");
    const size_t rank = rankfold_comm_rank(get_comm(comm));
    const size_t size = rankfold_comm_size(get_comm(comm));
    static thread_local std::vector<size_t> recv_counts;
    recv_counts.resize(size);
    for (size_t sender = 0; sender < size; ++sender) recv_counts[sender] = matrix[sender * size + rank];
    return rankfold_all_to_all_v(sendBuf, matrix + rank * size, nullptr, const_cast<void*>(recvBuf),
                                 recv_counts.data(), nullptr, to_common_native_type(sendType, recvType),
                                 comm_and_stream...);
  });
}

HcclResult HcclSend(void* sendBuf, uint64_t count, HcclDataType type, uint32_t destRank, HcclComm comm,
                    aclrtStream stream) {
  return launch(comm, stream, [&](auto... comm_and_stream) {
    return rankfold_send(sendBuf, count, to_native_type(type), static_cast<int>(destRank),
                         comm_and_stream...);
  });
}

HcclResult HcclRecv(void* recvBuf, uint64_t count, HcclDataType type, uint32_t srcRank, HcclComm comm,
                    aclrtStream stream) {
  return launch(comm, stream, [&](auto... comm_and_stream) {
    return rankfold_recv(recvBuf, count, to_native_type(type), static_cast<int>(srcRank), comm_and_stream...);
  });
}

HcclResult HcclBatchSendRecv(HcclSendRecvItem* items, uint32_t itemNum, HcclComm comm, aclrtStream stream) {
  return launch(comm, stream, [&](auto... comm_and_stream) {
    const std::span batch(itemNum > 0 ? require_non_null(items, "items") : items, itemNum);
    for (const HcclSendRecvItem& item : batch) {  // Validate all items before submitting any.
      require(item.sendRecvType == HCCL_SEND || item.sendRecvType == HCCL_RECV,
              "an item is neither HCCL_SEND nor HCCL_RECV");
      to_native_type(item.dataType);
    }
    grouped([&] {
      for (const HcclSendRecvItem& item : batch) {
        const rankfold_type type = to_native_type(item.dataType);
        const int peer = static_cast<int>(item.remoteRank);
        check(item.sendRecvType == HCCL_SEND
                  ? rankfold_send(item.buf, item.count, type, peer, comm_and_stream...)
                  : rankfold_recv(item.buf, item.count, type, peer, comm_and_stream...));
      }
    });
    return RANKFOLD_OK;
  });
}
