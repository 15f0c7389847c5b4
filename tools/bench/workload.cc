#include "bench/workload.h"

#include <algorithm>
#include <bit>
#include <format>

namespace rankfold::bench {
namespace {

std::string format_hex(std::span<const std::byte> element) {
  std::string text = "0x";
  for (size_t index = element.size(); index-- > 0;)
    text += std::format("{:02x}", std::to_integer<int>(element[index]));
  return text;
}

}  // namespace

Workload::Workload(const TestCase& test_case, const Comm& comm, const Device& device)
    : test_(*test_case.test),
      test_case_(test_case),
      comm_(comm),
      device_(device),
      element_bytes_(rankfold_type_size(test_case.type)),
      op_(test_case.op),
      counts_(comm.size()) {
  if (test_.test == Test::hypercube && !std::has_single_bit(static_cast<unsigned>(comm.size()))) {
    throw std::invalid_argument(std::format(
        "hypercube needs a rank count that is a power of two, not {}; use all_gather", comm.size()));
  }
  const auto op = test_.is_reduction() ? std::optional(test_case.op) : std::nullopt;
  for (int rank = 0; rank < comm.size(); ++rank)
    inputs_.push_back(Pattern::make_input(test_case.type, op, rank, comm.size()));
  if (op) reduction_ = Pattern::make_reduction(test_case.type, *op, comm.size());
  if (test_case.op == kScaledSum)
    check(rankfold_op_create_premul_sum_int64(&op_, get_scale_factor(comm.rank()), comm.get()));
}

Workload::~Workload() {
  if (test_case_.op == kScaledSum) rankfold_op_destroy(op_, comm_.get());
}

void Workload::reserve(size_t capacity, size_t misalignment) {
  input_buffer_.reset();
  output_buffer_.reset();
  capacity_ = capacity;
  skew_ = misalignment;
}

Device::Bytes Workload::get_buffer_slot(Device::Buffer& buffer, size_t blocks, size_t slot) {
  if (!buffer) buffer = device_.allocate((blocks * capacity_ + skew_) * element_bytes_);
  const size_t start = count_ > 0 ? slot % (capacity_ / count_) * blocks * count_ : 0;
  return {buffer.get() + (skew_ + start) * element_bytes_, blocks * count_ * element_bytes_};
}

void Workload::select(size_t count, bool in_place, size_t slot) {
  if (count != count_) std::ranges::fill(counts_, count);
  count_ = count;
  const size_t input_blocks = test_.input_has_blocks ? comm_.size() : 1;
  const size_t output_blocks = test_.output_has_blocks ? comm_.size() : 1;
  const auto get_local_block = [&](Device::Bytes all) {
    return all.subspan(comm_.rank() * count * element_bytes_, count * element_bytes_);
  };
  if (in_place && output_blocks > input_blocks) {
    output_ = get_buffer_slot(output_buffer_, output_blocks, slot);
    input_ = get_local_block(output_);
    return;
  }
  input_ = get_buffer_slot(input_buffer_, input_blocks, slot);
  output_ = !in_place                      ? get_buffer_slot(output_buffer_, output_blocks, slot)
            : input_blocks > output_blocks ? get_local_block(input_)
                                           : input_;
}

rankfold_choice Workload::get_choice() const {
  // A scaled sum is planned like an average.
  const rankfold_question query{test_.collective, test_.has_variable_counts ? 0 : count_,
                                test_case_.type,  test_case_.op == kScaledSum ? RANKFOLD_AVG : test_case_.op,
                                test_case_.root,  comm_.rank()};
  rankfold_choice choice;
  check(rankfold_comm_choice(comm_.get(), &query, &choice));
  return choice;
}

void Workload::write_input() {
  pattern_offset_ += 17;
  const bool only_root_reads = test_.test == Test::broadcast || test_.test == Test::scatter;
  if (only_root_reads && comm_.rank() != test_case_.root) return;
  device_.write(input_, [&](Device::Bytes host) { inputs_[comm_.rank()].fill(host, pattern_offset_); });
}

void Workload::exchange(const std::byte* send_buffer, int target, std::byte* recv_buffer, int source,
                        size_t count) const {
  grouped([&] {
    check(rankfold_send(send_buffer, count, test_case_.type, target, comm_.get(), device_.stream()));
    check(rankfold_recv(recv_buffer, count, test_case_.type, source, comm_.get(), device_.stream()));
  });
}

void Workload::call_hypercube() const {
  const int rank = comm_.rank();
  const auto block = [&](int index) { return output_.data() + index * count_ * element_bytes_; };
  if (input_.data() != block(rank)) exchange(input_.data(), rank, block(rank), rank, count_);
  for (int block_count = 1; block_count < comm_.size(); block_count *= 2) {
    const int partner = rank ^ block_count;
    exchange(block(rank / block_count * block_count), partner, block(partner / block_count * block_count),
             partner, block_count * count_);
  }
}

void Workload::call() const {
  const std::byte* in = input_.data();
  std::byte* out = output_.data();
  const rankfold_type type = test_case_.type;
  rankfold_comm* comm = comm_.get();
  rankfold_stream* stream = device_.stream();
  const size_t* counts = counts_.data();
  switch (test_.test) {
    case Test::all_reduce:
      return check(rankfold_all_reduce(in, out, count_, type, op_, comm, stream));
    case Test::reduce:
      return check(rankfold_reduce(in, out, count_, type, op_, test_case_.root, comm, stream));
    case Test::broadcast:
      return check(rankfold_broadcast(in, out, count_, type, test_case_.root, comm, stream));
    case Test::all_gather:
      return check(rankfold_all_gather(in, out, count_, type, comm, stream));
    case Test::all_gatherv:
      return check(rankfold_all_gather_v(in, out, counts, nullptr, type, comm, stream));
    case Test::reduce_scatter:
      return check(rankfold_reduce_scatter(in, out, count_, type, op_, comm, stream));
    case Test::reduce_scatterv:
      return check(rankfold_reduce_scatter_v(in, out, counts, nullptr, type, op_, comm, stream));
    case Test::scatter:
      return check(rankfold_scatter(in, out, count_, type, test_case_.root, comm, stream));
    case Test::gather:
      return check(rankfold_gather(in, out, count_, type, test_case_.root, comm, stream));
    case Test::alltoall:
      return check(rankfold_all_to_all(in, out, count_, type, comm, stream));
    case Test::alltoallv:
    case Test::alltoallvc:
      return check(rankfold_all_to_all_v(in, counts, nullptr, out, counts, nullptr, type, comm, stream));
    case Test::sendrecv:
      return exchange(in, (comm_.rank() + 1) % comm_.size(), out,
                      (comm_.rank() + comm_.size() - 1) % comm_.size(), count_);
    case Test::hypercube:
      return call_hypercube();
  }
}

const Pattern& Workload::get_expected_pattern(size_t block) const {
  if (reduction_) return *reduction_;
  if (test_.output_has_blocks) return inputs_[block];
  return inputs_[test_.is_rooted ? test_case_.root : (comm_.rank() + comm_.size() - 1) % comm_.size()];
}

Workload::Errors Workload::verify_output() const {
  Errors errors;
  if ((test_.test == Test::reduce || test_.test == Test::gather) && comm_.rank() != test_case_.root)
    return errors;
  const size_t position = pattern_offset_ + (test_.input_has_blocks ? comm_.rank() * count_ : 0);
  device_.read(output_, [&](Device::Bytes host) {
    for (size_t block = 0; block * count_ * element_bytes_ < host.size(); ++block) {
      const Pattern& expected = get_expected_pattern(block);
      const auto actual = host.subspan(block * count_ * element_bytes_, count_ * element_bytes_);
      const Pattern::Mismatches mismatches = expected.compare(actual, position);
      if (errors.count == 0 && mismatches.count > 0) {
        errors.first =
            std::format("element {} is {}, expected {}", block * count_ + mismatches.first,
                        format_hex(actual.subspan(mismatches.first * element_bytes_, element_bytes_)),
                        format_hex(expected.get_element(position + mismatches.first)));
      }
      errors.count += mismatches.count;
    }
  });
  return errors;
}

}  // namespace rankfold::bench
