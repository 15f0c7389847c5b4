#include "api/random_collective.h"

#include <algorithm>
#include <array>

// The blocks of one buffer, in elements.
struct RandomCollectiveCase::Layout {
  std::vector<size_t> counts;
  std::vector<size_t> displacements;
  size_t extent = 0;
};

namespace {

double get_premul_factor(int rank) { return rank - 2; }

// The all-to-all count matrix is symmetric if `seed` is even.
size_t get_pair_key(size_t sender, size_t receiver, uint64_t seed) {
  return sender + receiver * (1 + seed % 2);
}

}  // namespace

RandomCollectiveCase::RandomCollectiveCase(Kind kind, size_t count, rankfold_type type, rankfold_op op,
                                           uint64_t seed, const Comm& comm)
    : kind_(kind),
      count_(count),
      type_(type),
      op_(op),
      seed_(seed),
      comm_(comm),
      rank_(comm.rank()),
      size_(comm.size()),
      root_(static_cast<int>(seed % size_)),
      element_bytes_(reference::get_type_size(type)) {}

void RandomCollectiveCase::run(rankfold_stream* stream, bool on_gpu) const {
  reference::SplitMix64 random{~(seed_ * 1000 + rank_)};
  const auto choose_memory = [&] {
    if (seed_ % 3 != 0 && random() % 2 == 0) return MemoryKind::malloc;
    return on_gpu ? MemoryKind::gpu : MemoryKind::heap;
  };
  const MemoryKind send_memory = choose_memory();
  const MemoryKind recv_memory = choose_memory();
  run_and_verify(send_memory, recv_memory, on_gpu || random() % 2 == 0 ? stream : nullptr);
}

void RandomCollectiveCase::run_in(MemoryKind memory) const { run_and_verify(memory, memory, nullptr); }

void RandomCollectiveCase::run_and_verify(MemoryKind send_memory, MemoryKind recv_memory,
                                          rankfold_stream* stream) const {
  constexpr size_t kGuardBytes = 256;
  reference::SplitMix64 random{seed_ * 1000 + rank_};
  const Layout input = make_input_layout();
  const Layout output = make_output_layout();
  const bool is_in_place = random() % 2 == 0;
  size_t send_offset = kGuardBytes + random() % 3 * element_bytes_;
  size_t recv_offset = is_in_place ? send_offset : kGuardBytes + random() % 3 * element_bytes_;
  if (is_in_place && input.counts.size() < output.counts.size())
    send_offset += output.displacements[rank_] * element_bytes_;
  if (is_in_place && output.counts.size() < input.counts.size())
    recv_offset += input.displacements[rank_] * element_bytes_;
  const size_t send_bytes = send_offset + input.extent * element_bytes_ + kGuardBytes;
  const size_t recv_bytes = recv_offset + output.extent * element_bytes_ + kGuardBytes;

  // The images hold the expected content of whole allocations, so a write to a guard or a gap is detected.
  // An in-place call uses only the send allocation.
  reference::Bytes send_image =
      reference::make_random_bytes(is_in_place ? std::max(send_bytes, recv_bytes) : send_bytes, 1);
  reference::Bytes recv_image = reference::make_random_bytes(is_in_place ? 1 : recv_bytes, 2);
  for (size_t block = 0; block < input.counts.size(); ++block) {
    std::ranges::copy(make_input_block(rank_, block, input.counts[block]),
                      &send_image[send_offset + input.displacements[block] * element_bytes_]);
  }
  const TestBuffer send_buffer(send_image.size(), send_memory);
  const TestBuffer recv_buffer(recv_image.size(), recv_memory);
  send_buffer.write(send_image);
  recv_buffer.write(recv_image);

  rankfold_op op = op_;
  if (op_ == reference::kPremulSum)
    check(rankfold_op_create_premul_sum(&op, get_premul_factor(rank_), comm_.get()));
  check(call_collective(send_buffer.data + send_offset,
                        (is_in_place ? send_buffer : recv_buffer).data + recv_offset, input, output, op,
                        stream));
  if (op_ == reference::kPremulSum) check(rankfold_op_destroy(op, comm_.get()));
  if (stream != nullptr) check(rankfold_stream_synchronize(stream));

  const bool has_output = rank_ == root_ || (kind_ != reduce && kind_ != gather);
  for (size_t block = 0; has_output && block < output.counts.size(); ++block) {
    std::ranges::copy(
        make_expected_block(block, output.counts[block]),
        &(is_in_place ? send_image : recv_image)[recv_offset + output.displacements[block] * element_bytes_]);
  }
  const bool is_send_correct = send_buffer.starts_with(send_image);
  ASSERT_TRUE(is_send_correct && recv_buffer.starts_with(recv_image))
      << "wrong content in the " << (is_send_correct ? "recv" : "send") << " allocation: kind=" << kind_
      << " count=" << count_ << " type=" << type_ << " op=" << op_ << " seed=" << seed_
      << " in_place=" << is_in_place << " send_memory=" << static_cast<int>(send_memory)
      << " recv_memory=" << static_cast<int>(recv_memory);
}

