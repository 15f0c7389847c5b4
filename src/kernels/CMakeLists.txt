add_engine_module(kernels rankfold_topology)
target_link_libraries(rankfold_kernels PUBLIC highway)
set_source_files_properties(kernels.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON) # Highway includes it once per instruction set.
# Unoptimized kernels are too slow to test.
set_source_files_properties(kernels.cc PROPERTIES SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS $<$<NOT:$<CONFIG:Release>>:-O1>)
if(RANKFOLD_SANITIZE)
  # Instrumenting every instruction set and every vector temporary takes over five minutes. Buffer accesses are still checked.
  set_property(SOURCE kernels.cc APPEND PROPERTY COMPILE_OPTIONS -DHWY_COMPILE_ONLY_STATIC
               "$<$<STREQUAL:${CMAKE_SYSTEM_PROCESSOR},x86_64>:-march=haswell;-maes>"
               -fno-sanitize-address-use-after-scope -fno-sanitize=null,alignment,object-size,pointer-overflow)
endif()
