/* The host interface of NCCL 2.28, on Rankfold. It needs no CUDA toolkit. See docs/guides/nccl.md. */
#ifndef NCCL_H_
#define NCCL_H_

/* NOLINTBEGIN(modernize-*): this header is C. */
#include <limits.h>
#include <stddef.h>

#if __has_include(<cuda_runtime.h>)
#include <cuda_runtime.h>
#else
typedef struct CUstream_st* cudaStream_t;
#endif

#define RANKFOLD_NCCL_API __attribute__((visibility("default")))

#ifdef __cplusplus
/* Any int that a C caller passes is then a valid enum value, which can be range-checked. */
#define RANKFOLD_NCCL_ENUM_BASE : int
extern "C" {
#else
#define RANKFOLD_NCCL_ENUM_BASE
#endif

#define NCCL_MAJOR 2
#define NCCL_MINOR 28
#define NCCL_PATCH 9
#define NCCL_SUFFIX ""
#define NCCL_VERSION(major, minor, patch) \
  ((major) * ((major) > 2 || (minor) > 8 ? 10000 : 1000) + 100 * (minor) + (patch))
#define NCCL_VERSION_CODE NCCL_VERSION(NCCL_MAJOR, NCCL_MINOR, NCCL_PATCH)

typedef struct ncclComm* ncclComm_t;
typedef struct ncclWindow_vidmem* ncclWindow_t;
#define NCCL_COMM_NULL NULL
#define NCCL_UNIQUE_ID_BYTES 128
typedef struct {
  char internal[NCCL_UNIQUE_ID_BYTES];
} ncclUniqueId;

typedef enum RANKFOLD_NCCL_ENUM_BASE {
  ncclSuccess,
  ncclUnhandledCudaError,
  ncclSystemError,
  ncclInternalError,
  ncclInvalidArgument,
  ncclInvalidUsage,
  ncclRemoteError,
  ncclInProgress,
  ncclNumResults
} ncclResult_t;

/* Operators from ncclRedOpCreatePreMulSum follow these. */
typedef enum RANKFOLD_NCCL_ENUM_BASE {
  ncclSum,
  ncclProd,
  ncclMax,
  ncclMin,
  ncclAvg,
  ncclNumOps,
  ncclMaxRedOp = INT_MAX
} ncclRedOp_t;

typedef enum RANKFOLD_NCCL_ENUM_BASE {
  ncclInt8,
  ncclUint8,
  ncclInt32,
  ncclUint32,
  ncclInt64,
  ncclUint64,
  ncclFloat16,
  ncclFloat32,
  ncclFloat64,
  ncclBfloat16,
  ncclFloat8e4m3,
  ncclFloat8e5m2,
  ncclNumTypes,
  ncclChar = ncclInt8,
  ncclInt = ncclInt32,
  ncclHalf = ncclFloat16,
  ncclFloat = ncclFloat32,
  ncclDouble = ncclFloat64
} ncclDataType_t;

typedef enum RANKFOLD_NCCL_ENUM_BASE { ncclScalarDevice, ncclScalarHostImmediate } ncclScalarResidence_t;

#define NCCL_SPLIT_NOCOLOR (-1)
#define NCCL_SHRINK_DEFAULT 0
#define NCCL_SHRINK_ABORT 1
#define NCCL_REVOKE_DEFAULT 0
#define NCCL_WIN_DEFAULT 0
#define NCCL_WIN_COLL_SYMMETRIC 1
#define NCCL_WIN_REQUIRED_ALIGNMENT 4096
#define NCCL_CTA_POLICY_DEFAULT 0
#define NCCL_CTA_POLICY_EFFICIENCY 1
#define NCCL_CTA_POLICY_ZERO 2
#define NCCL_CONFIG_UNDEF_INT INT_MIN
#define NCCL_CONFIG_UNDEF_PTR NULL
#define NCCL_UNDEF_FLOAT (-1.0f)

/* Rankfold uses blocking, netName, trafficClass and commName. The rest tune NCCL's own kernels. */
typedef struct ncclConfig_v22800 {
  size_t size;
  unsigned magic, version;
  int blocking, cgaClusterSize, minCTAs, maxCTAs;
  const char* netName;
  int splitShare, trafficClass;
  const char* commName;
  int collnetEnable, CTAPolicy, shrinkShare, nvlsCTAs, nChannelsPerNetPeer, nvlinkCentricSched;
} ncclConfig_t;
#define NCCL_CONFIG_INITIALIZER \
  {sizeof(ncclConfig_t),        \
   0xcafebeef,                  \
   NCCL_VERSION_CODE,           \
   INT_MIN,                     \
   INT_MIN,                     \
   INT_MIN,                     \
   INT_MIN,                     \
   NULL,                        \
   INT_MIN,                     \
   INT_MIN,                     \
   NULL,                        \
   INT_MIN,                     \
   INT_MIN,                     \
   INT_MIN,                     \
   INT_MIN,                     \
   INT_MIN,                     \
   INT_MIN}

typedef struct ncclSimInfo_v22200 {
  size_t size;
  unsigned magic, version;
  float estimatedTime; /* microseconds */
} ncclSimInfo_t;
#define NCCL_SIM_INFO_INITIALIZER {sizeof(ncclSimInfo_t), 0x74685283, NCCL_VERSION_CODE, NCCL_UNDEF_FLOAT}

RANKFOLD_NCCL_API ncclResult_t ncclGetVersion(int* version);
RANKFOLD_NCCL_API const char* ncclGetErrorString(ncclResult_t result);
RANKFOLD_NCCL_API const char* ncclGetLastError(ncclComm_t comm);
RANKFOLD_NCCL_API void ncclResetDebugInit(void);
RANKFOLD_NCCL_API ncclResult_t ncclMemAlloc(void** ptr, size_t size);
RANKFOLD_NCCL_API ncclResult_t ncclMemFree(void* ptr);

RANKFOLD_NCCL_API ncclResult_t ncclGetUniqueId(ncclUniqueId* uniqueId);
RANKFOLD_NCCL_API ncclResult_t ncclCommInitRank(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank);
RANKFOLD_NCCL_API ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int nranks, ncclUniqueId commId,
                                                      int rank, ncclConfig_t* config);
