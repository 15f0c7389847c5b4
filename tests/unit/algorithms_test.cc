#include <gmock/gmock.h>

#include <map>
#include <numeric>
#include <random>

#include "algorithms/hierarchical.h"
#include "schedule/verifier.h"
#include "selection/registry.h"

namespace rankfold {
namespace {

using testing::HasSubstr;

using AlgorithmCase = std::pair<const Algorithm*, Collective>;

std::vector<AlgorithmCase> list_cases(AlgorithmScope scope) {
  std::vector<AlgorithmCase> cases;
  for (const Algorithm& algorithm : get_algorithms(scope)) {
    for (size_t index = 0; index < kCollectives.size(); ++index) {
      const auto collective = static_cast<Collective>(index);
      // An inter-host barrier is the algorithm's all-reduce.
      const bool is_duplicate = scope == AlgorithmScope::inter_host && collective == Collective::barrier;
      if (algorithm.supports(collective) && !is_point_to_point(collective) && !is_duplicate)
        cases.emplace_back(&algorithm, collective);
    }
  }
  return cases;
}

std::string get_case_name(const testing::TestParamInfo<AlgorithmCase>& test) {
  std::string name =
      std::string(test.param.first->name) + "_" + std::string(get_info(test.param.second).name);
  std::erase(name, '-');
  return name;
}

// Ranks are assigned to three caches round-robin, so the groups are interleaved and unequal.
std::vector<Schedule> generate_flat(AlgorithmCase tested, int size, int root) {
  std::vector<int> leaders(size);
  for (int rank = 0; rank < size; ++rank) leaders[rank] = rank % 3;
  std::vector<Schedule> schedules(size);
  for (int rank = 0; rank < size; ++rank)
    schedules[rank] = tested.first->generate(tested.second, {rank, size, root, leaders});
  return schedules;
}

class FlatAlgorithms : public testing::TestWithParam<AlgorithmCase> {};
INSTANTIATE_TEST_SUITE_P(, FlatAlgorithms, testing::ValuesIn(list_cases(AlgorithmScope::flat)),
                         get_case_name);

// Larger sizes are left to the tests named AtScale, which `make test-large` runs.
constexpr int kMaxSmallSize = RANKFOLD_SHORT_SWEEPS ? 13 : 20;

void expect_flat_verified(const FlatAlgorithms::ParamType& test_case, int size, int root_step = 1) {
  const Collective collective = test_case.second;
  for (int root = 0; root < (get_info(collective).is_rooted() ? size : 1); root += root_step) {
    const std::vector<Schedule> schedules = generate_flat(test_case, size, root);
    for (const bool in_place : {false, true}) {
      ASSERT_EQ(verify_schedules(schedules, {collective, root, in_place}), "")
          << size << " ranks, root " << root;
    }
  }
}

TEST_P(FlatAlgorithms, PassTheVerifier) {
  for (int size = 1; size <= kMaxSmallSize && !HasFailure(); ++size) expect_flat_verified(GetParam(), size);
}

TEST_P(FlatAlgorithms, PassTheVerifierAtScale) {
  for (int size = kMaxSmallSize + 1; size <= 64 && !HasFailure(); ++size)
    expect_flat_verified(GetParam(), size);
  for (const int size : {67, 127, 129}) expect_flat_verified(GetParam(), size, 33);
}

// Drops, repeats or redirects a step or an operand.
void expect_mutations_fail(const std::vector<Schedule>& valid, const Postcondition& postcondition) {
  const int size = static_cast<int>(valid.size());
  std::mt19937 random(1);
  for (int iteration = 0; iteration < 300; ++iteration) {
    std::vector<Schedule> schedules = valid;
    std::vector<Step>& steps = schedules[random() % size].steps;
    const auto step = steps.begin() + static_cast<int>(random() % steps.size());
    OperandList& side = random() % 2 == 0 ? step->sources : step->targets;
    const auto operand = side.begin() + static_cast<int>(random() % side.size());
    if (iteration % 4 == 0) {
      steps.erase(step);
    } else if (iteration % 4 == 1) {
      steps.insert(step, Step(*step));
    } else if (iteration % 4 == 2) {
      side.erase(operand);
    } else {
      *operand = make_peer_operand((operand->rank + 1) % size, operand->lane);
    }
    ASSERT_NE(verify_schedules(schedules, postcondition), "") << "trial " << iteration;
  }
}

TEST_P(FlatAlgorithms, AreRejectedWhenMutated) {
  expect_mutations_fail(generate_flat(GetParam(), 7, 2), {GetParam().second, 2});
}

class InterHostAlgorithms : public testing::TestWithParam<AlgorithmCase> {
 protected:
  static std::vector<Schedule> generate_hierarchical(const std::vector<int>& hosts, int root,
                                                     int rail_count) {
    const auto [algorithm, collective] = GetParam();
    const RankTopology topology(hosts);
    std::vector<Schedule> schedules(hosts.size());
    for (int rank = 0; rank < topology.rank_count(); ++rank) {
      schedules[rank] = make_hierarchical_schedule(
          algorithm->generate(collective,
                              {topology.get_host(rank), topology.host_count(), topology.get_host(root)}),
          topology, {collective, rank, root, rail_count, algorithm->chains_inside_hosts});
      schedules[rank].chains_partials = !algorithm->sums_in_one_hop;
    }
    return schedules;
  }