// Variable-count blocks are in reverse order with gaps, and some are empty. Blocks with equal keys have equal
// counts on all ranks.
RandomCollectiveCase::Layout RandomCollectiveCase::make_layout(
    size_t block_count, const std::function<size_t(size_t)>& get_count_key) const {
  Layout layout{std::vector<size_t>(block_count), std::vector<size_t>(block_count)};
  const bool has_variable_counts = kind_ >= all_gather_v;
  for (size_t index = 0; index < block_count; ++index) {
    const size_t block = has_variable_counts ? block_count - 1 - index : index;
    layout.counts[block] =
        has_variable_counts ? count_ * ((get_count_key(block) * 7 + seed_) % 5) / 3 : count_;
    layout.displacements[block] = layout.extent;
    layout.extent += layout.counts[block] + (has_variable_counts ? 1 : 0);
  }
  return layout;
}

RandomCollectiveCase::Layout RandomCollectiveCase::make_input_layout() const {
  if (kind_ == all_to_all || kind_ == all_to_all_v)
    return make_layout(size_, [&](size_t receiver) { return get_pair_key(rank_, receiver, seed_); });
  if (kind_ == reduce_scatter || kind_ == reduce_scatter_v || kind_ == scatter)
    return make_layout(size_, std::identity());
  return make_layout(1, [&](size_t) { return rank_; });
}

RandomCollectiveCase::Layout RandomCollectiveCase::make_output_layout() const {
  if (kind_ == all_to_all || kind_ == all_to_all_v)
    return make_layout(size_, [&](size_t sender) { return get_pair_key(sender, rank_, seed_); });
  if (kind_ == all_gather || kind_ == all_gather_v || kind_ == gather)
    return make_layout(size_, std::identity());
  return make_layout(1, [&](size_t) { return rank_; });
}

reference::Bytes RandomCollectiveCase::make_input_block(int rank, size_t block, size_t count) const {
  return reference::make_random_elements(type_, count, (seed_ * size_ + rank) * size_ + block);
}

reference::Bytes RandomCollectiveCase::make_expected_block(size_t block, size_t count) const {
  const size_t input_block = make_input_layout().counts.size() > 1 ? rank_ : 0;
  if (kind_ == broadcast || kind_ == scatter) return make_input_block(root_, input_block, count);
  if (kind_ != all_reduce && kind_ != reduce && kind_ != reduce_scatter && kind_ != reduce_scatter_v)
    return make_input_block(static_cast<int>(block), input_block, count);
  std::vector<reference::Bytes> inputs;
  std::vector<double> factors;
  for (int rank = 0; rank < size_; ++rank) {
    inputs.push_back(make_input_block(rank, input_block, count));
    factors.push_back(get_premul_factor(rank));
  }
  return reference::reduce(inputs, type_, op_, factors);
}

