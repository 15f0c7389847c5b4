# Library headers and their templates take most of the compile time. These measures compile them less often.

add_library(extern_format STATIC ${CMAKE_CURRENT_LIST_DIR}/extern_format.cc)

# Compiles `target` as one translation unit, or one per UNITY_GROUP if its sources set that.
# Names in anonymous namespaces must therefore be unique within a unit.
# PRECOMPILED_BY names a target of add_precompiled_headers() with the same compiler flags.
function(enable_unity_build target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" PRECOMPILED_BY "")
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${RANKFOLD_UNITY} UNITY_BUILD_MODE GROUP
                        UNITY_BUILD_CODE_BEFORE_INCLUDE "// NOLINTNEXTLINE(bugprone-suspicious-include)")
  get_target_property(sources ${target} SOURCES)
  foreach(source ${sources})
    get_source_file_property(group ${source} UNITY_GROUP)
    if(NOT group)
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP all)
    endif()
  endforeach()
  target_link_libraries(${target} PRIVATE $<BUILD_INTERFACE:extern_format>)
  if(arg_PRECOMPILED_BY AND NOT CMAKE_DISABLE_PRECOMPILE_HEADERS)
    target_precompile_headers(${target} REUSE_FROM ${arg_PRECOMPILED_BY})
  else()
    target_compile_options(${target} PRIVATE -include${CMAKE_CURRENT_FUNCTION_LIST_DIR}/extern_format.h)
  endif()
endfunction()

# Adds `target`, which precompiles the common standard headers and the headers in the remaining arguments.
function(add_precompiled_headers target)
  file(CONFIGURE OUTPUT ${target}.cc CONTENT "")
  add_library(${target} OBJECT ${CMAKE_CURRENT_BINARY_DIR}/${target}.cc)
  target_precompile_headers(${target} PRIVATE ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/extern_format.h <algorithm> <chrono>
                            <filesystem> <fstream> <functional> <list> <map> <memory> <mutex> <set> <thread> ${ARGN})
endfunction()
