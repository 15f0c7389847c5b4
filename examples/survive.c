/* Fault tolerance: one of four ranks is killed, the other three shrink their communicator, and a
 * replacement rank joins them.
 *     cc survive.c $(pkg-config --cflags --libs rankfold) */
#include <rankfold/rankfold.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { RANK_COUNT = 4, STEP_COUNT = 5 };

/* What a rank needs to join the job. A real job would send it through a scheduler or a key-value store. */
struct join_info {
  rankfold_unique_id id;
  int step;
};
static int join_pipe[2];

static void check_status(rankfold_status status) {
  if (status == RANKFOLD_OK) return;
  fprintf(stderr, "%s\n", rankfold_last_error());
  exit(1);
}

static rankfold_comm* add_replacement_rank(rankfold_comm* survivors, int next_step) {
  const int rank = rankfold_comm_rank(survivors);
  struct join_info join_info = {.step = next_step};
  if (rank == 0) {
    check_status(rankfold_unique_id_create(&join_info.id, NULL));
    if (write(join_pipe[1], &join_info, sizeof join_info) != sizeof join_info) exit(1);
  }
  check_status(
      rankfold_broadcast(&join_info, &join_info, sizeof join_info, RANKFOLD_OPAQUE8, 0, survivors, NULL));
  rankfold_comm* full_comm = NULL;
  check_status(rankfold_comm_create(&full_comm, &join_info.id, rank, RANK_COUNT, NULL));
  check_status(rankfold_comm_destroy(survivors));
  return full_comm;
}

/* Returns a communicator of the surviving ranks. Some of them may have completed the call that failed on
 * others, so they also agree on the `step` at which to resume. */
static rankfold_comm* shrink_after_failure(rankfold_comm* failed_comm, int* step) {
  rankfold_comm* survivors = NULL;
  check_status(rankfold_comm_shrink(&survivors, failed_comm, NULL, 0, NULL));
  check_status(rankfold_comm_destroy(failed_comm));
  check_status(rankfold_all_reduce(step, step, 1, RANKFOLD_INT32, RANKFOLD_MAX, survivors, NULL));
  return survivors;
}

static void run_rank(const struct join_info* join_info, int rank) {
  rankfold_comm* comm = NULL;
  check_status(rankfold_comm_create(&comm, &join_info->id, rank, RANK_COUNT, NULL));
  for (int step = join_info->step; step < STEP_COUNT;) {
    if (step == 2 && rank == 2) raise(SIGKILL);
    const int input = (rankfold_comm_rank(comm) + 1) * (step + 1);
    int sum = 0;
    const rankfold_status status =
        rankfold_all_reduce(&input, &sum, 1, RANKFOLD_INT32, RANKFOLD_SUM, comm, NULL);
    if (status == RANKFOLD_PEER_LOST) {
      comm = shrink_after_failure(comm, &step);
      continue;
    }
    check_status(status);
    if (rankfold_comm_rank(comm) == 0)
      printf("step %d: %d ranks sum to %d\n", step, rankfold_comm_size(comm), sum);
    ++step;
    if (rankfold_comm_size(comm) < RANK_COUNT) comm = add_replacement_rank(comm, step);
  }
  check_status(rankfold_comm_destroy(comm));
  exit(0);
}

int main(void) {
  struct join_info join_info = {.step = 0};
  if (pipe(join_pipe) != 0) return 1;
  check_status(rankfold_unique_id_create(&join_info.id, NULL));
  for (int rank = 0; rank < RANK_COUNT; ++rank) {
    if (fork() == 0) run_rank(&join_info, rank);
  }
  close(join_pipe[1]);
  if (read(join_pipe[0], &join_info, sizeof join_info) != sizeof join_info) return 1;
  if (fork() == 0) run_rank(&join_info, RANK_COUNT - 1);

  int has_failed = 0;
  for (int status = 0; wait(&status) > 0;)
    has_failed |= WIFEXITED(status) ? WEXITSTATUS(status) != 0 : WTERMSIG(status) != SIGKILL;
  return has_failed;
}
