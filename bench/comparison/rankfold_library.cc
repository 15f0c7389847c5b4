// Calls a Rankfold build, loaded at run time, through its C, HCCL and NCCL interfaces.
#include <dlfcn.h>
#include <hccl/hccl.h>
#include <nccl.h>

#include <tuple>

#include "library.h"

namespace comparison {
namespace {

void* open_library(Lmid_t linker_namespace, const std::string& path) {
  void* const handle = dlmopen(linker_namespace, path.c_str(), RTLD_NOW);
  if (handle == nullptr) require(false, dlerror());
  return handle;
}

void* find_symbol(void* handle, const char* name) {
  void* const address = dlsym(handle, name);
  if (address == nullptr) require(false, dlerror());
  return address;
}

// The entry points of one build. Each member hides the global function of the same name in RankfoldLibrary.
struct Functions {
  void* core_handle;
  void* hccl_handle;
  void* nccl_handle;

// NOLINTBEGIN(bugprone-macro-parentheses): `name` is a declarator.
#define DECLARE_FUNCTION(handle, name) \
  decltype(&::name) name = reinterpret_cast<decltype(&::name)>(find_symbol(handle, #name))
  // NOLINTEND(bugprone-macro-parentheses)
  DECLARE_FUNCTION(core_handle, rankfold_all_gather);
  DECLARE_FUNCTION(core_handle, rankfold_all_gather_v);
  DECLARE_FUNCTION(core_handle, rankfold_all_reduce);
  DECLARE_FUNCTION(core_handle, rankfold_all_to_all);
  DECLARE_FUNCTION(core_handle, rankfold_all_to_all_v);
  DECLARE_FUNCTION(core_handle, rankfold_barrier);
  DECLARE_FUNCTION(core_handle, rankfold_broadcast);
  DECLARE_FUNCTION(core_handle, rankfold_comm_create);
  DECLARE_FUNCTION(core_handle, rankfold_comm_destroy);
  DECLARE_FUNCTION(core_handle, rankfold_comm_split);
  DECLARE_FUNCTION(core_handle, rankfold_gather);
  DECLARE_FUNCTION(core_handle, rankfold_gather_v);
  DECLARE_FUNCTION(core_handle, rankfold_group_end);
  DECLARE_FUNCTION(core_handle, rankfold_group_start);
  DECLARE_FUNCTION(core_handle, rankfold_last_error);
  DECLARE_FUNCTION(core_handle, rankfold_malloc);
  DECLARE_FUNCTION(core_handle, rankfold_op_create_premul_sum);
  DECLARE_FUNCTION(core_handle, rankfold_recv);
  DECLARE_FUNCTION(core_handle, rankfold_reduce);
  DECLARE_FUNCTION(core_handle, rankfold_reduce_scatter);
  DECLARE_FUNCTION(core_handle, rankfold_reduce_scatter_v);
  DECLARE_FUNCTION(core_handle, rankfold_scatter);
  DECLARE_FUNCTION(core_handle, rankfold_scatter_v);
  DECLARE_FUNCTION(core_handle, rankfold_send);
  DECLARE_FUNCTION(core_handle, rankfold_stream_create);
  DECLARE_FUNCTION(core_handle, rankfold_stream_destroy);
  DECLARE_FUNCTION(core_handle, rankfold_stream_synchronize);
  DECLARE_FUNCTION(core_handle, rankfold_unique_id_create);
  DECLARE_FUNCTION(hccl_handle, HcclAllGather);
  DECLARE_FUNCTION(hccl_handle, HcclAllReduce);
  DECLARE_FUNCTION(hccl_handle, HcclAlltoAll);
  DECLARE_FUNCTION(hccl_handle, HcclBarrier);
  DECLARE_FUNCTION(hccl_handle, HcclBroadcast);
  DECLARE_FUNCTION(hccl_handle, HcclCommDestroy);
  DECLARE_FUNCTION(hccl_handle, HcclCommInitRootInfo);
  DECLARE_FUNCTION(hccl_handle, HcclGetRootInfo);
  DECLARE_FUNCTION(hccl_handle, HcclReduce);
  DECLARE_FUNCTION(hccl_handle, HcclReduceScatter);
  DECLARE_FUNCTION(hccl_handle, HcclScatter);
  DECLARE_FUNCTION(hccl_handle, aclrtCreateStream);
  DECLARE_FUNCTION(hccl_handle, aclrtDestroyStream);
  DECLARE_FUNCTION(hccl_handle, aclrtSetDevice);
  DECLARE_FUNCTION(hccl_handle, aclrtSynchronizeStream);
  DECLARE_FUNCTION(nccl_handle, ncclAllGather);
  DECLARE_FUNCTION(nccl_handle, ncclAllReduce);
  DECLARE_FUNCTION(nccl_handle, ncclAlltoAll);
  DECLARE_FUNCTION(nccl_handle, ncclBroadcast);
  DECLARE_FUNCTION(nccl_handle, ncclCommDestroy);
  DECLARE_FUNCTION(nccl_handle, ncclCommInitRank);
  DECLARE_FUNCTION(nccl_handle, ncclGather);
  DECLARE_FUNCTION(nccl_handle, ncclGetUniqueId);
  DECLARE_FUNCTION(nccl_handle, ncclGroupEnd);
  DECLARE_FUNCTION(nccl_handle, ncclGroupStart);
  DECLARE_FUNCTION(nccl_handle, ncclRecv);
  DECLARE_FUNCTION(nccl_handle, ncclReduce);
  DECLARE_FUNCTION(nccl_handle, ncclReduceScatter);
  DECLARE_FUNCTION(nccl_handle, ncclScatter);
  DECLARE_FUNCTION(nccl_handle, ncclSend);
#undef DECLARE_FUNCTION
};

class RankfoldLibrary final : public Library, Functions {
 public:
  RankfoldLibrary(const Functions& functions, RankInfo rank_info) : Functions(functions) {
    const int rank = rank_info.rank;
    const int rank_count = rank_info.rank_count;
    const auto broadcast_id = [&](auto id, auto create_id) {
      if (rank == 0) check_status(create_id(&id));
      broadcast_bytes(&id, sizeof id);
      return id;
    };
    const auto id = broadcast_id(rankfold_unique_id{},
                                 [&](auto* new_id) { return rankfold_unique_id_create(new_id, nullptr); });
    check_status(rankfold_comm_create(&comm_, &id, rank, rank_count, nullptr));
    check_status(rankfold_op_create_premul_sum(&scaled_sum_, rankfold::bench::get_scale_factor(rank), comm_));
    check_status(rankfold_stream_create(&stream_));
    check_status(aclrtSetDevice(0));
    check_status(aclrtCreateStream(&acl_stream_));
    const auto root_info = broadcast_id(HcclRootInfo{}, HcclGetRootInfo);
    check_status(HcclCommInitRootInfo(rank_count, &root_info, rank, &hccl_));
    check_status(ncclCommInitRank(&nccl_, rank_count, broadcast_id(ncclUniqueId{}, ncclGetUniqueId), rank));
  }
  RankfoldLibrary(const RankfoldLibrary&) = delete;
  RankfoldLibrary& operator=(const RankfoldLibrary&) = delete;
  ~RankfoldLibrary() override {
    ncclCommDestroy(nccl_);
    HcclCommDestroy(hccl_);
    aclrtDestroyStream(acl_stream_);
    rankfold_stream_destroy(stream_);
    rankfold_comm_destroy(comm_);
  }

  void* allocate(size_t bytes) const override {
    void* memory = nullptr;
    check_status(rankfold_malloc(&memory, bytes));
    return memory;
  }

  void call(const Cell& cell) const override {
    if (cell.interface == Interface::c) return check_status(call_c(cell));
    if (cell.interface == Interface::nccl) return check_status(call_nccl(cell));
    check_status(call_hccl(cell));
    check_status(aclrtSynchronizeStream(acl_stream_));
  }

 private:
  // All three interfaces return zero for success.
  void check_status(auto status) const {
    if (status != 0) require(false, rankfold_last_error());
  }

  rankfold_status call_c(const Cell& cell) const {
    const auto [in, out, count, type, op] =
        std::tuple(cell.input, cell.output, cell.count, cell.type,
                   cell.op == rankfold::bench::kScaledSum ? scaled_sum_ : cell.op);
    const size_t* const counts = cell.counts.data();
    const size_t* const displacements = cell.displacements.data();
    switch (cell.collective) {
      case Collective::all_reduce:
        return rankfold_all_reduce(in, out, count, type, op, comm_, nullptr);
      case Collective::reduce:
        return rankfold_reduce(in, out, count, type, op, 0, comm_, nullptr);
      case Collective::broadcast:
        return rankfold_broadcast(in, out, count, type, 0, comm_, nullptr);
      case Collective::reduce_scatter:
        return cell.has_variable_counts
                   ? rankfold_reduce_scatter_v(in, out, counts, displacements, type, op, comm_, nullptr)
                   : rankfold_reduce_scatter(in, out, count, type, op, comm_, nullptr);
      case Collective::all_gather:
        return cell.has_variable_counts
                   ? rankfold_all_gather_v(in, out, counts, displacements, type, comm_, nullptr)
                   : rankfold_all_gather(in, out, count, type, comm_, nullptr);
      case Collective::all_to_all:
        return cell.has_variable_counts ? rankfold_all_to_all_v(in, counts, displacements, out, counts,
                                                                displacements, type, comm_, nullptr)
                                        : rankfold_all_to_all(in, out, count, type, comm_, nullptr);
      case Collective::gather:
        return cell.has_variable_counts
                   ? rankfold_gather_v(in, out, counts, displacements, type, 0, comm_, nullptr)
                   : rankfold_gather(in, out, count, type, 0, comm_, nullptr);
      case Collective::scatter:
        return cell.has_variable_counts
                   ? rankfold_scatter_v(in, out, counts, displacements, type, 0, comm_, nullptr)
                   : rankfold_scatter(in, out, count, type, 0, comm_, nullptr);
      case Collective::send_recv:
        rankfold_group_start();
        rankfold_send(in, count, type, cell.get_next_rank(), comm_, nullptr);
        rankfold_recv(out, count, type, cell.get_previous_rank(), comm_, nullptr);
        return rankfold_group_end();
      case Collective::in_flight:
        for (size_t index = 0, offset = 0; index < kCallsInFlight;
             ++index, offset += count * cell.element_bytes)
          check_status(rankfold_all_reduce(in + offset, out + offset, count, type, op, comm_, stream_));
        return rankfold_stream_synchronize(stream_);
      case Collective::barrier:
        return rankfold_barrier(comm_, nullptr);
      case Collective::split: {
        rankfold_comm* child = nullptr;
        check_status(rankfold_comm_split(&child, comm_, 0, -cell.rank, nullptr));
        check_status(rankfold_barrier(child, nullptr));
        return rankfold_comm_destroy(child);
      }
    }
    return RANKFOLD_UNSUPPORTED;
  }

  HcclResult call_hccl(const Cell& cell) const {
    static constexpr std::array kTypes{HCCL_DATA_TYPE_INT8,    HCCL_DATA_TYPE_UINT8,  HCCL_DATA_TYPE_INT16,
                                       HCCL_DATA_TYPE_UINT16,  HCCL_DATA_TYPE_INT32,  HCCL_DATA_TYPE_UINT32,
                                       HCCL_DATA_TYPE_INT64,   HCCL_DATA_TYPE_UINT64, HCCL_DATA_TYPE_FP8E4M3,
                                       HCCL_DATA_TYPE_FP8E5M2, HCCL_DATA_TYPE_FP16,   HCCL_DATA_TYPE_BFP16,
                                       HCCL_DATA_TYPE_FP32,    HCCL_DATA_TYPE_FP64};
    static constexpr std::array kOps{HCCL_REDUCE_SUM, HCCL_REDUCE_PROD, HCCL_REDUCE_MIN, HCCL_REDUCE_MAX,
                                     HCCL_REDUCE_RESERVED};
    const auto [in, out, count, type, op] =
        std::tuple(cell.input, cell.output, cell.count, kTypes[cell.type], kOps[cell.op]);
    switch (cell.collective) {
      case Collective::all_reduce:
        return HcclAllReduce(in, out, count, type, op, hccl_, acl_stream_);
      case Collective::reduce:
        return HcclReduce(in, out, count, type, op, 0, hccl_, acl_stream_);
      case Collective::broadcast:
        return HcclBroadcast(out, count, type, 0, hccl_, acl_stream_);
      case Collective::reduce_scatter:
        return HcclReduceScatter(in, out, count, type, op, hccl_, acl_stream_);
      case Collective::all_gather:
        return HcclAllGather(in, out, count, type, hccl_, acl_stream_);
      case Collective::all_to_all:
        return HcclAlltoAll(in, count, type, out, count, type, hccl_, acl_stream_);
      case Collective::scatter:
        return HcclScatter(in, out, count, type, 0, hccl_, acl_stream_);
      case Collective::barrier:
        return HcclBarrier(hccl_, acl_stream_);
      default:
        return HCCL_E_NOT_SUPPORT;
    }
  }

  ncclResult_t call_nccl(const Cell& cell) const {
    static constexpr std::array kTypes{
        ncclInt8,   ncclUint8,      ncclNumTypes,   ncclNumTypes, ncclInt32,    ncclUint32,  ncclInt64,
        ncclUint64, ncclFloat8e4m3, ncclFloat8e5m2, ncclFloat16,  ncclBfloat16, ncclFloat32, ncclFloat64};
    static constexpr std::array kOps{ncclSum, ncclProd, ncclMin, ncclMax, ncclAvg};
    const auto [in, out, count, type, op] =
        std::tuple(cell.input, cell.output, cell.count, kTypes[cell.type], kOps[cell.op]);
    switch (cell.collective) {
      case Collective::all_reduce:
        return ncclAllReduce(in, out, count, type, op, nccl_, nullptr);
      case Collective::reduce:
        return ncclReduce(in, out, count, type, op, 0, nccl_, nullptr);
      case Collective::broadcast:
        return ncclBroadcast(in, out, count, type, 0, nccl_, nullptr);
      case Collective::reduce_scatter:
        return ncclReduceScatter(in, out, count, type, op, nccl_, nullptr);
      case Collective::all_gather:
        return ncclAllGather(in, out, count, type, nccl_, nullptr);
      case Collective::all_to_all:
        return ncclAlltoAll(in, out, count, type, nccl_, nullptr);
      case Collective::gather:
        return ncclGather(in, out, count, type, 0, nccl_, nullptr);
      case Collective::scatter:
        return ncclScatter(in, out, count, type, 0, nccl_, nullptr);
      case Collective::send_recv:
        ncclGroupStart();
        ncclSend(in, count, type, cell.get_next_rank(), nccl_, nullptr);
        ncclRecv(out, count, type, cell.get_previous_rank(), nccl_, nullptr);
        return ncclGroupEnd();
      default:
        return ncclInvalidUsage;
    }
  }

  rankfold_comm* comm_ = nullptr;
  rankfold_op scaled_sum_ = 0;
  rankfold_stream* stream_ = nullptr;
  HcclComm hccl_ = nullptr;
  aclrtStream acl_stream_ = nullptr;
  ncclComm_t nccl_ = nullptr;
};

}  // namespace

std::unique_ptr<Library> load_rankfold(const std::string& prefix, bool use_private_namespace,
                                       RankInfo rank_info) {
  Lmid_t linker_namespace = use_private_namespace ? LM_ID_NEWLM : LM_ID_BASE;
  void* const core = open_library(linker_namespace, prefix + "/lib/librankfold.so.0");
  dlinfo(core, RTLD_DI_LMID, &linker_namespace);
  // Loading each dependency by path first keeps the search path from supplying another build's copy.
  open_library(linker_namespace, prefix + "/lib/rankfold/hccl/lib64/libacl_rt.so");
  void* const hccl = open_library(linker_namespace, prefix + "/lib/rankfold/hccl/lib64/libhccl.so");
  void* const nccl = open_library(linker_namespace, prefix + "/lib/rankfold/nccl/lib/libnccl.so.2");
  return std::make_unique<RankfoldLibrary>(Functions{core, hccl, nccl}, rank_info);
}

}  // namespace comparison
