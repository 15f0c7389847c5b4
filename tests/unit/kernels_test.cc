#include "kernels/kernels.h"

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <cfenv>
#include <cstring>

#include "kernels/thread_pool.h"
#include "reference.h"
#include "topology/copy_profile.h"

namespace rankfold {
namespace {

using reference::Bytes;

constexpr std::array kCopyProfileKinds{CopyProfileKind::rep_movsb, CopyProfileKind::vector,
                                       CopyProfileKind::no_erms, CopyProfileKind::generic};

// Each instruction set that was compiled and that this processor has.
class Kernels : public testing::TestWithParam<int64_t> {
#ifndef HWY_COMPILE_ONLY_STATIC
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
#endif
};

std::vector<int64_t> get_instruction_sets() {
#ifdef HWY_COMPILE_ONLY_STATIC
  return {HWY_STATIC_TARGET};
#else
  return hwy::SupportedAndGeneratedTargets();
#endif
}

INSTANTIATE_TEST_SUITE_P(, Kernels, testing::ValuesIn(get_instruction_sets()),
                         [](const auto& test) { return hwy::TargetName(test.param); });

// Runs the kernel with targets of every kind, `misalignment` bytes past a cache line. Checks that the targets
// are equal and that the bytes around them are unchanged.
Bytes run_kernel(const std::vector<Bytes>& inputs, rankfold_type type, Op op,
                 const std::vector<double>& factors = {}, size_t misalignment = 0, size_t thread_count = 1,
                 CopyProfileKind profile = CopyProfileKind::automatic) {
  const size_t bytes = inputs[0].size();
  std::vector<const std::byte*> sources;
  std::vector<uint64_t> bits(inputs.size());
  for (size_t rank = 0; rank < inputs.size(); ++rank) {
    sources.push_back(inputs[rank].data());
    if (factors.empty()) continue;
    bits[rank] = reference::is_float(type) ? std::bit_cast<uint64_t>(factors[rank])
                                           : static_cast<int64_t>(factors[rank]);
  }
  constexpr std::byte kGuard{0xa5};
  std::array<Bytes, 4> buffers;
  std::array<std::byte*, 4> targets{};
  for (size_t index = 0; index < buffers.size(); ++index) {
    buffers[index].assign(bytes + 4 * kCacheLine, kGuard);
    targets[index] = buffers[index].data() +
                     -reinterpret_cast<uintptr_t>(buffers[index].data()) % kCacheLine + misalignment +
                     (index == 2 ? 8 : 0);
  }
  Operands operands;
  operands.sources = sources.data();
  operands.factors = bits.data();
  operands.source_count = operands.divisor = inputs.size();
  operands.reduces = op != Op::none;
  operands.uses_rep_movsb = get_copy_profile(profile).uses_rep_movsb;
  operands.temporal_targets = targets.data();
  operands.non_temporal_targets = &targets[1];
  operands.copy_targets = &targets[3];
  operands.temporal_count = operands.copy_count = 1;
  operands.non_temporal_count = 2;
  ThreadPool(thread_count).run(find_kernel(type, op), operands, bytes);

  Bytes result(targets[0], targets[0] + bytes);
  for (size_t index = 0; index < buffers.size(); ++index) {
    EXPECT_TRUE(std::equal(result.begin(), result.end(), targets[index])) << "target " << index;
    std::fill_n(targets[index], bytes, kGuard);
    EXPECT_EQ(std::count(buffers[index].begin(), buffers[index].end(), kGuard), buffers[index].size());
  }
  return result;
}

TEST_P(Kernels, MatchTheReferenceForEveryTypeAndOperator) {
  uint64_t seed = 0;
  for (int type_index = RANKFOLD_INT8; type_index <= RANKFOLD_FP64; ++type_index) {
    const auto type = static_cast<rankfold_type>(type_index);
    for (rankfold_op op = RANKFOLD_SUM; op <= reference::kPremulSum; ++op) {
      if (!can_reduce(type, static_cast<Op>(op))) continue;
      for (const size_t count : {1, 3, 17, 64, 257, 1031}) {
        std::vector<Bytes> inputs;
        std::vector<double> factors;
        for (size_t rank = 0, ranks = 1 + seed % 7; rank < ranks; ++rank) {
          inputs.push_back(reference::make_random_elements(type, count, ++seed));
          factors.push_back((reference::is_float(type) ? 0.3 : 1) * (static_cast<double>(seed % 11) - 4));
        }
        ASSERT_EQ(run_kernel(inputs, type, static_cast<Op>(op), factors, seed % 64),
                  reference::reduce(inputs, type, op, factors))
            << kTypes[type].name << " " << kOpNames[op] << " count " << count;
      }
    }
  }
}

TEST_P(Kernels, RoundEveryPairOfFp8AndEveryHalfCorrectly) {
  for (const rankfold_type type : {RANKFOLD_FP8_E4M3, RANKFOLD_FP8_E5M2, RANKFOLD_FP16, RANKFOLD_BF16}) {
    const size_t size = reference::get_type_size(type);
    std::vector<Bytes> inputs(2, Bytes(65536 * size));
    for (size_t index = 0; index < 65536; ++index) {
      const size_t other = size == 1 ? index >> 8 : index + index * 40503 % 4096;
      std::memcpy(&inputs[0][index * size], &index, size);
      std::memcpy(&inputs[1][index * size], &other, size);
    }
    for (const rankfold_op op : {RANKFOLD_SUM, RANKFOLD_PROD, RANKFOLD_MIN, RANKFOLD_MAX}) {
      EXPECT_TRUE(run_kernel(inputs, type, static_cast<Op>(op)) == reference::reduce(inputs, type, op))
          << kTypes[type].name;
    }
  }
}

// Tests values next to multiples of the divisor, where a reciprocal would fail first, at both ends of the
// range.
template <class T>
void expect_exact_averages(rankfold_type type) {
  for (const int64_t divisor : {1, 2, 3, 7, 10, 41, 49, 641, 1023, 65'535, 65'536}) {
    std::vector<T> values;
    for (int64_t step = 0; step < 3000; ++step) {
      for (const int64_t end :
           {int64_t{std::numeric_limits<T>::min()}, int64_t{std::numeric_limits<T>::max()}})
        values.push_back(
            static_cast<T>((end / divisor + (end > 0 ? -step : step) / 3) * divisor + step % 3 - 1));
    }
    std::vector<T> averages(values.size());
    const auto* source = reinterpret_cast<const std::byte*>(values.data());
    auto* target = reinterpret_cast<std::byte*>(averages.data());
    const Operands operands{.sources = &source,
                            .temporal_targets = &target,
                            .source_count = 1,
                            .temporal_count = 1,
                            .divisor = static_cast<uint32_t>(divisor)};
    find_kernel(type, Op::avg)(operands, 0, values.size() * sizeof(T));
    for (T& value : values) value = static_cast<T>(value / divisor);
    EXPECT_TRUE(averages == values) << kTypes[type].name << " by " << divisor;
  }
}

TEST_P(Kernels, AverageIntegersExactlyForAnyNumberOfRanks) {
  expect_exact_averages<int16_t>(RANKFOLD_INT16);
  expect_exact_averages<uint16_t>(RANKFOLD_UINT16);
  expect_exact_averages<int32_t>(RANKFOLD_INT32);
  expect_exact_averages<uint32_t>(RANKFOLD_UINT32);
}

TEST_P(Kernels, CopyLinesWritesOnlyItsRangeUnderEveryCopyProfile) {
  for (size_t bytes = 0; bytes < 1200; bytes += 7) {
    const Bytes input = reference::make_random_bytes(bytes + 64, bytes);
    const size_t source_offset = bytes % 61;
    const size_t target_offset = bytes % 67;
    Bytes expected(bytes + 128, std::byte{0x5a});
    std::copy_n(input.data() + source_offset, bytes, expected.data() + target_offset);
    for (const CopyProfileKind profile : kCopyProfileKinds) {
      Bytes output(expected.size(), std::byte{0x5a});
      copy_lines(output.data() + target_offset, input.data() + source_offset, bytes,
                 get_copy_profile(profile).uses_rep_movsb);
      ASSERT_EQ(output, expected);
    }
  }
}

TEST_P(Kernels, CopyAnyLengthAtAnyAlignment) {
  for (size_t bytes = 1; bytes < 700; bytes += 3) {
    const Bytes input = reference::make_random_bytes(bytes, bytes);
    for (const CopyProfileKind profile : kCopyProfileKinds)
      ASSERT_EQ(run_kernel({input}, RANKFOLD_OPAQUE8, Op::none, {}, bytes % 64, 1, profile), input);
  }
}

TEST_P(Kernels, IgnoreTheProgramsRoundingMode) {
  const std::vector inputs{reference::make_random_elements(RANKFOLD_FP32, 999, 1),
                           reference::make_random_elements(RANKFOLD_FP32, 999, 2)};
  const Bytes expected = reference::reduce(inputs, RANKFOLD_FP32, RANKFOLD_SUM);
  std::fesetround(FE_UPWARD);
  const Bytes actual = run_kernel(inputs, RANKFOLD_FP32, Op::sum);
  EXPECT_EQ(std::fegetround(), FE_UPWARD);
  std::fesetround(FE_TONEAREST);
  EXPECT_EQ(actual, expected);
}

TEST_P(Kernels, GiveTheSameResultOnSeveralThreadsUnderEveryCopyProfile) {
  const std::vector inputs{reference::make_random_bytes(1'000'004, 1),
                           reference::make_random_bytes(1'000'004, 2)};
  const Bytes expected = reference::reduce(inputs, RANKFOLD_INT32, RANKFOLD_SUM);
  for (const CopyProfileKind profile : kCopyProfileKinds)
    EXPECT_TRUE(run_kernel(inputs, RANKFOLD_INT32, Op::sum, {}, 4, 3, profile) == expected);
}

TEST(CopyProfile, EachKindSelectsItsRow) {
  for (const CopyProfileKind kind : kCopyProfileKinds) {
    const CopyProfile& profile = get_copy_profile(kind);
    EXPECT_EQ(profile.uses_rep_movsb, kind == CopyProfileKind::rep_movsb);
    EXPECT_EQ(profile.max_non_temporal_targets, kind == CopyProfileKind::vector ? 1 : 2);
    EXPECT_EQ(profile.prefers_cma, kind == CopyProfileKind::no_erms);
  }
}

}  // namespace
}  // namespace rankfold
