# A separate directory, so that it shadows NVIDIA's library only when the user adds it to the library path.
set(nccl_lib lib/rankfold/nccl/lib)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${nccl_lib})

add_library(nccl SHARED collectives.cc comm.cc device_api.cc group.cc init.cc library.cc)
enable_unity_build(nccl)
target_include_directories(nccl PUBLIC include)
target_link_libraries(nccl PRIVATE rankfold Threads::Threads)
target_compile_options(nccl PRIVATE -fno-plt)
# nodelete: the initialization thread of an aborted communicator may still run after dlclose.
target_link_options(nccl PRIVATE LINKER:-z,nodelete ${export_map})
set_target_properties(nccl PROPERTIES SOVERSION 2 INSTALL_RPATH $ORIGIN/../../..)

install(TARGETS nccl DESTINATION ${nccl_lib})
install(DIRECTORY include DESTINATION lib/rankfold/nccl)
