/* LD_PRELOAD library that corrupts element 300 of rank 2's all-gather output. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier) */
#include <dlfcn.h>
#include <rankfold/rankfold.h>

rankfold_status rankfold_all_gather(const void* send, void* recv, size_t count, rankfold_type type,
                                    rankfold_comm* comm, rankfold_stream* stream) {
  (void)stream;
  __typeof__(&rankfold_all_gather) real = dlsym(RTLD_NEXT, "rankfold_all_gather");
  const rankfold_status status = real(send, recv, count, type, comm, NULL);
  if (rankfold_comm_rank(comm) == 2) ((int*)recv)[300] ^= 1;
  return status;
}
