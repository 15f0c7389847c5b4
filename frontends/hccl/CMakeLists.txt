# A separate directory, so that these shadow a vendor's libraries only when the user adds it to the library path.
set(hccl_lib lib/rankfold/hccl/lib64)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${hccl_lib})
set(CMAKE_INSTALL_RPATH "$ORIGIN;$ORIGIN/../../..")

add_library(acl_rt SHARED acl_device.cc acl_memory.cc acl_stream.cc acl_virtual_memory.cc)
add_library(hccl SHARED hccl_collectives.cc hccl_comm.cc)
add_library(msprofiler SHARED profiler.cc)
foreach(library acl_rt hccl msprofiler)
  enable_unity_build(${library})
  target_include_directories(${library} PUBLIC include)
  target_link_libraries(${library} PRIVATE rankfold)
  target_compile_options(${library} PRIVATE -fno-plt)
  target_link_options(${library} PRIVATE ${export_map})
endforeach()
target_link_libraries(hccl PUBLIC acl_rt)
target_link_libraries(msprofiler PUBLIC acl_rt)

# libascendcl.so is the legacy name. A symlink makes both names share one runtime.
file(MAKE_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
file(CREATE_LINK libacl_rt.so ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libascendcl.so SYMBOLIC)

install(TARGETS acl_rt hccl msprofiler DESTINATION ${hccl_lib})
install(FILES ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libascendcl.so DESTINATION ${hccl_lib})
install(DIRECTORY include DESTINATION lib/rankfold/hccl)
