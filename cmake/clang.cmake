# Clang 22 with the libstdc++ of the default g++, for clang-tidy and libFuzzer. Clang would choose Debian's older one.
set(CMAKE_C_COMPILER clang-22)
set(CMAKE_CXX_COMPILER clang++-22)
execute_process(COMMAND g++ -print-libgcc-file-name OUTPUT_VARIABLE libgcc COMMAND_ERROR_IS_FATAL ANY)
cmake_path(GET libgcc PARENT_PATH gcc_directory)
set(CMAKE_CXX_FLAGS_INIT --gcc-install-dir=${gcc_directory})