  static void expect_verified(const std::vector<int>& hosts, int rail_count) {
    const Collective collective = GetParam().second;
    for (int root = 0; root < (get_info(collective).is_rooted() ? static_cast<int>(hosts.size()) : 1);
         ++root) {
      const std::vector<Schedule> schedules = generate_hierarchical(hosts, root, rail_count);
      for (const bool in_place : {false, true}) {
        ASSERT_EQ(verify_schedules(schedules, {collective, root, in_place, false}), "")
            << testing::PrintToString(hosts) << ", root " << root;
      }
    }
  }
};

INSTANTIATE_TEST_SUITE_P(, InterHostAlgorithms, testing::ValuesIn(list_cases(AlgorithmScope::inter_host)),
                         get_case_name);

std::vector<int> make_distinct_hosts(int host_count) {
  std::vector<int> hosts(host_count);
  std::iota(hosts.begin(), hosts.end(), 0);
  return hosts;
}

TEST_P(InterHostAlgorithms, PassTheVerifier) {
  for (int count = 1; count <= kMaxSmallSize && !HasFailure(); ++count)
    expect_verified(make_distinct_hosts(count), 1);
}

TEST_P(InterHostAlgorithms, PassTheVerifierAtScale) {
  for (int count = kMaxSmallSize + 1; count <= 64 && !HasFailure(); ++count)
    expect_verified(make_distinct_hosts(count), 1);
}

TEST_P(InterHostAlgorithms, PassTheVerifierWithInterleavedUnequalHosts) {
  std::mt19937 random(2);
  for (int iteration = 0; iteration < (RANKFOLD_SHORT_SWEEPS ? 15 : 100) && !HasFailure(); ++iteration) {
    std::vector<int> hosts(3 + random() % 18);
    for (int& host : hosts) host = static_cast<int>(random() % (2 + iteration % 7));
    expect_verified(hosts, 1 + iteration % 4);
  }
}

TEST_P(InterHostAlgorithms, AreRejectedWhenMutated) {
  expect_mutations_fail(generate_hierarchical({0, 1, 2, 0, 3, 4, 1, 0}, 2, 2),
                        {GetParam().second, 2, false, false});
}

TEST(Registry, AllGathersHaveTheExpectedRoundCounts) {
  const std::map<std::string_view, int> rounds{{"pairwise", 1}, {"ring", 11}, {"nhr", 4}, {"h-d_r", 5},
                                               {"nhr_v1", 5},   {"nb", 4},    {"pat", 4}};
  for (const Algorithm& algorithm : get_algorithms(AlgorithmScope::inter_host)) {
    if (algorithm.all_gather == nullptr) continue;
    EXPECT_EQ(algorithm.generate(Collective::all_gather, {0, 12}).rounds, rounds.at(algorithm.name))
        << algorithm.name;
  }
}

std::vector<Schedule> make_all_reduce(std::string_view name, int size) {
  return generate_flat({&select_flat_algorithm(Collective::all_reduce, {}, name), Collective::all_reduce},
                       size, 0);
}

TEST(Verifier, RejectsADifferentReductionOrder) {
  auto schedules = make_all_reduce("one_shot", 3);
  std::swap(schedules[1].steps[1].sources[0], schedules[1].steps[1].sources[2]);
  EXPECT_THAT(verify_schedules(schedules, {Collective::all_reduce}),
              HasSubstr("rank 1 has an incorrect output"));
}

TEST(Verifier, RejectsOverwritingWhatAPeerMayStillRead) {
  auto schedules = make_all_reduce("one_shot", 3);
  schedules[2].steps[1].follows_send = false;
  EXPECT_EQ(verify_schedules(schedules, {Collective::all_reduce, 0, false}), "");
  EXPECT_THAT(verify_schedules(schedules, {Collective::all_reduce, 0, true}),
              HasSubstr("overwrites what it reads"));
}

TEST(Verifier, RejectsADeadlock) {
  auto schedules = make_all_reduce("one_shot", 2);
  for (Schedule& schedule : schedules) schedule.steps[1].round = 1;
  EXPECT_THAT(verify_schedules(schedules, {Collective::all_reduce}), HasSubstr("deadlock"));
}

TEST(Verifier, RejectsReadingUninitializedMemory) {
  auto schedules = make_all_reduce("one_shot", 1);
  schedules[0].steps[0].sources = {kOutput};
  EXPECT_THAT(verify_schedules(schedules, {Collective::all_reduce}), HasSubstr("uninitialized memory"));
}

TEST(Registry, SelectsByMessageSizeAndCacheGroups) {
  const auto select_name = [](const SelectionContext& context) {
    return select_flat_algorithm(Collective::all_reduce, context, "auto").name;
  };
  EXPECT_EQ(select_name({.bytes = 8, .rank_count = 8}), "one_shot");
  EXPECT_EQ(select_name({.bytes = 8, .rank_count = 64, .group_count = 8}), "leaders");
  EXPECT_EQ(select_name({.bytes = kMiB, .rank_count = 64, .group_count = 8}), "sliced");
}

}  // namespace
}  // namespace rankfold
