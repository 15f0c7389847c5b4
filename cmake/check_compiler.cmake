if(NOT DEFINED RANKFOLD_MIN_GCC_VERSION)
  set(RANKFOLD_MIN_GCC_VERSION 16)
endif()

# The test is for libstdc++ and not for the compiler's own version, because clang-tidy and libFuzzer need Clang.
include(CheckSourceCompiles)
set(CMAKE_REQUIRED_QUIET ON)
check_source_compiles(CXX "#include <cstddef>
static_assert(_GLIBCXX_RELEASE >= ${RANKFOLD_MIN_GCC_VERSION});
int main() {}" RANKFOLD_COMPILER_IS_SUPPORTED)
if(NOT RANKFOLD_COMPILER_IS_SUPPORTED)
  unset(RANKFOLD_COMPILER_IS_SUPPORTED CACHE)
  message(FATAL_ERROR
          "Rankfold requires GCC ${RANKFOLD_MIN_GCC_VERSION} or newer, but ${CMAKE_CXX_COMPILER} is "
          "${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}. ${toolchain_advice}")
endif()
