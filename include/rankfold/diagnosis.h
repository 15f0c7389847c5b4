/* The functions behind `rankfold trace`, `rankfold status` and `rankfold doctor`. docs/reference/formats.md
 * describes their JSON.
 *
 * A returned string is valid until this thread's next call of any function in this header. */
#ifndef RANKFOLD_DIAGNOSIS_H_
#define RANKFOLD_DIAGNOSIS_H_

/* NOLINTBEGIN(modernize-*): this header is C. */
#include "rankfold/rankfold.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Creates `directory`, and traces this process's current and future communicators into it. A communicator
 * that its settings already trace is not affected. */
RANKFOLD_API rankfold_status rankfold_trace_start(const char* directory);
/* A later rankfold_trace_start with the same directory appends to the trace. */
RANKFOLD_API rankfold_status rankfold_trace_stop(void);

/* Gets this process's rank and the job size from the launcher, without joining the job. Without a launcher,
 * `*rank` is 0 and `*size` is 1. */
RANKFOLD_API rankfold_status rankfold_launcher_place(int* rank, int* size);

/* Gets a snapshot of this user's communicators on this host, in the JSON format "rankfold-running". It only
 * reads their shared memory, so their ranks need not respond. */
RANKFOLD_API rankfold_status rankfold_running_communicators(const char** json);

/* Gets the addresses that a rank would advertise, its RDMA ports and cgroups, and any error that would
 * prevent it from starting or listening, in the JSON format "rankfold-host". */
RANKFOLD_API rankfold_status rankfold_host_facts(const char** json, const rankfold_config* config);

/* ---- Surveys ----
 * A survey is a diagnostic session. It connects the ranks of a job through the launcher only, so that they
 * can test a network on which they could not create a communicator. Invalid settings count as unset. A
 * process that has opened a survey cannot call rankfold_comm_create_from_environment. */

typedef struct rankfold_survey rankfold_survey;

/* `timeout_seconds` applies to the launcher and to the first gather. */
RANKFOLD_API rankfold_status rankfold_survey_open(rankfold_survey** survey, int* rank, int* size,
                                                  double timeout_seconds, const rankfold_config* config);
RANKFOLD_API rankfold_status rankfold_survey_close(rankfold_survey* survey);

/* Gather, broadcast, listen and unique_id are collective: all ranks call them in the same order. `text` may
 * have at most 16 MiB. */

/* Rank 0 receives a JSON array of every rank's `text`. The other ranks receive an empty array. */
RANKFOLD_API rankfold_status rankfold_survey_gather(rankfold_survey* survey, const char* text,
                                                    const char** json);
/* All ranks receive the `text` of rank 0. */
RANKFOLD_API rankfold_status rankfold_survey_broadcast(rankfold_survey* survey, const char* text,
                                                       const char** received);
/* Listens where a rank of a real job would. `*error_message` is the reason why this rank cannot, or "". */
RANKFOLD_API rankfold_status rankfold_survey_listen(rankfold_survey* survey, const char** error_message);
/* Stops listening, and gives all ranks the same unique id. */
RANKFOLD_API rankfold_status rankfold_survey_unique_id(rankfold_survey* survey, int is_single_host,
                                                       rankfold_unique_id* id);

typedef enum rankfold_probe RANKFOLD_ENUM_BASE {
  RANKFOLD_PROBE_PORT = 0,    /* whether the rank responds */
  RANKFOLD_PROBE_PACKETS = 1, /* whether packets of all sizes reach it */
  RANKFOLD_PROBE_SPEED = 2    /* latency, and bandwidth towards it */
} rankfold_probe;

/* Tests TCP to `rank`, which must be listening, and gets the result in the JSON format "rankfold-probe".
 * Several threads may probe concurrently. */
RANKFOLD_API rankfold_status rankfold_survey_probe(rankfold_survey* survey, int rank, rankfold_probe probe,
                                                   const char** json);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif /* RANKFOLD_DIAGNOSIS_H_ */
