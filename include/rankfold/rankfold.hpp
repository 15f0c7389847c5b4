// A thin C++20 wrapper of rankfold.h: RAII handles, ranges as buffers, and exceptions for failures.
#pragma once

#include <cstdint>
#include <iterator>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

#include "rankfold/cuda.h"
#include "rankfold/rankfold.h"

namespace rankfold {

class Error : public std::runtime_error {
 public:
  Error(rankfold_status status, const std::string& message) : runtime_error(message), status_(status) {}
  rankfold_status status() const { return status_; }

 private:
  rankfold_status status_;
};

inline void check(rankfold_status status) {
  if (status != RANKFOLD_OK) throw Error(status, rankfold_last_error());
}

// The rankfold_type of the element type T. Specialize it for your own fp16, bf16 or fp8 type.
template <class T>
inline constexpr rankfold_type type_of = [] {
  static_assert(std::is_arithmetic_v<T> && !std::is_same_v<T, bool> && sizeof(T) <= 8,
                "specialize rankfold::type_of for this element type");
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? RANKFOLD_FP32 : RANKFOLD_FP64;
  const int log2_size = sizeof(T) == 8 ? 3 : sizeof(T) / 2;
  return static_cast<rankfold_type>(RANKFOLD_INT8 + 2 * log2_size + (std::is_unsigned_v<T> ? 1 : 0));
}();

// Allocates from the shared heap, as in std::vector<float, HeapAllocator<float>>.
template <class T>
struct HeapAllocator {
  using value_type = T;
  HeapAllocator() = default;
  template <class U>
  explicit HeapAllocator(const HeapAllocator<U>& /*other*/) {}
  T* allocate(size_t count) {
    void* memory = nullptr;
    check(rankfold_malloc(&memory, count * sizeof(T)));
    return static_cast<T*>(memory);
  }
  void deallocate(T* memory, size_t /*count*/) { rankfold_free(memory); }
  bool operator==(const HeapAllocator&) const = default;
};

inline rankfold_unique_id unique_id(const rankfold_config* config = nullptr) {
  rankfold_unique_id id;
  check(rankfold_unique_id_create(&id, config));
  return id;
}

// Returns the setting whose RANKFOLD_* name is `name`. Its strings are valid until this thread's next call of
// this function or of rankfold_setting_get.
inline rankfold_setting setting(std::string_view name, const rankfold_config* config = nullptr) {
  rankfold_setting candidate{};
  for (size_t index = rankfold_setting_count(); index-- > 0;) {
    check(rankfold_setting_get(index, config, &candidate));
    if (candidate.name == name) return candidate;
  }
  throw Error(RANKFOLD_INVALID_ARGUMENT, "there is no setting " + std::string(name));
}

// Runs `body` inside a group, so that its calls cannot block each other. If `body` throws, none of them
// starts.
template <class Body>
void grouped(Body body) {
  check(rankfold_group_start());
  try {
    body();
  } catch (...) {
    rankfold_group_abort();
    rankfold_group_end();
    throw;
  }
  check(rankfold_group_end());
}

// Owns a rankfold_stream.
class OwnedStream {
 public:
  OwnedStream() {
    rankfold_stream* stream = nullptr;
    check(rankfold_stream_create(&stream));
    stream_.reset(stream);
  }
  // See rankfold_stream_create_cuda.
  static OwnedStream on_cuda(void* cuda_stream) {
    rankfold_stream* stream = nullptr;
    check(rankfold_stream_create_cuda(&stream, cuda_stream));
    return OwnedStream(stream);
  }
  rankfold_stream* get() const { return stream_.get(); }
  void synchronize() const { check(rankfold_stream_synchronize(get())); }

 private:
  explicit OwnedStream(rankfold_stream* stream) : stream_(stream) {}

  struct Deleter {
    void operator()(rankfold_stream* stream) const { rankfold_stream_destroy(stream); }
  };
  std::unique_ptr<rankfold_stream, Deleter> stream_;
};

// Owns a rankfold_comm. Buffers are contiguous ranges, such as vectors and spans. A call without a stream
// blocks. To call a C function that has no wrapper, pass it get().
class Comm {
 public:
  Comm(const rankfold_unique_id& id, int rank, int size, const rankfold_config* config = nullptr) {
    rankfold_comm* comm = nullptr;
    check(rankfold_comm_create(&comm, &id, rank, size, config));
    comm_.reset(comm);
  }
  // Takes ownership of `comm`.
  explicit Comm(rankfold_comm* comm = nullptr) : comm_(comm) {}

  static Comm from_environment(const rankfold_config* config = nullptr) {
    rankfold_comm* comm = nullptr;
    check(rankfold_comm_create_from_environment(&comm, config));
    return Comm(comm);
  }

  rankfold_comm* get() const { return comm_.get(); }
  rankfold_comm* release() { return comm_.release(); }
  explicit operator bool() const { return comm_ != nullptr; }
  int rank() const { return rankfold_comm_rank(get()); }
  int size() const { return rankfold_comm_size(get()); }

  rankfold_cluster cluster() const {
    rankfold_cluster result;
    check(rankfold_comm_cluster(get(), &result));
    return result;
  }

