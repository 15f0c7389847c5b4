set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_executable(costs EXCLUDE_FROM_ALL costs.cc ${PROJECT_SOURCE_DIR}/tools/bench/local_ranks.cc)
target_include_directories(costs PRIVATE ${PROJECT_SOURCE_DIR}/tools)
target_link_libraries(costs PRIVATE rankfold PkgConfig::hwloc)

# program.py compiles these sources for each MPI baseline. This target gives clang-tidy their compile commands.
add_library(comparison_sources OBJECT EXCLUDE_FROM_ALL comparison/cell.cc comparison/fork_launcher.cc comparison/main.cc
            comparison/rankfold_library.cc)
target_include_directories(comparison_sources PRIVATE ${PROJECT_SOURCE_DIR}/tools)
target_link_libraries(comparison_sources PRIVATE rankfold hccl nccl)
pkg_check_modules(mpich QUIET mpich)
if(mpich_FOUND)
  target_sources(comparison_sources PRIVATE comparison/mpi_launcher.cc)
  target_include_directories(comparison_sources SYSTEM PRIVATE ${mpich_INCLUDE_DIRS})
endif()
