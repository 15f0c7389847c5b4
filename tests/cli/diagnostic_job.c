/* A job for the tests of `rankfold trace` and `rankfold status`. argv[1] selects the scenario. */
#include <rankfold/rankfold.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { kLateRank = 2, kCount = 1024 };

static float data[kCount];

static void check(rankfold_status status) {
  if (status == RANKFOLD_OK) return;
  fprintf(stderr, "%s\n", rankfold_last_error());
  exit(1);
}

static void all_reduce(rankfold_comm* comm) {
  check(rankfold_all_reduce(data, data, kCount, RANKFOLD_FP32, RANKFOLD_MAX, comm, NULL));
}

/* kLateRank delays the last three all-reduces. A send/recv pair and a call on a split communicator follow. */
static void run_with_straggler(rankfold_comm* comm, int rank) {
  rankfold_comm* half = NULL;
  rankfold_config config = RANKFOLD_CONFIG_INIT;
  config.name = "half \"</script>\033";
  check(rankfold_comm_split(&half, comm, rank % 2, 0, &config));
  for (int call = 0; call < 20; ++call) {
    if (rank == kLateRank && call >= 17) usleep(500000);
    all_reduce(comm);
  }
  if (rank == kLateRank) check(rankfold_send(data, 8, RANKFOLD_FP32, 0, comm, NULL));
  if (rank == 0) check(rankfold_recv(data, 8, RANKFOLD_FP32, kLateRank, comm, NULL));
  all_reduce(half);
}

/* Splits `comm` twice, destroys `comm` and the first child, and returns the second. */
static rankfold_comm* replace_with_child(rankfold_comm* comm) {
  rankfold_comm* children[2] = {NULL, NULL};
  rankfold_config config = RANKFOLD_CONFIG_INIT;
  config.name = "child";
  for (int child = 0; child < 2; ++child) check(rankfold_comm_split(&children[child], comm, 0, 0, &config));
  check(rankfold_comm_destroy(comm));
  check(rankfold_comm_destroy(children[0]));
  check(rankfold_barrier(children[1], NULL));
  return children[1];
}

/* kLateRank makes call 7 only after reading a line from stdin. All ranks then wait for EOF. */
static void run_until_blocked(rankfold_comm* comm, int rank) {
  for (int call = 1; call <= 7; ++call) {
    if (rank == kLateRank && call == 7) getchar();
    all_reduce(comm);
  }
  puts("finished");
  fflush(stdout);
  while (getchar() != EOF) continue;
}

int main(int argc, char** argv) {
  const char* mode = argc > 1 ? argv[1] : "";
  rankfold_comm* comm = NULL;
  rankfold_config config = RANKFOLD_CONFIG_INIT;
  config.name = "world";
  check(rankfold_comm_create_from_environment(&comm, &config));
  const int rank = rankfold_comm_rank(comm);
  const int in_child = strcmp(mode, "steady child") == 0;
  if (in_child) comm = replace_with_child(comm);
  puts("joined");
  fflush(stdout);
  if (strcmp(mode, "late") == 0) run_with_straggler(comm, rank);
  if (strcmp(mode, "hang") == 0) run_until_blocked(comm, rank);
  if (strcmp(mode, "deadlock") == 0) check(rankfold_recv(data, 8, RANKFOLD_FP32, 1 - rank, comm, NULL));
  while (in_child || strcmp(mode, "steady") == 0) {
    all_reduce(comm);
    usleep(1000);
  }
  check(rankfold_barrier(comm, NULL));
  return 0;
}