rankfold_status RandomCollectiveCase::call_collective(const void* send, void* recv, const Layout& input,
                                                      const Layout& output, rankfold_op op,
                                                      rankfold_stream* stream) const {
  rankfold_comm* const comm = comm_.get();
  const void* const root_send = rank_ == root_ ? send : nullptr;
  void* const root_recv = rank_ == root_ ? recv : nullptr;
  // These copies are freed before the stream is synchronized: the library must not keep pointers to them.
  const auto [send_counts, send_displacements, recv_counts, recv_displacements] =
      std::array{input.counts, input.displacements, output.counts, output.displacements};
  switch (kind_) {
    case all_reduce:
      return rankfold_all_reduce(send, recv, count_, type_, op, comm, stream);
    case reduce:
      return rankfold_reduce(send, root_recv, count_, type_, op, root_, comm, stream);
    case broadcast:
      return rankfold_broadcast(root_send, recv, count_, type_, root_, comm, stream);
    case all_gather:
      return rankfold_all_gather(send, recv, count_, type_, comm, stream);
    case reduce_scatter:
      return rankfold_reduce_scatter(send, recv, count_, type_, op, comm, stream);
    case all_to_all:
      return rankfold_all_to_all(send, recv, count_, type_, comm, stream);
    case gather:
      return rankfold_gather(send, root_recv, count_, type_, root_, comm, stream);
    case scatter:
      return rankfold_scatter(root_send, recv, count_, type_, root_, comm, stream);
    case all_gather_v:
      return rankfold_all_gather_v(send, recv, recv_counts.data(), recv_displacements.data(), type_, comm,
                                   stream);
    case reduce_scatter_v:
      return rankfold_reduce_scatter_v(send, recv, send_counts.data(), send_displacements.data(), type_, op,
                                       comm, stream);
    default:
      return rankfold_all_to_all_v(send, send_counts.data(), send_displacements.data(), recv,
                                   recv_counts.data(), recv_displacements.data(), type_, comm, stream);
  }
}

void verify_all_collectives(const Comm& comm, size_t max_block_bytes, bool on_gpu) {
  const auto stream = on_gpu ? rankfold::OwnedStream::on_cuda(nullptr) : rankfold::OwnedStream();
  uint64_t seed = 0;
  for (const size_t bytes : {0, 4, 48, 52, 1000, 8192, 8196, 24580, 70004, 600004, 2200004}) {
    const int case_count = RandomCollectiveCase::kKindCount * (bytes < 50000 ? 3 : 1);
    for (int index = 0; bytes <= max_block_bytes && index < case_count; ++index) {
      const auto kind = static_cast<RandomCollectiveCase::Kind>(index % RandomCollectiveCase::kKindCount);
      RandomCollectiveCase(kind, bytes / 4, RANKFOLD_INT32, RANKFOLD_SUM, ++seed, comm)
          .run(stream.get(), on_gpu);
    }
  }
}

void verify_bf16_sum_precision(Comm& comm) {
  const auto bf16 = reference::FloatFormat::from_type(RANKFOLD_BF16);
  for (int large_term_rank = 0; large_term_rank < comm.size(); ++large_term_rank) {
    std::vector<uint16_t> values(size_t{4} << 2 * large_term_rank,
                                 bf16.encode(comm.rank() == large_term_rank ? 256 : 1));
    check(rankfold_all_reduce(values.data(), values.data(), values.size(), RANKFOLD_BF16, RANKFOLD_SUM,
                              comm.get(), nullptr));
    EXPECT_EQ(std::ranges::count(values, bf16.encode(264)), std::ssize(values));
  }
}

void verify_exact_float_all_reduce(const Comm& comm, rankfold_type type, rankfold_op op, size_t count) {
  // The data repeats with a prime period, which keeps the reference cheap and still detects misplaced chunks.
  constexpr size_t kPeriod = 251;
  const auto format = reference::FloatFormat::from_type(type);
  const size_t size = reference::get_type_size(type);
  const std::array codes{format.encode(0), format.encode(1), format.encode(-1)};
  std::vector<reference::Bytes> inputs(comm.size(), reference::Bytes(std::min(count, kPeriod) * size));
  std::vector<double> factors;
  reference::SplitMix64 random{count};
  for (int rank = 0; rank < comm.size(); ++rank) {
    for (size_t offset = 0; offset < inputs[rank].size(); offset += size)
      std::memcpy(&inputs[rank][offset], &codes[random() % 3], size);
    factors.push_back(rank % 3 - 1.5);
  }
  const auto repeat_period = [&](const reference::Bytes& period) {
    reference::Bytes bytes(count * size);
    for (size_t offset = 0; offset < bytes.size(); offset += period.size())
      std::memcpy(&bytes[offset], period.data(), std::min(period.size(), bytes.size() - offset));
    return bytes;
  };
  const reference::Bytes expected = repeat_period(reference::reduce(inputs, type, op, factors));
  if (op == reference::kPremulSum)
    check(rankfold_op_create_premul_sum(&op, factors[comm.rank()], comm.get()));
  reference::Bytes data = repeat_period(inputs[comm.rank()]);
  check(rankfold_all_reduce(data.data(), data.data(), count, type, op, comm.get(), nullptr));
  EXPECT_TRUE(data == expected) << "type=" << type << " op=" << op << " count=" << count;
}