RANKFOLD_NCCL_API ncclResult_t ncclCommInitRankScalable(ncclComm_t* comm, int nranks, int rank, int nId,
                                                        ncclUniqueId* commIds, ncclConfig_t* config);
RANKFOLD_NCCL_API ncclResult_t ncclCommInitAll(ncclComm_t* comms, int ndev, const int* devlist);
RANKFOLD_NCCL_API ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t* newcomm,
                                             ncclConfig_t* config);
RANKFOLD_NCCL_API ncclResult_t ncclCommShrink(ncclComm_t comm, int* excluded, int count, ncclComm_t* newcomm,
                                              ncclConfig_t* config, int flags);
RANKFOLD_NCCL_API ncclResult_t ncclCommFinalize(ncclComm_t comm);
RANKFOLD_NCCL_API ncclResult_t ncclCommDestroy(ncclComm_t comm);
RANKFOLD_NCCL_API ncclResult_t ncclCommAbort(ncclComm_t comm);
RANKFOLD_NCCL_API ncclResult_t ncclCommRevoke(ncclComm_t comm, int flags);
RANKFOLD_NCCL_API ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* asyncError);
RANKFOLD_NCCL_API ncclResult_t ncclCommCount(ncclComm_t comm, int* count);
RANKFOLD_NCCL_API ncclResult_t ncclCommCuDevice(ncclComm_t comm, int* device);
RANKFOLD_NCCL_API ncclResult_t ncclCommUserRank(ncclComm_t comm, int* rank);
RANKFOLD_NCCL_API ncclResult_t ncclCommRegister(ncclComm_t comm, void* buff, size_t size, void** handle);
RANKFOLD_NCCL_API ncclResult_t ncclCommDeregister(ncclComm_t comm, void* handle);
RANKFOLD_NCCL_API ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void* buff, size_t size,
                                                      ncclWindow_t* win, int flags);
RANKFOLD_NCCL_API ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t win);

RANKFOLD_NCCL_API ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t* op, void* scalar,
                                                        ncclDataType_t datatype,
                                                        ncclScalarResidence_t residence, ncclComm_t comm);
RANKFOLD_NCCL_API ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm);
RANKFOLD_NCCL_API ncclResult_t ncclAllReduce(const void* sendbuff, void* recvbuff, size_t count,
                                             ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                                             cudaStream_t stream);
RANKFOLD_NCCL_API ncclResult_t ncclReduce(const void* sendbuff, void* recvbuff, size_t count,
                                          ncclDataType_t datatype, ncclRedOp_t op, int root, ncclComm_t comm,
                                          cudaStream_t stream);
RANKFOLD_NCCL_API ncclResult_t ncclReduceScatter(const void* sendbuff, void* recvbuff, size_t recvcount,
                                                 ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                                                 cudaStream_t stream);
RANKFOLD_NCCL_API ncclResult_t ncclBroadcast(const void* sendbuff, void* recvbuff, size_t count,
                                             ncclDataType_t datatype, int root, ncclComm_t comm,
                                             cudaStream_t stream);
RANKFOLD_NCCL_API ncclResult_t ncclBcast(void* buff, size_t count, ncclDataType_t datatype, int root,
                                         ncclComm_t comm, cudaStream_t stream);
RANKFOLD_NCCL_API ncclResult_t ncclAllGather(const void* sendbuff, void* recvbuff, size_t sendcount,
                                             ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream);
RANKFOLD_NCCL_API ncclResult_t ncclAlltoAll(const void* sendbuff, void* recvbuff, size_t count,
                                            ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream);
RANKFOLD_NCCL_API ncclResult_t ncclGather(const void* sendbuff, void* recvbuff, size_t count,
                                          ncclDataType_t datatype, int root, ncclComm_t comm,
                                          cudaStream_t stream);
RANKFOLD_NCCL_API ncclResult_t ncclScatter(const void* sendbuff, void* recvbuff, size_t count,
                                           ncclDataType_t datatype, int root, ncclComm_t comm,
                                           cudaStream_t stream);
RANKFOLD_NCCL_API ncclResult_t ncclSend(const void* sendbuff, size_t count, ncclDataType_t datatype, int peer,
                                        ncclComm_t comm, cudaStream_t stream);
RANKFOLD_NCCL_API ncclResult_t ncclRecv(void* recvbuff, size_t count, ncclDataType_t datatype, int peer,
                                        ncclComm_t comm, cudaStream_t stream);

RANKFOLD_NCCL_API ncclResult_t ncclGroupStart(void);
RANKFOLD_NCCL_API ncclResult_t ncclGroupEnd(void);
RANKFOLD_NCCL_API ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t* simInfo);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif /* NCCL_H_ */
