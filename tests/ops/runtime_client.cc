// A client of librankfold_ops that links libstdc++ dynamically, as users' programs do, while the library has
// a static copy. Checks that heap memory and exceptions cross the boundary in both directions. C++20.
#include <atomic>
#include <cstdio>
#include <cstdlib>

#include "rankfold/ops.hpp"

namespace {

using namespace rankfold::ops;

std::atomic<long> allocation_count;

void expect(bool condition, const char* description) {
  if (condition) return;
  std::fprintf(stderr, "expected that %s\n", description);
  std::_Exit(1);
}

std::string get_kernel_error(const std::function<void(const Launch&)>& kernel) {
  const Operation operation(
      {"custom",
       {"x"},
       [](const Inputs& inputs) { return inputs.all(); },
       [&](const Inputs&, const std::vector<Spec>&) { return Prepared{{{"throw", {}, kernel}}}; },
       std::to_string(preparations())});
  float input = 0;
  float output = 0;
  try {
    Stream stream;
    operation.execute({{&input, {RANKFOLD_FP32, {}}}}, {{&output, {RANKFOLD_FP32, {}}}}, stream);
    stream.synchronize();
  } catch (const rankfold::Error& error) {
    return rankfold_status_name(error.status()) + std::string(": ") + error.what();
  }
  return "";
}

}  // namespace

void* operator new(size_t bytes) {
  ++allocation_count;
  return std::malloc(bytes);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }

int main() {
  const Spec spec{RANKFOLD_FP32, {1000000, 1000000, 1000000}};
  const long count_before = allocation_count;
  expect(to_string(spec) == "fp32[1000000, 1000000, 1000000]", "the library returns a string");
  expect(allocation_count > count_before, "the library uses the program's operator new");

  expect(get_kernel_error([](const Launch&) { throw std::out_of_range("injected"); }) ==
             "internal error: custom, kernel throw: injected",
         "the library catches a standard exception");
  expect(get_kernel_error([](const Launch&) { throw rankfold::Error(RANKFOLD_TIMEOUT, "injected"); }) ==
             "timeout: custom, kernel throw: injected",
         "the library catches a rankfold::Error");
  expect(std::uncaught_exceptions() == 0, "both sides share the count of uncaught exceptions");
}
