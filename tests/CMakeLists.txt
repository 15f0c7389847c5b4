find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)
include(GoogleTest)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
string(COMPARE NOTEQUAL "${RANKFOLD_SANITIZE}" "" sanitized)

# The shared helpers hold the per-element loops, so they are optimized in every build type.
add_library(test_support OBJECT reference.cc api/job.cc api/random_collective.cc)
enable_unity_build(test_support)
target_include_directories(test_support PUBLIC . ${PROJECT_SOURCE_DIR}/include)
target_compile_options(test_support PRIVATE -O2 PUBLIC -ffp-contract=off)
target_link_libraries(test_support PUBLIC GTest::gmock)

# MANUAL: the program needs a virtual machine, so CTest does not run it.
# UNOPTIMIZED: its loops are all in test_support, so -O0 halves the compile time and costs little run time.
function(add_test_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "MANUAL;UNOPTIMIZED" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${arg_SOURCES})
  enable_unity_build(${name})
  target_compile_definitions(${name} PRIVATE RANKFOLD_SANITIZED=${sanitized})
  target_compile_options(${name} PRIVATE $<$<CONFIG:Release>:$<IF:$<BOOL:${arg_UNOPTIMIZED}>,-O0,-O1>>)
  target_link_libraries(${name} PRIVATE test_support ${arg_LIBRARIES} GTest::gmock_main)
  if(arg_MANUAL)
    set_target_properties(${name} PROPERTIES EXCLUDE_FROM_ALL ON)
    return()
  endif()
  # Each test gets a network namespace of its own.
  set_target_properties(${name} PROPERTIES TEST_LAUNCHER ${PROJECT_SOURCE_DIR}/scripts/isolated.sh)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
                       PROPERTIES TIMEOUT 300 ENVIRONMENT RC_PARAMS=seed=1)
endfunction()

file(GLOB unit_sources CONFIGURE_DEPENDS unit/*_test.cc)
add_test_program(unit_tests SOURCES ${unit_sources} LIBRARIES rankfold_api rapidcheck)
# Sanitizers and emulation get shorter sweeps.
target_compile_definitions(unit_tests PRIVATE RANKFOLD_SHORT_SWEEPS=$<OR:${sanitized},$<BOOL:${CMAKE_CROSSCOMPILING}>>)
target_compile_definitions(unit_tests PRIVATE $<${sanitized}:HWY_COMPILE_ONLY_STATIC>) # As src/kernels is.

file(GLOB api_sources CONFIGURE_DEPENDS api/*_test.cc)
list(FILTER api_sources EXCLUDE REGEX allocations)
add_test_program(api_tests UNOPTIMIZED SOURCES ${api_sources} LIBRARIES rankfold hccl msprofiler nccl)

# These run on a GPU when LD_LIBRARY_PATH leads to NVIDIA's driver, and otherwise on the emulator.
if(CUDAToolkit_FOUND)
  add_library(cuda_emulator SHARED cuda/emulator.cc)
  set_target_properties(cuda_emulator PROPERTIES OUTPUT_NAME cuda SOVERSION 1 CXX_VISIBILITY_PRESET default
                        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/emulated)
  target_include_directories(cuda_emulator PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_include_directories(cuda_emulator SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
  target_compile_options(cuda_emulator PRIVATE -O1 -ffp-contract=off -fno-strict-aliasing)
  add_test_program(cuda_tests UNOPTIMIZED SOURCES cuda/cuda_test.cc LIBRARIES rankfold nccl cuda_emulator)
endif()

if(RANKFOLD_OPS)
  add_test_program(ops_tests SOURCES ops/ops_test.cc ${PROJECT_SOURCE_DIR}/frontends/ops/workspace.cc LIBRARIES rankfold_ops rapidcheck gomp)
  target_include_directories(ops_tests PRIVATE ${PROJECT_SOURCE_DIR}/frontends)
  if(NOT RANKFOLD_SANITIZE)
    # It uses the shared libstdc++, as oneDNN does: oneDNN binds to an executable's instances of std::call_once.
    set_target_properties(ops_tests PROPERTIES LINK_OPTIONS "")
    # A client with the shared libstdc++, while the library has its own.
    add_executable(ops_runtime_client ops/runtime_client.cc)
    set_target_properties(ops_runtime_client PROPERTIES LINK_OPTIONS "" CXX_STANDARD 20)
    target_link_libraries(ops_runtime_client PRIVATE rankfold_ops)
    add_test(NAME ops_runtime_client COMMAND ${PROJECT_SOURCE_DIR}/scripts/isolated.sh $<TARGET_FILE:ops_runtime_client>)
  endif()
endif()

add_test_program(rdma_tests MANUAL SOURCES rdma/rdma_test.cc LIBRARIES rankfold)

if(NOT RANKFOLD_SANITIZE) # Sanitizers interpose malloc themselves.
  add_test_program(allocation_tests UNOPTIMIZED SOURCES api/allocations_test.cc LIBRARIES rankfold)
endif()

# They test the tree that build/release installs.
if(NOT RANKFOLD_SANITIZE)
  file(GLOB cli_tests CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} cli/test_*.py)
  foreach(file ${cli_tests})
    add_test(NAME ${file} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} COMMAND ${PROJECT_SOURCE_DIR}/scripts/isolated.sh
             /usr/bin/python3 -B -m pytest -q -m "not torchrun" tests/${file})
  endforeach()
endif()

# The command-line tests compile these themselves. This target gives clang-tidy their flags.
file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.c)
add_library(cli_programs OBJECT EXCLUDE_FROM_ALL ${cli_sources})
target_link_libraries(cli_programs PRIVATE rankfold hccl nccl)

if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  add_executable(fuzz_parsers EXCLUDE_FROM_ALL fuzz/parsers.cc)
  target_link_libraries(fuzz_parsers PRIVATE rankfold_api extern_format)
  target_link_options(fuzz_parsers PRIVATE -fsanitize=fuzzer)
endif()
