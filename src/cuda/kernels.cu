#include "cuda/reduce.h"

using namespace rankfold::cuda;

#define DEFINE_KERNEL(name, ...)                                                        \
  extern "C" __global__ void __launch_bounds__(kThreadsPerBlock)                        \
      rankfold_##name(const __grid_constant__ KernelArguments arguments) {              \
    reduce<__VA_ARGS__>(arguments, size_t{blockIdx.x} * kThreadsPerBlock + threadIdx.x, \
                        size_t{gridDim.x} * kThreadsPerBlock);                          \
  }

RANKFOLD_FOR_EACH_FORMAT(DEFINE_KERNEL)
