# Three translation units, since each one pays for instantiating std::format, nlohmann::json or CLI11.
# The linker keeps the first copy of an inline function, so they are linked from most to least optimized.
file(GLOB_RECURSE remaining_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cc)
add_executable(rankfold_command)

# Compiles the remaining sources that match `include_regex` but not `exclude_regex` as the object library `name`.
function(add_tool_objects name optimization include_regex exclude_regex)
  set(sources ${remaining_sources})
  list(FILTER sources INCLUDE REGEX ${include_regex})
  list(FILTER sources EXCLUDE REGEX ${exclude_regex})
  list(REMOVE_ITEM remaining_sources ${sources})
  add_library(${name} OBJECT ${sources})
  enable_unity_build(${name})
  target_compile_options(${name} PRIVATE $<$<CONFIG:Release>:${optimization}>)
  target_include_directories(${name} PRIVATE .)
  target_link_libraries(${name} PRIVATE rankfold CLI11::CLI11 nlohmann_json::nlohmann_json PkgConfig::hwloc)
  target_sources(rankfold_command PRIVATE $<TARGET_OBJECTS:${name}>)
  return(PROPAGATE remaining_sources)
endfunction()

# Code that runs between timestamps, or fills and verifies buffers.
add_tool_objects(tools_timed -O2 "^(bench/.*|tune/tune\\.cc)$" "options\\.cc$")
# Parsers and writers of result and trace files, which can be large.
add_tool_objects(tools_files -O1 "^(compare|report|results|trace|tune)/|^(env|files|text)\\.cc$" "^$")
# Flag parsing, doctor and status.
add_tool_objects(tools_commands -O0 "." "^$")

set_target_properties(rankfold_command PROPERTIES OUTPUT_NAME rankfold INSTALL_RPATH $ORIGIN/../lib)
target_link_libraries(rankfold_command PRIVATE rankfold PkgConfig::hwloc)
install(TARGETS rankfold_command DESTINATION bin)

# The report template and Chart.js are embedded in the binary, so that reports work offline.
find_file(RANKFOLD_CHART_JS NAMES chart.umd.min.js chart.umd.js chart.min.js PATH_SUFFIXES share/javascript/chart.js
          DOC "Chart.js 3 or 4, as one script; Debian's package is libjs-chart.js" REQUIRED)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS report/page.html report/page.js ${RANKFOLD_CHART_JS})
file(READ ${RANKFOLD_CHART_JS} chart_js)
file(READ report/page.js page_js)
file(READ report/page.html page)
string(CONFIGURE "${page}" page @ONLY)
configure_file(report/report_page.h.in generated/report_page.h @ONLY)
target_include_directories(tools_files SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)

# Symbolic links with the program names of HCCL Test and nccl-tests. main() dispatches on argv[0].
file(MAKE_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
set(common_tests all_gather all_reduce alltoall alltoallv broadcast reduce reduce_scatter scatter)
set(hccl_programs ${common_tests} all_gatherv alltoallvc reduce_scatterv)
set(nccl_programs ${common_tests} gather hypercube sendrecv)
list(TRANSFORM hccl_programs APPEND _test)
list(TRANSFORM nccl_programs APPEND _perf)
foreach(program ${hccl_programs} ${nccl_programs})
  file(CREATE_LINK rankfold ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${program} SYMBOLIC)
  install(FILES ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${program} DESTINATION bin)
endforeach()
