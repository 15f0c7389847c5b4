/* Rankfold's C API. docs/reference/c-api.md is the full reference.
 *
 * Counts and displacements are in elements. Every function that can fail returns a rankfold_status, and
 * rankfold_last_error() then returns the message. All ranks of a communicator must call its collectives in
 * the same order. */
#ifndef RANKFOLD_RANKFOLD_H_
#define RANKFOLD_RANKFOLD_H_

/* NOLINTBEGIN(modernize-*): this header is C. */
#include <stddef.h>
#include <stdint.h>

#define RANKFOLD_API __attribute__((visibility("default")))

#ifdef __cplusplus
/* With a fixed underlying type, an out-of-range value from a C caller is well defined and can be rejected. */
#define RANKFOLD_ENUM_BASE : int
extern "C" {
#else
#define RANKFOLD_ENUM_BASE
#endif

typedef enum rankfold_status RANKFOLD_ENUM_BASE {
  RANKFOLD_OK = 0,
  RANKFOLD_INVALID_ARGUMENT = 1, /* an argument or a setting is invalid; nothing was started */
  RANKFOLD_UNSUPPORTED = 2,
  RANKFOLD_OUT_OF_MEMORY = 3,
  RANKFOLD_SYSTEM_ERROR = 4,
  RANKFOLD_TIMEOUT = 5,   /* a rank did not join, or did not make the call, within the timeout */
  RANKFOLD_PEER_LOST = 6, /* a peer died or destroyed the communicator, or its link is down */
  RANKFOLD_MISMATCH = 7,  /* ranks made different calls, or have different versions or settings */
  RANKFOLD_ABORTED = 8,
  RANKFOLD_BUSY = 9, /* the operation is not complete yet; try again */
  RANKFOLD_INTERNAL_ERROR = 10
} rankfold_status;

typedef enum rankfold_type RANKFOLD_ENUM_BASE {
  RANKFOLD_INT8 = 0,
  RANKFOLD_UINT8 = 1,
  RANKFOLD_INT16 = 2,
  RANKFOLD_UINT16 = 3,
  RANKFOLD_INT32 = 4,
  RANKFOLD_UINT32 = 5,
  RANKFOLD_INT64 = 6,
  RANKFOLD_UINT64 = 7,
  RANKFOLD_FP8_E4M3 = 8,
  RANKFOLD_FP8_E5M2 = 9,
  RANKFOLD_FP16 = 10,
  RANKFOLD_BF16 = 11,
  RANKFOLD_FP32 = 12,
  RANKFOLD_FP64 = 13,
  RANKFOLD_OPAQUE8 = 14,  /* 1-byte elements that can be transferred but not reduced */
  RANKFOLD_OPAQUE128 = 15 /* 16-byte elements that can be transferred but not reduced */
} rankfold_type;

/* One of the constants below, or a pre-multiplied sum from rankfold_op_create_premul_sum(). */
typedef int rankfold_op;
enum {
  RANKFOLD_SUM = 0,
  RANKFOLD_PROD = 1,
  RANKFOLD_MIN = 2,
  RANKFOLD_MAX = 3,
  RANKFOLD_AVG = 4,
  RANKFOLD_BIT_AND = 5,
  RANKFOLD_BIT_OR = 6,
  RANKFOLD_BIT_XOR = 7
};

typedef struct rankfold_comm rankfold_comm;
typedef struct rankfold_stream rankfold_stream;
typedef struct rankfold_event rankfold_event;
typedef struct rankfold_transfer rankfold_transfer;

RANKFOLD_API const char* rankfold_version(void);
RANKFOLD_API const char* rankfold_status_name(rankfold_status status);
/* Returns the message of this thread's last failed call. It is valid until this thread's next failure. */
RANKFOLD_API const char* rankfold_last_error(void);
/* Returns the bytes per element, or 0 if `type` is invalid. */
RANKFOLD_API size_t rankfold_type_size(rankfold_type type);
/* Returns a name such as "fp32", or "" if `type` is invalid. */
RANKFOLD_API const char* rankfold_type_name(rankfold_type type);

/* For interpreters that defer signal handling. A thread in a long wait for other ranks calls `check` ten
 * times per second. A non-zero result ends the wait with RANKFOLD_ABORTED and fails the communicator. */
RANKFOLD_API void rankfold_set_interrupt_check(int (*check)(void));

/* ---- Settings ---- */

/* Selects the vendor's environment variables that are read as aliases of RANKFOLD_*. */
typedef enum rankfold_dialect RANKFOLD_ENUM_BASE {
  RANKFOLD_DIALECT_NATIVE = 0,
  RANKFOLD_DIALECT_HCCL = 1,
  RANKFOLD_DIALECT_NCCL = 2
} rankfold_dialect;

/* Initialize it with RANKFOLD_CONFIG_INIT. A NULL `config` argument selects the defaults. */
typedef struct rankfold_config {
  size_t size;
  rankfold_dialect dialect;
  const char* name;            /* the communicator's name in messages; NULL generates one */
  const char* const* settings; /* NULL-terminated "RANKFOLD_NAME=value" items; override the environment */
} rankfold_config;
#define RANKFOLD_CONFIG_INIT {sizeof(rankfold_config), RANKFOLD_DIALECT_NATIVE, NULL, NULL}

typedef struct rankfold_setting {
  const char* name;
  const char* aliases; /* separated by spaces */
  const char* allowed;
  const char* default_value;
  const char* help;
  const char* value;
  const char* source;  /* the variable that supplied the value, "config" or "default" */
  const char* problem; /* why the value is invalid, or "" */
} rankfold_setting;

RANKFOLD_API size_t rankfold_setting_count(void);
/* Describes setting number `index`. The strings are valid until this thread's next call of this function. */
RANKFOLD_API rankfold_status rankfold_setting_get(size_t index, const rankfold_config* config,
                                                  rankfold_setting* setting);

/* ---- The shared heap ----
 * Any memory works as a buffer, but the other ranks of the host access heap memory directly (zero-copy). */

/* The memory is aligned to 64 bytes and is not zeroed. */
RANKFOLD_API rankfold_status rankfold_malloc(void** memory, size_t bytes);
RANKFOLD_API rankfold_status rankfold_malloc_configured(void** memory, size_t bytes,
                                                        const rankfold_config* config);
RANKFOLD_API rankfold_status rankfold_free(void* memory);
/* Maps `bytes` of the heap at `memory` to `address` too, over pages that the caller has reserved with mmap.
 * All three arguments must be multiples of the page size. */
RANKFOLD_API rankfold_status rankfold_map(void* address, void* memory, size_t bytes);
/* Removes the mapping that rankfold_map created at `address`. The pages stay reserved. */
RANKFOLD_API rankfold_status rankfold_unmap(void* address);

/* ---- Communicators ---- */

/* One rank creates the id and sends it to the others. It contains the job's secret, so anyone who has it can
 * join. The creating process listens for the ranks, so it must stay alive until they have joined. An id
 * cannot be reused. */
typedef struct rankfold_unique_id {
  unsigned char bytes[128];
} rankfold_unique_id;

RANKFOLD_API rankfold_status rankfold_unique_id_create(rankfold_unique_id* id, const rankfold_config* config);
/* Blocks until all `size` ranks, which are processes or threads, have called it with the same `id`. */
RANKFOLD_API rankfold_status rankfold_comm_create(rankfold_comm** comm, const rankfold_unique_id* id,
                                                  int rank, int size, const rankfold_config* config);
/* Joins the job that mpirun, srun or torchrun started; see docs/guides/launching.md. A process can call it
 * only once. Without a launcher the communicator has one rank. */
RANKFOLD_API rankfold_status rankfold_comm_create_from_environment(rankfold_comm** comm,
                                                                   const rankfold_config* config);
/* Returns the name of the launcher that this process's environment indicates, or NULL. */
RANKFOLD_API const char* rankfold_launcher(void);
/* Joins the ranks listed in the HCCL rank table at `path`. */
RANKFOLD_API rankfold_status rankfold_comm_create_from_rank_table(rankfold_comm** comm, const char* path,
                                                                  int rank, const rankfold_config* config);
/* All ranks of `parent` call it. Ranks with the same `color` form a communicator, ordered by `key` and then
 * by rank. A negative `color` sets `*comm` to NULL. A NULL `config` inherits the settings of `parent`. */
RANKFOLD_API rankfold_status rankfold_comm_split(rankfold_comm** comm, rankfold_comm* parent, int color,
                                                 int key, const rankfold_config* config);
/* Only the `size` ranks in `ranks` call it, with the same list and `tag`. A rank's index in `ranks` is its
 * new rank. `parent` may have failed. */
RANKFOLD_API rankfold_status rankfold_comm_subset(rankfold_comm** comm, rankfold_comm* parent,
                                                  const int* ranks, int size, uint64_t tag,
                                                  const rankfold_config* config);
/* Creates a communicator of the surviving ranks of `parent`, in order, without `excluded_ranks`. All of them
 * call it with the same list, which is usually empty, and destroy `parent` only afterwards. `parent` may have
 * failed; see docs/guides/failures.md. */
RANKFOLD_API rankfold_status rankfold_comm_shrink(rankfold_comm** comm, rankfold_comm* parent,
                                                  const int* excluded_ranks, int excluded_count,
                                                  const rankfold_config* config);
/* Translates `rank` to the original communicator, from which `comm` was derived by splits, subsets and
 * shrinks. Returns -1 if `rank` is invalid. */
RANKFOLD_API int rankfold_comm_global_rank(const rankfold_comm* comm, int rank);
/* Waits only for data that is still being sent to other hosts, and for at most 3 s. Returns RANKFOLD_BUSY,
 * and leaves `comm` valid, if it is healthy and has pending calls. */
RANKFOLD_API rankfold_status rankfold_comm_destroy(rankfold_comm* comm);
/* Fails all pending and later calls, on all ranks. Any thread may call it. `comm` must still be destroyed. */
RANKFOLD_API rankfold_status rankfold_comm_abort(rankfold_comm* comm);
/* Returns the status with which `comm` failed, or RANKFOLD_OK. */
RANKFOLD_API rankfold_status rankfold_comm_status(rankfold_comm* comm);
/* Overrides RANKFOLD_EXEC_TIMEOUT for this rank, including for calls in progress. 0 means no timeout. */
RANKFOLD_API rankfold_status rankfold_comm_set_timeout(rankfold_comm* comm, double timeout_seconds);
RANKFOLD_API double rankfold_comm_timeout(const rankfold_comm* comm);
/* Describes the ranks that have not made this rank's latest collective call. `*message` is valid until this
 * thread's next call of this function. `is_absent`, unless NULL, receives one flag per rank. */
RANKFOLD_API rankfold_status rankfold_comm_explain_wait(rankfold_comm* comm, const char** message,
                                                        int* is_absent);
/* If `comm` is NULL, these return -1, -1 and "". */
RANKFOLD_API int rankfold_comm_rank(const rankfold_comm* comm);
RANKFOLD_API int rankfold_comm_size(const rankfold_comm* comm);
RANKFOLD_API const char* rankfold_comm_name(const rankfold_comm* comm);

/* Returns the transport to `peer`: "shm", "tcp" or "rdma". Returns "" if `peer` is invalid. */
RANKFOLD_API const char* rankfold_comm_transport(const rankfold_comm* comm, int peer);

/* The bytes that this rank has sent, by data path. The first three fields count shared memory and RDMA:
 * staged bytes were copied through a staging buffer, and direct bytes were zero-copy. Query them while the
 * communicator is idle. */
typedef struct rankfold_traffic {
  uint64_t inline_bytes;
  uint64_t staged_bytes;
  uint64_t direct_bytes;
  uint64_t tcp_bytes;
} rankfold_traffic;
RANKFOLD_API rankfold_status rankfold_comm_traffic(const rankfold_comm* comm, rankfold_traffic* traffic);

typedef struct rankfold_cluster {
  int hosts;
  int ranks_per_host;      /* the maximum over the hosts */
  double latency;          /* seconds, one way */
  double bytes_per_second; /* per host and direction */
} rankfold_cluster;
/* The latency and bandwidth were measured when `comm` was created. On one host they are nominal values. */
RANKFOLD_API rankfold_status rankfold_comm_cluster(const rankfold_comm* comm, rankfold_cluster* cluster);

/* Describes a call, for rankfold_explain and rankfold_comm_choice. */
typedef struct rankfold_question {
  const char* collective; /* such as "all_reduce" */
  size_t count;
  rankfold_type type;
  rankfold_op op;
  int root;
  int rank; /* the rank whose steps are listed */
} rankfold_question;
/* Gets the algorithm that `query` would use on `cluster`, with the reason and simulated times, as JSON; see
 * docs/reference/formats.md. `*json` is valid until this thread's next call of this function. */
RANKFOLD_API rankfold_status rankfold_explain(const char** json, const rankfold_question* query,
                                              const rankfold_cluster* cluster, const rankfold_config* config);

typedef struct rankfold_choice {
  const char* algorithm;
  const char* reason;
  const char* candidates; /* space-separated algorithms that a setting or a tuning file can select */
} rankfold_choice;
/* Gets the algorithm that `comm` uses for `query`. Call it while `comm` is idle. The strings are valid until
 * this thread's next call of this function. */
RANKFOLD_API rankfold_status rankfold_comm_choice(const rankfold_comm* comm, const rankfold_question* query,
                                                  rankfold_choice* choice);
/* Returns the host index of `rank`, or -1 if `rank` is invalid. Hosts are ordered by their lowest rank. */
RANKFOLD_API int rankfold_comm_host_of(const rankfold_comm* comm, int rank);

/* Creates an operator for `comm` that sums factor * input over the ranks. Each rank has its own `factor`.
 * Integer types need an integral factor. The int64 form accepts factors that a double would round. */
RANKFOLD_API rankfold_status rankfold_op_create_premul_sum(rankfold_op* op, double factor,
                                                           rankfold_comm* comm);
RANKFOLD_API rankfold_status rankfold_op_create_premul_sum_int64(rankfold_op* op, int64_t factor,
                                                                 rankfold_comm* comm);
/* Calls that have already been made with `op` need not be complete. */
RANKFOLD_API rankfold_status rankfold_op_destroy(rankfold_op op, rankfold_comm* comm);

/* ---- Collectives ----
 * With a NULL `stream` a call blocks. With a stream it is asynchronous, and the caller must not touch the
 * buffers until the stream has completed it. Count arrays are copied during the call.
 *
 * A call is in place when send == recv or, where one buffer holds a block per rank, when the other buffer
 * is this rank's block of it. Any other overlap works too, but costs a copy of the input. */

RANKFOLD_API rankfold_status rankfold_all_reduce(const void* send, void* recv, size_t count,
                                                 rankfold_type type, rankfold_op op, rankfold_comm* comm,
                                                 rankfold_stream* stream);
/* `recv` is used only on `root`. */
RANKFOLD_API rankfold_status rankfold_reduce(const void* send, void* recv, size_t count, rankfold_type type,
                                             rankfold_op op, int root, rankfold_comm* comm,
                                             rankfold_stream* stream);
/* `send` is used only on `root`. */
RANKFOLD_API rankfold_status rankfold_broadcast(const void* send, void* recv, size_t count,
                                                rankfold_type type, int root, rankfold_comm* comm,
                                                rankfold_stream* stream);
/* From rankfold_all_gather to rankfold_scatter, `count` is the length of one rank's block. */
RANKFOLD_API rankfold_status rankfold_all_gather(const void* send, void* recv, size_t count,
                                                 rankfold_type type, rankfold_comm* comm,
                                                 rankfold_stream* stream);
RANKFOLD_API rankfold_status rankfold_reduce_scatter(const void* send, void* recv, size_t count,
                                                     rankfold_type type, rankfold_op op, rankfold_comm* comm,
                                                     rankfold_stream* stream);
RANKFOLD_API rankfold_status rankfold_all_to_all(const void* send, void* recv, size_t count,
                                                 rankfold_type type, rankfold_comm* comm,
                                                 rankfold_stream* stream);
RANKFOLD_API rankfold_status rankfold_gather(const void* send, void* recv, size_t count, rankfold_type type,
                                             int root, rankfold_comm* comm, rankfold_stream* stream);
RANKFOLD_API rankfold_status rankfold_scatter(const void* send, void* recv, size_t count, rankfold_type type,
                                              int root, rankfold_comm* comm, rankfold_stream* stream);
/* Variable counts: each array has one entry per rank. NULL displacements mean contiguous blocks. */
RANKFOLD_API rankfold_status rankfold_all_gather_v(const void* send, void* recv, const size_t* counts,
                                                   const size_t* displacements, rankfold_type type,
                                                   rankfold_comm* comm, rankfold_stream* stream);
RANKFOLD_API rankfold_status rankfold_reduce_scatter_v(const void* send, void* recv, const size_t* counts,
                                                       const size_t* displacements, rankfold_type type,
                                                       rankfold_op op, rankfold_comm* comm,
                                                       rankfold_stream* stream);
/* In gather_v and scatter_v, a non-root rank needs only counts[rank] to be correct. */
RANKFOLD_API rankfold_status rankfold_gather_v(const void* send, void* recv, const size_t* counts,
                                               const size_t* displacements, rankfold_type type, int root,
                                               rankfold_comm* comm, rankfold_stream* stream);
RANKFOLD_API rankfold_status rankfold_scatter_v(const void* send, void* recv, const size_t* counts,
                                                const size_t* displacements, rankfold_type type, int root,
                                                rankfold_comm* comm, rankfold_stream* stream);
RANKFOLD_API rankfold_status rankfold_all_to_all_v(const void* send, const size_t* send_counts,
                                                   const size_t* send_displacements, void* recv,
                                                   const size_t* recv_counts,
                                                   const size_t* recv_displacements, rankfold_type type,
                                                   rankfold_comm* comm, rankfold_stream* stream);
RANKFOLD_API rankfold_status rankfold_barrier(rankfold_comm* comm, rankfold_stream* stream);

/* Sends and receives match in order for each pair of ranks. A send may block until its receive is posted. */
RANKFOLD_API rankfold_status rankfold_send(const void* send, size_t count, rankfold_type type, int peer,
                                           rankfold_comm* comm, rankfold_stream* stream);
RANKFOLD_API rankfold_status rankfold_recv(void* recv, size_t count, rankfold_type type, int peer,
                                           rankfold_comm* comm, rankfold_stream* stream);

/* This thread's calls inside a group start together at the outermost rankfold_group_end, and cannot block
 * each other. If one had an invalid argument, rankfold_group_end starts none and returns that error. */
RANKFOLD_API rankfold_status rankfold_group_start(void);
RANKFOLD_API rankfold_status rankfold_group_end(void);
/* Discards the calls of this thread's open group, including those made after the abort. Its outermost
 * rankfold_group_end starts nothing and returns RANKFOLD_ABORTED. */
RANKFOLD_API rankfold_status rankfold_group_abort(void);

/* ---- Tagged transfers ----
 * Non-blocking sends and receives. They start immediately and make progress together, in the background if no
 * thread waits. A receive matches the earliest message with `tag` from `peer`, and `count` and `type` must be
 * equal on both sides. Earlier unexpected messages are buffered in memory. Do not mix tagged and untagged
 * transfers on one communicator. */

#define RANKFOLD_ANY_RANK (-1)
RANKFOLD_API rankfold_status rankfold_send_tagged(const void* send, size_t count, rankfold_type type,
                                                  int peer, int64_t tag, rankfold_comm* comm,
                                                  rankfold_transfer** transfer);
RANKFOLD_API rankfold_status rankfold_recv_tagged(void* recv, size_t count, rankfold_type type, int peer,
                                                  int64_t tag, rankfold_comm* comm,
                                                  rankfold_transfer** transfer);
/* Returns the transfer's status, or RANKFOLD_BUSY after `timeout_seconds`, which may be INFINITY. `peer`,
 * unless NULL, receives the other rank. The communicator's timeout applies to a receive only while a thread
 * waits for it. Destroying the communicator ends the transfer. */
RANKFOLD_API rankfold_status rankfold_transfer_wait(rankfold_transfer* transfer, double timeout_seconds,
                                                    int* peer);
/* Returns whether rankfold_transfer_wait would return immediately. */
RANKFOLD_API int rankfold_transfer_is_done(const rankfold_transfer* transfer);
/* Frees the handle. A pending transfer continues, and still needs its buffer. */
RANKFOLD_API rankfold_status rankfold_transfer_destroy(rankfold_transfer* transfer);

/* ---- Streams and events ---- */

RANKFOLD_API rankfold_status rankfold_stream_create(rankfold_stream** stream);
/* Synchronizes `stream` and returns that status. The stream is destroyed even if the status is an error. */
RANKFOLD_API rankfold_status rankfold_stream_destroy(rankfold_stream* stream);
/* Waits for the work queued so far, and returns the first failure that has not been reported yet. */
RANKFOLD_API rankfold_status rankfold_stream_synchronize(rankfold_stream* stream);
/* Like rankfold_stream_synchronize, but returns RANKFOLD_BUSY after `timeout_seconds`. 0 only polls. */
RANKFOLD_API rankfold_status rankfold_stream_synchronize_for(rankfold_stream* stream, double timeout_seconds);
/* Runs the stream's work until is_done(argument) returns non-zero, which one of the stream's callbacks must
 * cause. Returns RANKFOLD_BUSY after `timeout_seconds`. It does not report the stream's failures. */
RANKFOLD_API rankfold_status rankfold_stream_work_until(rankfold_stream* stream, int (*is_done)(void*),
                                                        void* argument, double timeout_seconds);
/* Declares that no thread will wait for the work queued so far. The progress thread then starts it
 * immediately, instead of within 4 ms. */
RANKFOLD_API rankfold_status rankfold_stream_hand_over(rankfold_stream* stream);
/* Runs `callback` in stream order, on any thread. `status` is the stream's unreported failure, if any.
 * The callback must not wait for this stream. */
typedef void (*rankfold_callback)(rankfold_status status, void* argument);
RANKFOLD_API rankfold_status rankfold_stream_call(rankfold_stream* stream, rankfold_callback callback,
                                                  void* argument);
/* Makes later work on `stream` wait for the latest record of `event`. For a new or reset event, it waits for
 * the next record. */
RANKFOLD_API rankfold_status rankfold_stream_wait(rankfold_stream* stream, rankfold_event* event);

RANKFOLD_API rankfold_status rankfold_event_create(rankfold_event** event);
RANKFOLD_API rankfold_status rankfold_event_destroy(rankfold_event* event);
RANKFOLD_API rankfold_status rankfold_event_record(rankfold_event* event, rankfold_stream* stream);
/* Returns `event` to its initial state, for the waits that are queued afterwards. */
RANKFOLD_API rankfold_status rankfold_event_reset(rankfold_event* event);
/* Returns RANKFOLD_BUSY until the latest record completes, and then the stream's status at that point. */
RANKFOLD_API rankfold_status rankfold_event_query(rankfold_event* event);
RANKFOLD_API rankfold_status rankfold_event_synchronize(rankfold_event* event);
RANKFOLD_API rankfold_status rankfold_event_elapsed(double* seconds, rankfold_event* start,
                                                    rankfold_event* end);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif /* RANKFOLD_RANKFOLD_H_ */
