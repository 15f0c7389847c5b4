add_engine_module(cuda rankfold_stream)

# The kernels are embedded and the driver is loaded at run time, so no CUDA library is linked.
if(CUDAToolkit_FOUND)
  set(fatbin ${CMAKE_CURRENT_BINARY_DIR}/kernels.fatbin)
  # nvcc 13.0 rejects GCC 16 as its host compiler, which it needs only to preprocess the device code.
  find_program(RANKFOLD_CUDA_HOST_COMPILER NAMES g++-15 g++-14 g++-13 g++-12 g++-11 g++ REQUIRED
               DOC "A host compiler that nvcc supports")
  add_custom_command(OUTPUT ${fatbin} DEPENDS kernels.cu DEPFILE ${fatbin}.d
                     COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -ccbin ${RANKFOLD_CUDA_HOST_COMPILER} -std=c++20 -fatbin
                             -fmad=false -Werror all-warnings -MD -MF ${fatbin}.d
                             -gencode arch=compute_75,code=compute_75 -gencode arch=compute_90,code=sm_90
                             -I${PROJECT_SOURCE_DIR}/include -I${PROJECT_SOURCE_DIR}/src -o ${fatbin}
                             ${CMAKE_CURRENT_SOURCE_DIR}/kernels.cu)
  target_include_directories(rankfold_cuda SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  set_source_files_properties(driver.cc PROPERTIES OBJECT_DEPENDS ${fatbin} COMPILE_DEFINITIONS RANKFOLD_FATBIN="${fatbin}")
  set_source_files_properties(no_driver.cc PROPERTIES HEADER_FILE_ONLY ON)
else()
  set_source_files_properties(driver.cc PROPERTIES HEADER_FILE_ONLY ON)
endif()
