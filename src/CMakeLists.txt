# Adds the current directory as the static library rankfold_<name>, linked to the remaining arguments.
# Its include path holds only itself and those dependencies, so any other engine header fails to compile.
function(add_engine_module name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
  add_library(rankfold_${name} STATIC ${sources})
  enable_unity_build(rankfold_${name} PRECOMPILED_BY engine_headers)
  set(include_directory ${CMAKE_CURRENT_BINARY_DIR}/include)
  file(MAKE_DIRECTORY ${include_directory})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${include_directory}/${name} SYMBOLIC)
  target_include_directories(rankfold_${name} PUBLIC ${include_directory})
  target_link_libraries(rankfold_${name} PUBLIC ${ARGN})
endfunction()

# A fused multiply-add rounds differently, and not every processor has one.
add_compile_options(-ffp-contract=off -fno-plt $<$<STREQUAL:${CMAKE_SYSTEM_PROCESSOR},x86_64>:-mprfchw>)

add_precompiled_headers(engine_headers <nlohmann/json.hpp>)

# In dependency order.
foreach(module util config core topology kernels memory schedule algorithms selection net transport bootstrap fault
        executor trace comm stream p2p cuda diagnostics api)
  add_subdirectory(${module})
endforeach()

add_library(rankfold SHARED)
add_library(Rankfold::rankfold ALIAS rankfold)
target_sources(rankfold PRIVATE $<TARGET_OBJECTS:rankfold_api>)
target_link_libraries(rankfold PRIVATE rankfold_api)
target_include_directories(rankfold PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
# nodelete: its threads and fork handlers outlive a dlclose.
target_link_options(rankfold PRIVATE LINKER:-z,nodelete ${export_map})
set_target_properties(rankfold PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
