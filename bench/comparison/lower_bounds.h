// Lower bounds on the time of a call: what the hardware needs with no library involved.
#pragma once

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <format>
#include <utility>
#include <vector>

#include "launcher.h"

namespace comparison {

using Clock = std::chrono::steady_clock;

// A barrier on flags in shared memory. It is independent of the libraries under test, and is also the lower
// bound for the smallest call.
class FlagBarrier {
 public:
  FlagBarrier(RankInfo rank_info, bool is_oversubscribed)
      : rank_(rank_info.rank), rank_count_(rank_info.rank_count), is_oversubscribed_(is_oversubscribed) {
    const size_t bytes = rank_count_ * kFlagsPerRank * sizeof(Flag);
    std::array pid_and_fd{getpid(), memfd_create("flags", 0)};
    require(ftruncate(pid_and_fd[1], static_cast<off_t>(bytes)) == 0, "cannot allocate the shared flags");
    broadcast_bytes(&pid_and_fd, sizeof pid_and_fd);
    const int fd = open(std::format("/proc/{}/fd/{}", pid_and_fd[0], pid_and_fd[1]).c_str(), O_RDWR);
    flags_ = static_cast<Flag*>(mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0));
    require(flags_ != MAP_FAILED, "cannot map rank 0's shared flags");
  }

  // Waits for all ranks, and returns the maximum of their `value`s.
  Clock::duration exchange_max(Clock::duration value = {}) {
    const uint64_t slot = kSlotOrder[++sequence_number_ % kSlotOrder.size()];
    Flag* const local_flags = flags_ + rank_ * kFlagsPerRank;
    local_flags[slot].value = value;
    local_flags[slot].sequence_number.store(sequence_number_, std::memory_order_release);
    __builtin_prefetch(&local_flags[kSlotOrder[(sequence_number_ + 1) % kSlotOrder.size()]], 1);
    for (int rank = 0; rank < rank_count_; ++rank) {
      const Flag& flag = flags_[rank * kFlagsPerRank + slot];
      while (flag.sequence_number.load(std::memory_order_acquire) < sequence_number_) {
        if (is_oversubscribed_) sched_yield();
      }
      value = std::max(value, flag.value);
    }
    return value;
  }

  // Returns this rank's start time. Ranks leave a barrier at different times, and the earliest would count
  // that skew as part of its call, so ranks that have a CPU each spin until an agreed time.
  Clock::time_point synchronize_start() {
    const Clock::time_point start(exchange_max(Clock::now().time_since_epoch()) +
                                  std::chrono::microseconds(1));
    Clock::time_point now = Clock::now();
    while (!is_oversubscribed_ && now < start) now = Clock::now();
    return now;
  }

 private:
  static constexpr uint64_t kFlagsPerRank = 64;  // No two ranks write to the same page.
  // The fastest exchange known to us: slots are used in an order with no constant stride, which defeats the
  // hardware prefetcher, and each is prefetched for writing one exchange ahead.
  static constexpr std::array<uint64_t, 8> kSlotOrder{0, 5, 2, 3, 7, 1, 6, 4};
  struct alignas(128) Flag {
    std::atomic<uint64_t> sequence_number;
    Clock::duration value;
  };

  int rank_;
  int rank_count_;
  bool is_oversubscribed_;
  uint64_t sequence_number_ = 0;
  Flag* flags_;
};

// The lower bound over TCP: an fp32 sum between two ranks on one busy-polled loopback socket.
class SocketLoop {
 public:
  explicit SocketLoop(int rank) : socket_(socket(AF_INET, SOCK_STREAM, 0)) {
    sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
    auto* const generic_address = reinterpret_cast<sockaddr*>(&address);
    socklen_t length = sizeof address;
    require(rank != 0 || (bind(socket_, generic_address, length) == 0 && listen(socket_, 1) == 0 &&
                          getsockname(socket_, generic_address, &length) == 0),
            "cannot listen on the loopback interface");
    broadcast_bytes(&address, sizeof address);
    require((rank == 0 ? socket_ = accept(socket_, nullptr, nullptr)
                       : connect(socket_, generic_address, length)) >= 0,
            "cannot connect to rank 0 over the loopback interface");
    const int enable = 1;
    setsockopt(socket_, IPPROTO_TCP, TCP_NODELAY, &enable, sizeof enable);
  }

  void all_reduce(const float* input, float* output, size_t count) {
    const size_t bytes = count * sizeof(float);
    for (size_t sent = 0, reduced = 0, buffered = 0; sent < bytes || reduced < bytes;) {
      if (sent < bytes)
        sent += std::max<ssize_t>(0, send(socket_, reinterpret_cast<const char*>(input) + sent,
                                          std::min(bytes - sent, kChunkBytes), MSG_DONTWAIT));
      const size_t chunk_bytes = std::min(bytes - reduced, kChunkBytes);
      if (chunk_bytes > 0)
        buffered += std::max<ssize_t>(0, recv(socket_, reinterpret_cast<char*>(chunk_.data()) + buffered,
                                              chunk_bytes - buffered, MSG_DONTWAIT));
      if (buffered < chunk_bytes) continue;
      const size_t offset = reduced / sizeof(float);
      add_vectors(input + offset, chunk_.data(), output + offset, chunk_bytes / sizeof(float));
      reduced += std::exchange(buffered, 0);
    }
  }

 private:
  static constexpr size_t kChunkBytes = 512 << 10;

#ifdef __x86_64__
  [[gnu::target_clones("avx2", "default")]]
#endif
  static void add_vectors(const float* left, const float* right, float* sum, size_t count) {
    for (size_t index = 0; index < count; ++index) sum[index] = left[index] + right[index];
  }

  int socket_;
  std::vector<float> chunk_ = std::vector<float>(kChunkBytes / sizeof(float));
};

}  // namespace comparison
