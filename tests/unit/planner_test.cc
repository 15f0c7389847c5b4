#include "selection/planner.h"

#include <gmock/gmock.h>

#include <numeric>

#include "util/error.h"

namespace rankfold {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

Planner make_planner(int hosts, const char* filter = "auto") {
  std::vector<int> host_ids(hosts);
  std::iota(host_ids.begin(), host_ids.end(), 0);
  Settings settings = Settings::load(nullptr);
  settings.algorithms = filter;
  return {RankTopology(host_ids), std::vector<int>(hosts), false, settings};
}

Planner::Query make_sum_query(size_t bytes, rankfold_type type = RANKFOLD_INT32) {
  return {Collective::all_reduce, bytes, type, Op::sum, 0};
}

TEST(CostModel, MatchesTheTextbookForARingAndATree) {
  const NetworkModel network{1e-3, 1e8};
  std::map<std::string_view, Planner::Estimate> estimates;
  for (const Planner::Estimate& estimate : make_planner(8).estimate_costs(make_sum_query(8'000'000), network))
    estimates.emplace(estimate.algorithm->name, estimate);
  EXPECT_NEAR(estimates.at("ring").seconds, 13e-3 + 1e-3 + 2 * 7 * 1e6 / 1e8, 1e-3);
  EXPECT_EQ(estimates.at("tree").hops, 6);
}

TEST(Planner, SelectsByLatencySizeAndHostCount) {
  Planner planner = make_planner(6);
  EXPECT_EQ(planner.select(make_sum_query(8), 0).algorithm, "one_shot");
  EXPECT_EQ(planner.select(make_sum_query(100'000), 0).algorithm, "pairwise");
  planner.set_network({5e-3, 1e9});
  EXPECT_EQ(planner.select(make_sum_query(100'000), 0).algorithm, "one_shot");
  EXPECT_THAT(std::string(make_planner(256).select(make_sum_query(100'000), 0).algorithm),
              testing::AnyOf("nhr", "h-d_r", "tree"));
}

TEST(Planner, MeasurementsNeverChangeTheOrderOfAFloatSum) {
  for (const int hosts : {3, 8, 100}) {
    for (const size_t bytes : {8, 30'000, 8'000'000}) {
      std::set<std::string_view> orders;
      Planner planner = make_planner(hosts);
      for (const NetworkModel network :
           {NetworkModel{1e-6, 1e11}, NetworkModel{1e-2, 1e10}, NetworkModel{1e-6, 1e6}}) {
        planner.set_network(network);
        const std::string_view name = planner.select(make_sum_query(bytes, RANKFOLD_FP32), 0).algorithm;
        orders.insert(name == "one_shot" ? "pairwise" : name);
      }
      EXPECT_EQ(orders.size(), 1);
    }
  }
}

TEST(AlgorithmFilter, ParsesHcclAndNcclSyntax) {
  const auto get_allowed = [](const char* text, Collective collective = Collective::all_reduce) {
    return AlgorithmFilter(text, "V").get_allowed(collective);
  };
  EXPECT_THAT(get_allowed("level0:NA;level1:H-D_R"), ElementsAre("h-d_r"));
  EXPECT_THAT(get_allowed(" Level0:NA ; level1: pipeline ;level2:ring"), ElementsAre("ring"));
  EXPECT_THAT(get_allowed("level0:fullmesh"), ElementsAre());
  const char* per_collective = "allreduce=level0:NA;level1:NB/reducescatter=level0:NA;level1:NHR_V1";
  EXPECT_THAT(get_allowed(per_collective), ElementsAre("nb"));
  EXPECT_THAT(get_allowed(per_collective, Collective::reduce_scatter), ElementsAre("nhr_v1"));
  EXPECT_THAT(get_allowed(per_collective, Collective::broadcast), ElementsAre());
  EXPECT_THAT(get_allowed("Tree\xef\xbc\x8c Ring"), ElementsAre("ring", "tree"));
  EXPECT_THAT(get_allowed("CollnetChain,NVLS"), ElementsAre("chain", "pairwise"));
  EXPECT_THAT(get_allowed("ring;allreduce:^ring"),
              AllOf(testing::Contains("tree"), testing::Not(testing::Contains("ring"))));
  EXPECT_THAT(get_allowed("ring;allreduce:^ring", Collective::all_gather), ElementsAre("ring"));
  for (const char* invalid : {"rign", "allredux:ring", "level7:ring"}) {
    EXPECT_THAT([&] { get_allowed(invalid); },
                ThrowsMessage<Error>(HasSubstr(std::string("V=\"") + invalid)));
  }
}

TEST(Planner, IgnoresAFilterThatNoAlgorithmSatisfies) {
  EXPECT_EQ(make_planner(4, "Tree").select(make_sum_query(8), 0).algorithm, "tree");
  EXPECT_EQ(
      make_planner(4, "Tree").select({Collective::all_gather, 8, RANKFOLD_INT32, Op::none, 0}, 0).algorithm,
      "pairwise");
}

}  // namespace
}  // namespace rankfold
