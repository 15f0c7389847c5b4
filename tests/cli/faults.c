/* LD_PRELOAD library that injects faults into rank 1. Only fp32 all-reduces are affected and counted,
 * which excludes the benchmark's internal reductions.
 *
 *   FAULT_WRONG=N    corrupts three elements of call N, or of every call if N is 0
 *   FAULT_STALL=N    sleeps 1.5 s before call N
 *   FAULT_EXIT=N     exits the process at call N
 *   FAULT_LATE=US    sleeps US microseconds before every call
 *   FAULT_LEAK=BYTES leaks BYTES in every call
 *   FAULT_STARVE=1   limits the rank to about 1% of a CPU
 *   FAULT_SLOW=NAME  sleeps 200 ms before each call that selects algorithm NAME */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier) */
#include <dlfcn.h>
#include <rankfold/rankfold.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static long get_variable(const char* name) {
  const char* text = getenv(name);
  return text != NULL ? strtol(text, NULL, 10) : -1;
}

static void sleep_us(long microseconds) {
  const struct timespec time = {microseconds / 1000000, microseconds % 1000000 * 1000};
  nanosleep(&time, NULL);
}

static void starve_handler(int signal_number) {
  (void)signal_number;
  sleep_us(20000);
  ualarm(200, 0);
}

rankfold_status rankfold_barrier(rankfold_comm* comm, rankfold_stream* stream) {
  static int is_starving;
  if (!is_starving && rankfold_comm_rank(comm) == 1 && get_variable("FAULT_STARVE") == 1) {
    is_starving = 1;
    const struct sigaction action = {.sa_handler = starve_handler, .sa_flags = SA_RESTART};
    sigaction(SIGALRM, &action, NULL);
    ualarm(200, 0);
  }
  __typeof__(&rankfold_barrier) real = dlsym(RTLD_NEXT, "rankfold_barrier");
  return real(comm, stream);
}

static int selects_algorithm(const char* algorithm, size_t count, rankfold_comm* comm) {
  const rankfold_question question = {"all_reduce", count, RANKFOLD_FP32, RANKFOLD_SUM, 0, 0};
  rankfold_choice choice;
  return algorithm != NULL && rankfold_comm_choice(comm, &question, &choice) == RANKFOLD_OK &&
         strcmp(choice.algorithm, algorithm) == 0;
}

rankfold_status rankfold_all_reduce(const void* send, void* recv, size_t count, rankfold_type type,
                                    rankfold_op op, rankfold_comm* comm, rankfold_stream* stream) {
  static long calls;
  static void* volatile leaked;
  __typeof__(&rankfold_all_reduce) real = dlsym(RTLD_NEXT, "rankfold_all_reduce");
  if (rankfold_comm_rank(comm) != 1 || type != RANKFOLD_FP32)
    return real(send, recv, count, type, op, comm, stream);

  ++calls;
  const long leak = get_variable("FAULT_LEAK");
  if (leak > 0) leaked = malloc(leak);
  for (long offset = 0; offset < leak; offset += 1024) ((char*)leaked)[offset] = 1;
  if (calls == get_variable("FAULT_EXIT")) _exit(86);
  if (calls == get_variable("FAULT_STALL")) sleep_us(1500000);
  if (get_variable("FAULT_LATE") > 0) sleep_us(get_variable("FAULT_LATE"));
  if (selects_algorithm(getenv("FAULT_SLOW"), count, comm)) sleep_us(200000);
  if (get_variable("FAULT_WRONG") != 0 && get_variable("FAULT_WRONG") != calls)
    return real(send, recv, count, type, op, comm, stream);
  const rankfold_status status = real(send, recv, count, type, op, comm, NULL);
  for (size_t element = 1; element < 4; ++element) ((int*)recv)[count - element] ^= 1;
  return status;
}
