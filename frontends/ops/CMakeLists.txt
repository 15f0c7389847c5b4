find_package(OpenMP REQUIRED COMPONENTS CXX)
find_library(RANKFOLD_DNNL dnnl REQUIRED) # Its own CMake package requires the OpenCL headers.
file(GLOB ops_sources CONFIGURE_DEPENDS *.cc)

add_library(rankfold_ops SHARED ${ops_sources})
enable_unity_build(rankfold_ops)
add_library(Rankfold::ops ALIAS rankfold_ops)
target_include_directories(rankfold_ops PRIVATE .)
target_link_libraries(rankfold_ops PUBLIC rankfold PRIVATE highway OpenMP::OpenMP_CXX
                      Threads::Threads ${RANKFOLD_DNNL})
target_compile_features(rankfold_ops PUBLIC cxx_std_20)
set_source_files_properties(simd.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON) # Highway includes it once per instruction set.
target_compile_options(rankfold_ops PRIVATE -ffp-contract=off -fno-math-errno -fno-trapping-math)
target_link_options(rankfold_ops PRIVATE ${export_map})
if(NOT RANKFOLD_SANITIZE) # Sanitized builds link libstdc++ dynamically.
  add_library(cxx_runtime_stub MODULE cxx_runtime_stub.c)
  set_target_properties(cxx_runtime_stub PROPERTIES LINK_OPTIONS "-nostdlib;LINKER:-soname,libstdc++.so.6"
                        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  add_dependencies(rankfold_ops cxx_runtime_stub)
  target_link_libraries(rankfold_ops PRIVATE $<TARGET_FILE:cxx_runtime_stub>)
endif()
set_target_properties(rankfold_ops PROPERTIES SOVERSION 0 EXPORT_NAME ops INSTALL_RPATH $ORIGIN)
install(TARGETS rankfold_ops EXPORT Rankfold DESTINATION lib)
