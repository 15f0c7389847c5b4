// NCCL's device-side API, and functions added after 2.28. They are defined so that programs that link them
// load. The team functions work, with one rank per load-store accessible (LSA) team.
#include "errors.h"

using namespace rankfold::nccl;

struct ncclTeam {
  int nRanks;
  int rank;
  int stride;
};

extern "C" {

RANKFOLD_NCCL_API ncclTeam ncclTeamWorld(ncclComm_t comm) {
  ncclTeam world{0, 0, 1};
  ncclCommCount(comm, &world.nRanks);
  ncclCommUserRank(comm, &world.rank);
  return world;
}

RANKFOLD_NCCL_API ncclTeam ncclTeamLsa(ncclComm_t /*comm*/) { return {1, 0, 1}; }

RANKFOLD_NCCL_API ncclTeam ncclTeamRail(ncclComm_t comm) { return ncclTeamWorld(comm); }

RANKFOLD_NCCL_API int ncclTeamRankToLsa(ncclComm_t /*comm*/, ncclTeam team, int rank) {
  return (rank - team.rank) * team.stride;
}

RANKFOLD_NCCL_API int ncclTeamRankToWorld(ncclComm_t comm, ncclTeam team, int rank) {
  return ncclTeamWorld(comm).rank + ncclTeamRankToLsa(comm, team, rank);
}

RANKFOLD_NCCL_API int ncclLLA2ACalcSlots(int /*elements*/, int /*element_bytes*/) { return 0; }

}  // extern "C"

DEFINE_PROFILING_ALIAS(ncclTeamWorld);
DEFINE_PROFILING_ALIAS(ncclTeamLsa);
DEFINE_PROFILING_ALIAS(ncclTeamRail);
DEFINE_PROFILING_ALIAS(ncclTeamRankToLsa);
DEFINE_PROFILING_ALIAS(ncclTeamRankToWorld);
DEFINE_PROFILING_ALIAS(ncclLLA2ACalcSlots);

// These stubs read no arguments, so they declare no parameters.
#define DEFINE_UNSUPPORTED(name)                                                            \
  extern "C" RANKFOLD_NCCL_API ncclResult_t name() {                                        \
    return translate_errors(                                                                \
        [] { throw CodedError(ncclInvalidUsage, #name " is not supported by Rankfold"); }); \
  }                                                                                         \
  DEFINE_PROFILING_ALIAS(name)

DEFINE_UNSUPPORTED(ncclDevCommCreate);
DEFINE_UNSUPPORTED(ncclDevCommDestroy);
DEFINE_UNSUPPORTED(ncclLsaBarrierCreateRequirement);
DEFINE_UNSUPPORTED(ncclGinBarrierCreateRequirement);
DEFINE_UNSUPPORTED(ncclLLA2ACreateRequirement);

// After 2.28.
DEFINE_UNSUPPORTED(ncclCommGetUniqueId);
DEFINE_UNSUPPORTED(ncclCommGrow);
DEFINE_UNSUPPORTED(ncclCommSuspend);
DEFINE_UNSUPPORTED(ncclCommResume);
DEFINE_UNSUPPORTED(ncclCommMemStats);
DEFINE_UNSUPPORTED(ncclCommQueryProperties);
DEFINE_UNSUPPORTED(ncclPutSignal);
DEFINE_UNSUPPORTED(ncclSignal);
DEFINE_UNSUPPORTED(ncclWaitSignal);
DEFINE_UNSUPPORTED(ncclWinGetUserPtr);
DEFINE_UNSUPPORTED(ncclGetPeerDevicePointer);
DEFINE_UNSUPPORTED(ncclGetLsaDevicePointer);
DEFINE_UNSUPPORTED(ncclGetMultimemDevicePointer);
DEFINE_UNSUPPORTED(ncclGetLsaMultimemDevicePointer);
