/* Prints the ABI constants of the nccl.h that it was compiled with, then all-reduces over two ranks. */
#include <nccl.h>
#include <stddef.h>
#include <stdio.h>

#define PRINT_VALUE(value) printf("%s = %lld\n", #value, (long long)(value))

static void print_abi(void) {
  const ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  const ncclSimInfo_t simulation = NCCL_SIM_INFO_INITIALIZER;
  PRINT_VALUE(NCCL_VERSION_CODE), PRINT_VALUE(sizeof(ncclUniqueId)), PRINT_VALUE(config.size),
      PRINT_VALUE(config.magic), PRINT_VALUE(config.blocking);
  PRINT_VALUE(offsetof(ncclConfig_t, netName)), PRINT_VALUE(offsetof(ncclConfig_t, trafficClass)),
      PRINT_VALUE(offsetof(ncclConfig_t, commName));
  PRINT_VALUE(simulation.size), PRINT_VALUE(simulation.magic),
      PRINT_VALUE(offsetof(ncclSimInfo_t, estimatedTime));
  PRINT_VALUE(ncclRemoteError), PRINT_VALUE(ncclInProgress), PRINT_VALUE(ncclMax), PRINT_VALUE(ncclMin),
      PRINT_VALUE(ncclAvg), PRINT_VALUE(ncclScalarHostImmediate);
  PRINT_VALUE(ncclUint32), PRINT_VALUE(ncclInt64), PRINT_VALUE(ncclHalf), PRINT_VALUE(ncclDouble),
      PRINT_VALUE(ncclNumTypes);
  PRINT_VALUE(NCCL_SPLIT_NOCOLOR), PRINT_VALUE(NCCL_SHRINK_ABORT), PRINT_VALUE(NCCL_WIN_COLL_SYMMETRIC);
}

int main(void) {
  ncclComm_t comms[2];
  float values[2][2] = {{1, 2}, {10, 20}};
  print_abi();
  if (ncclCommInitAll(comms, 2, NULL) != ncclSuccess) return 1;
  ncclGroupStart();
  for (int rank = 0; rank < 2; ++rank)
    ncclAllReduce(values[rank], values[rank], 2, ncclFloat, ncclSum, comms[rank], NULL);
  if (ncclGroupEnd() != ncclSuccess) return 1;
  printf("sums: %g %g %g %g\n", values[0][0], values[0][1], values[1][0], values[1][1]);
  ncclBcast(NULL, 1, ncclFloat, 0, comms[0], NULL); /* Triggers a warning in the log. */
  for (int rank = 0; rank < 2; ++rank) ncclCommDestroy(comms[rank]);
  return 0;
}
