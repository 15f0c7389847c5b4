// Starts the ranks with fork(), for comparisons that need no MPI.
#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>

#include "library.h"

namespace comparison {
namespace {

struct BroadcastBuffer {
  pthread_barrier_t barrier;
  std::array<std::byte, 8192> data;
};

BroadcastBuffer* shared_buffer = nullptr;
bool is_root = false;

}  // namespace

RankInfo start_ranks(int rank_count) {
  shared_buffer = static_cast<BroadcastBuffer*>(
      mmap(nullptr, sizeof(BroadcastBuffer), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  require(shared_buffer != MAP_FAILED, "cannot map the broadcast buffer");
  pthread_barrierattr_t attributes;
  pthread_barrierattr_init(&attributes);
  pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  pthread_barrier_init(&shared_buffer->barrier, &attributes, rank_count);
  const pid_t parent = getpid();
  for (int rank = 0; rank < rank_count; ++rank) {
    const pid_t pid = fork();
    require(pid >= 0, "cannot fork a rank");
    if (pid > 0) continue;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    require(getppid() == parent, "the parent process has exited");
    is_root = rank == 0;
    return {rank, rank_count};
  }
  for (int status = 0; wait(&status) > 0;) require(status == 0, "a rank failed");
  _exit(0);
}

void finish_rank() { pthread_barrier_wait(&shared_buffer->barrier); }

void broadcast_bytes(void* data, size_t bytes) {
  require(bytes <= shared_buffer->data.size(), "the broadcast does not fit into BroadcastBuffer");
  if (is_root) std::memcpy(shared_buffer->data.data(), data, bytes);
  pthread_barrier_wait(&shared_buffer->barrier);
  std::memcpy(data, shared_buffer->data.data(), bytes);
  pthread_barrier_wait(&shared_buffer->barrier);
}

std::unique_ptr<Library> make_mpi_library() { return nullptr; }

}  // namespace comparison
