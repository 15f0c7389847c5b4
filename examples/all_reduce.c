/* Forks four ranks, which all-reduce a vector. No launcher is needed.
 *     cc all_reduce.c $(pkg-config --cflags --libs rankfold) */
#include <rankfold/rankfold.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { RANK_COUNT = 4, ELEMENT_COUNT = 1000000 };

static void check_status(rankfold_status status) {
  if (status == RANKFOLD_OK) return;
  fprintf(stderr, "%s\n", rankfold_last_error());
  exit(1);
}

int main(void) {
  rankfold_unique_id id;
  check_status(rankfold_unique_id_create(&id, NULL));
  int rank = RANK_COUNT - 1;
  /* The children inherit `id`. Any other way of sending it to the ranks works too. */
  while (rank > 0 && fork() > 0) --rank;

  rankfold_comm* comm = NULL;
  check_status(rankfold_comm_create(&comm, &id, rank, RANK_COUNT, NULL));

  float* data = NULL; /* Memory from malloc also works, but the shared heap saves a copy. */
  check_status(rankfold_malloc((void**)&data, ELEMENT_COUNT * sizeof(float)));
  for (int i = 0; i < ELEMENT_COUNT; ++i) data[i] = (float)(rank + i);

  check_status(rankfold_all_reduce(data, data, ELEMENT_COUNT, RANKFOLD_FP32, RANKFOLD_SUM, comm, NULL));
  printf("rank %d: %g %g %g ...\n", rank, data[0], data[1], data[2]);

  check_status(rankfold_free(data));
  check_status(rankfold_comm_destroy(comm));
  while (wait(NULL) > 0) continue;
  return 0;
}
