// Tests the operator framework and its settings. tests/python/test_ops.py compares each operation with
// PyTorch.
#include "rankfold/ops.hpp"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <cstring>
#include <future>
#include <random>

#include "api/job.h"
#include "environment.h"
#include "ops/workspace.h"

namespace {

using namespace rankfold::ops;
using Floats = std::vector<float>;

// The tests use one OpenMP thread, because ThreadSanitizer does not understand OpenMP's synchronization.
extern "C" void omp_set_num_threads(int count);
class Ops : public testing::Test {
  void SetUp() override { omp_set_num_threads(1); }
};

Tensor make_tensor(Floats& values, Shape shape = {}) {
  return {values.data(), {RANKFOLD_FP32, shape.empty() ? Shape{values.size()} : std::move(shape)}};
}

Floats make_random_floats(size_t count, unsigned seed) {
  std::mt19937 random(seed);
  Floats values(count);
  for (float& value : values) value = std::normal_distribution<float>()(random);
  return values;
}

Floats execute_operation(const Operation& operation, const std::vector<Tensor>& inputs) {
  std::vector<Spec> specs(inputs.size());
  std::transform(inputs.begin(), inputs.end(), specs.begin(), [](const Tensor& input) { return input.spec; });
  const Spec spec = operation.infer_shapes(specs)[0];
  Floats result(spec.count());
  Stream stream(false);
  operation.execute(inputs, {{result.data(), spec}}, stream);
  return result;
}

// Returns an operation that runs `kernels` and then copies its input to its output.
Operation make_custom_operation(const std::string& name, const std::vector<Kernel>& kernels,
                                size_t scratch_bytes = 0) {
  return Operation({name,
                    {"x"},
                    [](const Inputs& in) { return in.all(); },
                    [=](const Inputs& in, const std::vector<Spec>& /*out*/) {
                      Prepared prepared{kernels, scratch_bytes};
                      prepared.kernels.push_back({"copy", {}, [bytes = in[0].bytes()](const Launch& launch) {
                                                    std::memcpy(launch.outputs[0], launch.inputs[0], bytes);
                                                  }});
                      return prepared;
                    }});
}

Operation make_chain(const std::vector<Operation>& parts, bool is_fused = false) {
  Graph graph("chain");
  std::vector values{graph.input("x")};
  for (const Operation& part : parts) values = graph.add(part, values);
  return graph.build(values, is_fused);
}

RC_GTEST_PROP(Workspace, LiveTensorsNeverOverlap, ()) {
  std::vector<Lifetime> lifetimes(*rc::gen::inRange(1, 120));
  size_t step = 0;
  for (Lifetime& lifetime : lifetimes) {
    step += *rc::gen::inRange(0, 3);
    lifetime = {*rc::gen::inRange<size_t>(0, 5000), step, step + *rc::gen::inRange(0, 12)};
  }
  const size_t max_bytes = plan_workspace(lifetimes, AllocationPolicy::no_reuse).bytes;
  for (int policy = 0; policy < 4; ++policy) {
    const WorkspaceLayout layout = plan_workspace(lifetimes, static_cast<AllocationPolicy>(policy));
    RC_ASSERT(layout.bytes <= max_bytes);
    for (size_t a = 0; a < lifetimes.size(); ++a) {
      const size_t end = layout.offsets[a] + lifetimes[a].bytes;
      RC_ASSERT(layout.offsets[a] % kAlignment == 0U && end <= layout.bytes);
      for (size_t b = a + 1; b < lifetimes.size() && lifetimes[b].first <= lifetimes[a].last; ++b)
        RC_ASSERT(end <= layout.offsets[b] || layout.offsets[b] + lifetimes[b].bytes <= layout.offsets[a]);
    }
  }
}

TEST(Workspace, EachPolicyImprovesOnThePreviousOne) {
  const std::vector<Lifetime> lifetimes{{128, 0, 0}, {64, 1, 1}, {64, 1, 1}, {192, 2, 2}};
  const std::array<size_t, 4> expected{448, 384, 320, 192};
  for (int policy = 0; policy < 4; ++policy)
    EXPECT_EQ(plan_workspace(lifetimes, static_cast<AllocationPolicy>(policy)).bytes, expected[policy]);
}

TEST_F(Ops, NestedGraphsGiveOneResultUnderEveryWorkspaceAlgorithm) {
  std::vector<size_t> sizes;
  for (const char* algorithm : {"0", "1", "2", "3"}) {
    const ScopedEnv variable("ATB_WORKSPACE_MEM_ALLOC_ALG_TYPE", algorithm);
    Floats two{2};
    Graph graph("triple");
    const Graph::Value x = graph.input("x");
    const Graph::Value doubled =
        graph.add(elementwise(Arithmetic::multiply), {x, graph.constant(make_tensor(two))})[0];
    const Operation triple = graph.build(graph.add(elementwise(Arithmetic::add), {doubled, x}));
    const Operation nested = make_chain({triple, make_chain({triple, triple}), triple});

    Floats input = make_sequence<Floats>(1000, 1);
    Floats output(1000);
    HeapVector<std::byte> workspace(sizes.emplace_back(nested.setup({make_tensor(input).spec})));
    Stream stream;
    nested.execute({make_tensor(input)}, {make_tensor(output)}, stream, workspace);
    stream.synchronize();
    EXPECT_EQ(output, make_sequence<Floats>(1000, 81));
  }
  EXPECT_GT(sizes[0], 7 * 4000);
  for (const size_t size : {sizes[1], sizes[2], sizes[3]}) EXPECT_LT(size, 5 * 4000);
}

TEST_F(Ops, ArgumentErrorsNameTheOperationAndTheTensor) {
  Floats x(6);
  Floats y(6);
  Stream stream;
  const auto get_execute_error = [&](const Operation& operation, const std::vector<Tensor>& inputs,
                                     const Tensor& output, std::span<std::byte> workspace = {}) {
    return format_result([&] { operation.execute(inputs, {output}, stream, workspace); });
  };
  HeapVector<std::byte> small_workspace(8);
  EXPECT_THAT(get_execute_error(linear(), {make_tensor(x, {2, 3}), make_tensor(x, {3, 2})}, make_tensor(y)),
              HasSubstr("linear: `weight` is fp32[3, 2], but must be fp32[3, 3]"));
  EXPECT_THAT(get_execute_error(linear(), {make_tensor(x)}, make_tensor(y)),
              HasSubstr("linear takes 2 input(s), not 1: x, weight"));
  EXPECT_THAT(get_execute_error(gelu(), {make_tensor(x)}, make_tensor(y, {5})),
              HasSubstr("gelu: output 0 is fp32[5], but must be fp32[6]"));
  EXPECT_THAT(get_execute_error(gelu(), {make_tensor(x)}, make_tensor(x)),
              HasSubstr("gelu: output 0 overlaps"));
  EXPECT_THAT(get_execute_error(gelu(), {{nullptr, make_tensor(x).spec}}, make_tensor(y)),
              HasSubstr("`x` is NULL"));
  EXPECT_THAT(get_execute_error(gelu(), {make_tensor(x, {SIZE_MAX, 2})}, make_tensor(y)),
              HasSubstr("exceeds the limit of 2^48 elements"));
  EXPECT_THAT(get_execute_error(gelu(), {make_tensor(x)}, make_tensor(y), small_workspace),
              HasSubstr("the workspace needs 64 bytes"));
  EXPECT_THAT(get_execute_error(make_chain({make_custom_operation("same", {}), gelu()}),
                                {{x.data(), {RANKFOLD_INT32, {6}}}}, make_tensor(y)),
              HasSubstr("chain, step 2: gelu: `x` is int32[6], but must be fp32 or bf16"));
  EXPECT_THAT(format_result([] { make_chain({}); }), HasSubstr("output 0 must be the result"));
  EXPECT_THAT(format_result([] { Graph("g").add(gelu(), {7}); }),
              HasSubstr("`x` of gelu is not a value of this graph"));
}

TEST_F(Ops, InvalidSettingFailsOnlyTheOperators) {
  const ScopedEnv invalid_variable("TASK_QUEUE_ENABLE", "3");
  EXPECT_THAT(format_result([] { const Stream stream; }),
              HasSubstr("TASK_QUEUE_ENABLE=\"3\" is not allowed"));
  Job{1}.run([](Comm& comm) { verify_all_reduce(comm, 3); });
}

TEST_F(Ops, QueueSettingsSelectTheLaunchAndSetupThreads) {
  struct Case {
    const char* level;
    const char* blocking;
    bool is_queued;
    uint64_t setups_on_queue;
  };
  std::thread::id launch_thread;
  for (const Case& test_case :
       {Case{"0", "0", false, 0}, {"", "", true, 0}, {"2", "0", true, 1}, {"2", "1", false, 0}}) {
    const ScopedEnv level("TASK_QUEUE_ENABLE", test_case.level);
    const ScopedEnv blocking("ASCEND_LAUNCH_BLOCKING", test_case.blocking);
    Floats input{1, 2};
    Floats output(2);
    Stream stream;
    make_custom_operation("record_thread",
                          {{"note", {}, [&](const Launch&) { launch_thread = std::this_thread::get_id(); }}})
        .execute({make_tensor(input)}, {make_tensor(output)}, stream);
    if (test_case.is_queued) stream.synchronize();
    EXPECT_EQ(output, input);
    EXPECT_EQ(launch_thread != std::this_thread::get_id(), test_case.is_queued);
    EXPECT_EQ(stream.statistics().setups_on_queue, test_case.setups_on_queue);
  }
}

TEST_F(Ops, QueuedCallIsAsynchronousAndItsErrorCancelsLaterCalls) {
  static std::promise<void> unblock;
  const Operation failing = make_custom_operation("late", {{"fail", {}, [](const Launch&) {
                                                              unblock.get_future().wait();
                                                              throw std::runtime_error("injected");
                                                            }}});
  Floats input{1, 2};
  Floats output(2);
  Stream stream;
  failing.execute({make_tensor(input)}, {make_tensor(output)}, stream);
  gelu().execute({make_tensor(input)}, {make_tensor(output)}, stream);
  unblock.set_value();
  EXPECT_THAT(format_result([&] { stream.synchronize(); }), HasSubstr("late, kernel fail: injected"));
  EXPECT_EQ(output, Floats(2));
  make_custom_operation("same", {}).execute({make_tensor(input)}, {make_tensor(output)}, stream);
  stream.synchronize();
  EXPECT_EQ(output, input);
}

TEST_F(Ops, SyncSettingsSynchronizeAtTheirGranularity) {
  const Operation two_kernels = make_custom_operation("two", {{"nothing", {}, [](const Launch&) {}}});
  const Operation graph = make_chain({make_chain({two_kernels, two_kernels}, true), two_kernels});
  const Operation failing = make_custom_operation(
      "failing", {{"fail", {}, [](const Launch&) { throw std::runtime_error("injected"); }}});
  for (const auto& [level, expected_count] : {std::pair{"KERNEL", 6}, {"RUNNER", 3}, {"OPERATION", 2}}) {
    const std::string name = std::string("ATB_STREAM_SYNC_EVERY_") + level + "_ENABLE";
    const ScopedEnv variable(name.c_str(), "1");
    Floats input{1, 2};
    Floats output(2);
    Stream stream;
    graph.execute({make_tensor(input)}, {make_tensor(output)}, stream);
    EXPECT_EQ(output, input);
    EXPECT_EQ(stream.statistics().synchronizations, expected_count);
    EXPECT_THAT(format_result([&] {
                  make_chain({graph, failing}).execute({make_tensor(input)}, {make_tensor(output)}, stream);
                }),
                HasSubstr("chain, step 4: failing, kernel fail: injected"));
  }
}

TEST_F(Ops, KernelCachesRespectTheirCapacity) {
  const auto count_preparations = [](const std::string& local, const std::string& global) {
    const ScopedEnv local_count("ATB_OPSRUNNER_KERNEL_CACHE_LOCAL_COUNT", local);
    const ScopedEnv global_count("ATB_OPSRUNNER_KERNEL_CACHE_GLOBAL_COUNT", global);
    const std::string name = "cached " + local + global;
    const uint64_t before = preparations();
    for (int runner = 0; runner < 2; ++runner) {
      const Operation operation = make_custom_operation(name, {});
      for (size_t call = 0; call < 12; ++call) operation.setup({{RANKFOLD_FP32, {call % 3}}});
    }
    return preparations() - before;
  };
  EXPECT_EQ(count_preparations("2", "2"), 24);
  EXPECT_EQ(count_preparations("3", "1"), 6);
  EXPECT_EQ(count_preparations("1", "3"), 3);
}

TEST_F(Ops, CompareTilingDetectsScratchOverrun) {
  const Operation overrunning = make_custom_operation(
      "overrunning", {{"overrun", {}, [](const Launch& launch) { std::memset(launch.scratch, 7, 65); }}}, 64);
  Floats input{1, 2};
  EXPECT_EQ(execute_operation(overrunning, {make_tensor(input)}), input);
  const ScopedEnv variable("ATB_COMPARE_TILING_EVERY_KERNEL", "1");
  EXPECT_THAT(format_result([&] { execute_operation(overrunning, {make_tensor(input)}); }),
              HasSubstr("overrunning, kernel overrun: its tiling was overwritten"));
  EXPECT_EQ(execute_operation(make_custom_operation("same", {}), {make_tensor(input)}), input);
}

TEST_F(Ops, SummationOrderIsFixedWithoutShuffleK) {
  constexpr size_t kDepth = 1003;
  Floats row = make_random_floats(kDepth, 1);
  Floats column = make_random_floats(kDepth, 2);
  const auto compute_products = [&](size_t rows, size_t columns) {
    Floats x;
    Floats weight;
    for (size_t copy = 0; copy < rows; ++copy) x.insert(x.end(), row.begin(), row.end());
    for (size_t copy = 0; copy < columns; ++copy) weight.insert(weight.end(), column.begin(), column.end());
    return execute_operation(linear(),
                             {make_tensor(x, {rows, kDepth}), make_tensor(weight, {columns, kDepth})});
  };
  const float single_result = compute_products(1, 1)[0];
  EXPECT_NEAR(single_result, std::inner_product(row.begin(), row.end(), column.begin(), 0.0), 1e-3);
  EXPECT_THAT(compute_products(400, 39), testing::Each(testing::FloatNear(single_result, 1e-3)));
  const ScopedEnv variable("ATB_MATMUL_SHUFFLE_K_ENABLE", "0");
  EXPECT_THAT(compute_products(400, 39), testing::Each(single_result));
}

TEST_F(Ops, QuantizeMinimumFollowsItsSetting) {
  for (const auto& [value, expected_minimum] : {std::pair{"0", -128}, {"1", -127}}) {
    const ScopedEnv setting("ASDOPS_QUANT_MIN_NEG_127", value);
    Floats input{-1000, 5, 1000};
    Floats scale{2};
    std::vector<int8_t> output(3);
    Stream stream(false);
    quantize().execute({make_tensor(input), make_tensor(scale)}, {{output.data(), {RANKFOLD_INT8, {3}}}},
                       stream);
    EXPECT_THAT(output, testing::ElementsAre(expected_minimum, 2, 127));
  }
}

// The values are small integers, so the sums are exact.
void expect_linear_all_reduce_is_correct(const Comm& comm, size_t rows, size_t factor) {
  omp_set_num_threads(1);
  constexpr size_t kColumns = 700;
  Floats x = make_sequence<Floats>(rows, comm.rank() + 1);
  Floats weight = make_sequence<Floats>(kColumns, factor);
  Floats expected;
  for (size_t row = 1; row <= rows; ++row) {
    const Floats expected_row =
        make_sequence<Floats>(kColumns, row * factor * comm.size() * (comm.size() + 1) / 2);
    expected.insert(expected.end(), expected_row.begin(), expected_row.end());
  }
  EXPECT_TRUE(execute_operation(linear_all_reduce(comm.get()),
                                {make_tensor(x, {rows, 1}), make_tensor(weight, {kColumns, 1})}) == expected);
}

TEST_F(Ops, TiledLinearAllReduceIsCorrectAcrossHosts) {
  make_multi_host_job({0, 1, 0}).run([](Comm& comm) { expect_linear_all_reduce_is_correct(comm, 203, 1); });
}

TEST_F(Ops, DomainsUseSeparatePortsAndRunConcurrently) {
  const std::array variables{ScopedEnv("RANKFOLD_SECRET", "test"), ScopedEnv("LCCL_PARALLEL", "1"),
                             ScopedEnv("LCCL_DETERMINISTIC", "1"), ScopedEnv("RANKFOLD_DETERMINISTIC", "1"),
                             ScopedEnv("LCAL_COMM_ID", "127.0.0.1:4000")};
  run_ranks(4, RankMode::threads, [](int thread) {
    const int domain = thread / 2 * 3;
    Comm comm;
    if (thread % 2 == 0) {
      comm = join_domain(0, 2, domain);
    } else {  // Rank 1 connects to the expected port explicitly.
      Job{2}.with_config(
          {"RANKFOLD_COMM_ID=127.0.0.1:" + std::to_string(4000 + domain)},
          [&](const rankfold_config* config) { comm = Comm(rankfold::unique_id(config), 1, 2, config); });
    }
    for (int call = 0; call < 20; ++call) expect_linear_all_reduce_is_correct(comm, 3, domain + 1);
  });
  EXPECT_THAT(format_result([] { join_domain(0, 1, 65000); }), HasSubstr("base port 4000 exceeds 65535"));
  const ScopedEnv invalid_variable("LCAL_COMM_ID", "localhost");
  EXPECT_THAT(format_result([] { join_domain(0, 1); }),
              HasSubstr("LCAL_COMM_ID=\"localhost\" is not allowed"));
}

TEST_F(Ops, NameSuffixIsolatesJobsOnOneHost) {
  const ScopedEnv secret("RANKFOLD_SECRET", "test");
  run_ranks(4, RankMode::processes, [](int process) {
    const int job = process % 2;
    const ScopedEnv suffix("ATB_SHARE_MEMORY_NAME_SUFFIX", "job" + std::to_string(job));
    expect_linear_all_reduce_is_correct(join_domain(process / 2, 2), 3, job + 1);
  });
}

}  // namespace