  Comm split(int color, int key = 0) const {
    rankfold_comm* child = nullptr;
    check(rankfold_comm_split(&child, get(), color, key, nullptr));
    return Comm(child);
  }
  Comm shrink(std::span<const int> excluded_ranks = {}) const {
    rankfold_comm* child = nullptr;
    check(rankfold_comm_shrink(&child, get(), excluded_ranks.data(), static_cast<int>(excluded_ranks.size()),
                               nullptr));
    return Comm(child);
  }
  void abort() const { check(rankfold_comm_abort(get())); }
  void barrier(rankfold_stream* stream = nullptr) const { check(rankfold_barrier(get(), stream)); }

  void all_reduce(const auto& send, auto&& recv, rankfold_op op = RANKFOLD_SUM,
                  rankfold_stream* stream = nullptr) const {
    const rankfold_type type = check_buffers(send, recv, 1);
    check(rankfold_all_reduce(std::data(send), std::data(recv), std::size(send), type, op, get(), stream));
  }
  void reduce(const auto& send, auto&& recv, int root, rankfold_op op = RANKFOLD_SUM,
              rankfold_stream* stream = nullptr) const {
    const rankfold_type type = check_buffers(send, recv, 1, rank() == root);
    check(rankfold_reduce(std::data(send), std::data(recv), std::size(send), type, op, root, get(), stream));
  }
  void broadcast(auto&& data, int root, rankfold_stream* stream = nullptr) const {
    check(rankfold_broadcast(std::data(data), std::data(data), std::size(data), get_element_type(data), root,
                             get(), stream));
  }
  void all_gather(const auto& send, auto&& recv, rankfold_stream* stream = nullptr) const {
    const rankfold_type type = check_buffers(send, recv, size());
    check(rankfold_all_gather(std::data(send), std::data(recv), std::size(send), type, get(), stream));
  }
  void reduce_scatter(const auto& send, auto&& recv, rankfold_op op = RANKFOLD_SUM,
                      rankfold_stream* stream = nullptr) const {
    const rankfold_type type = check_buffers(recv, send, size());
    check(
        rankfold_reduce_scatter(std::data(send), std::data(recv), std::size(recv), type, op, get(), stream));
  }
  void all_to_all(const auto& send, auto&& recv, rankfold_stream* stream = nullptr) const {
    const rankfold_type type = check_buffers(send, recv, 1);
    if (std::size(send) % size() != 0) {
      throw Error(RANKFOLD_INVALID_ARGUMENT, "all_to_all needs a length that the number of ranks divides");
    }
    check(
        rankfold_all_to_all(std::data(send), std::data(recv), std::size(send) / size(), type, get(), stream));
  }
  void gather(const auto& send, auto&& recv, int root, rankfold_stream* stream = nullptr) const {
    const rankfold_type type = check_buffers(send, recv, size(), rank() == root);
    check(rankfold_gather(std::data(send), std::data(recv), std::size(send), type, root, get(), stream));
  }
  void scatter(const auto& send, auto&& recv, int root, rankfold_stream* stream = nullptr) const {
    const rankfold_type type = check_buffers(recv, send, size(), rank() == root);
    check(rankfold_scatter(std::data(send), std::data(recv), std::size(recv), type, root, get(), stream));
  }
  void send(const auto& data, int peer, rankfold_stream* stream = nullptr) const {
    check(rankfold_send(std::data(data), std::size(data), get_element_type(data), peer, get(), stream));
  }
  void recv(auto&& data, int peer, rankfold_stream* stream = nullptr) const {
    check(rankfold_recv(std::data(data), std::size(data), get_element_type(data), peer, get(), stream));
  }

 private:
  template <class Range>
  using Element = std::remove_cvref_t<decltype(*std::data(std::declval<Range&>()))>;

  template <class Range>
  static rankfold_type get_element_type(const Range& /*range*/) {
    return type_of<Element<Range>>;
  }

  // Returns the element type. If `is_buffer_used`, throws unless `buffer` is as long as `block_count` blocks.
  template <class Block, class Buffer>
  static rankfold_type check_buffers(const Block& block, const Buffer& buffer, size_t block_count,
                                     bool is_buffer_used = true) {
    static_assert(std::is_same_v<Element<Block>, Element<Buffer>>, "both buffers need one element type");
    if (is_buffer_used && std::size(buffer) != block_count * std::size(block)) {
      throw Error(RANKFOLD_INVALID_ARGUMENT, "a buffer has " + std::to_string(std::size(buffer)) +
                                                 " elements but needs " +
                                                 std::to_string(block_count * std::size(block)));
    }
    return get_element_type(block);
  }

  struct Deleter {
    void operator()(rankfold_comm* comm) const {
      if (rankfold_comm_destroy(comm) != RANKFOLD_BUSY) return;
      rankfold_comm_abort(comm);  // Pending calls must not outlive the communicator.
      rankfold_comm_destroy(comm);
    }
  };
  std::unique_ptr<rankfold_comm, Deleter> comm_;
};

}  // namespace rankfold
