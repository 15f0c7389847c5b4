#!/bin/bash
# Tests and times the CUDA path on a GPU host, with binaries from the build host.
#   gpu_check.sh pack [PYTHON]   On the build host: writes build/gpu-check.tar.xz from build/release.
#                                PYTHON (default python3) must have the minor version of the GPU host's python3.
#   gpu_check.sh run             On the GPU host, from the extracted archive.
# The GPU host needs no network. It needs NVIDIA's driver, a glibc as new as the build host's, torch, pytest, and a
# C++20 compiler for the torch backend only.
set -euo pipefail
cd "$(dirname "$0")/.."
. scripts/bundle.sh
bundle=build/gpu-check
time_limit=450

# Assembles the Python package around the librankfold that is already built. A wheel would rebuild the engine.
add_python_package() {
  local python=$1 package=$bundle/site/rankfold nanobind=build/nanobind/nanobind
  [ -d $nanobind ] || "$python" -m pip install -q --target build/nanobind nanobind
  mkdir -p $package/{lib,source} $bundle/site/rankfold-0.dist-info
  cp -r python/rankfold python/rankfold_autoload $bundle/site
  cp -r include/rankfold python/common python/torch_backend $package/source
  ln -s ../../../build/release/lib/librankfold.so.0 $package/lib
  printf 'Metadata-Version: 2.1\nName: rankfold\nVersion: 0\n' >$bundle/site/rankfold-0.dist-info/METADATA
  printf '[%s]\nrankfold = rankfold_autoload:register\n' torch.backends torch.distributed.backends \
    >$bundle/site/rankfold-0.dist-info/entry_points.txt
  "${CXX:-g++}" -std=c++23 -O1 -DNDEBUG -DNB_DOMAIN=rankfold -s -shared -fPIC -fvisibility=hidden -fno-strict-aliasing \
    -static-libstdc++ -Wl,--exclude-libs,libstdc++.a -Iinclude -Ipython -I$nanobind/{include,ext/robin_map/include} \
    -I"$("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')" \
    python/native/*.cc $nanobind/src/nb_combined.cpp -Lbuild/release/lib -lrankfold \
    -o "$package/_native$("$python" -c 'import sysconfig; print(sysconfig.get_config_var("EXT_SUFFIX"))')"
}

pack_bundle() {
  if [ ! -x build/release/tests/cuda_tests ]; then
    echo "$0: build/release/tests/cuda_tests is missing; run 'make test' with nvcc on PATH first" >&2
    exit 2
  fi
  create_bundle build/release
  cp --parents scripts/gpu_check.sh bench/compare_gpu.py tests/python/*.py pytest.ini $bundle
  cp --parents build/release/tests/{cuda_tests,emulated/libcuda.so.1} $bundle
  add_python_package "$1"
  archive_bundle
}

# Each test gets its own process, because a process that has initialized CUDA cannot fork ranks.
run_cuda_tests() {
  # shellcheck disable=SC2016 # The inner shell expands the variables.
  "$1" --gtest_list_tests | awk '/^[^ ]/ { suite = $1 } /^  / { print suite $1 }' | xargs -n 1 -P 4 sh -c '
    if output=$(scripts/isolated.sh timeout 60 "$0" --gtest_filter="$1" 2>&1); then
      echo "$output" | grep -E "^\[ +(OK|SKIPPED) \].* ms\)$"
    else
      printf "FAILED: %s\n%s\n" "$1" "$output" && false
    fi' "$1"
}

run_bundle() {
  enter_bundle
  export PYTHONPATH=$PWD/site RANKFOLD_CACHE_DIR=$PWD/cache
  local driver
  # Finds the driver as dlopen() would, through LD_LIBRARY_PATH or the loader's cache.
  driver=$(LD_PRELOAD=libcuda.so.1 ldd /bin/true 2>/dev/null | awk '$1 == "libcuda.so.1" { print $3 }')
  if [ -n "$driver" ]; then
    nvidia-smi --query-gpu=name,driver_version --format=csv,noheader || true
  else
    echo "$0: the loader finds no libcuda.so.1, so this run uses the emulator and host memory, not a GPU" >&2
    driver=$PWD/build/release/tests/emulated/libcuda.so.1
  fi
  timeout 200 python3 -m rankfold.extension & # Compiles the torch backend during the first step.
  # The preload overrides the RPATH of cuda_tests, which names the emulator.
  run_step 120 env LD_PRELOAD="$driver" LD_LIBRARY_PATH="$PWD/build/release/lib/rankfold/nccl/lib:$LD_LIBRARY_PATH" \
    "$PWD/scripts/gpu_check.sh" cuda-tests
  wait
  run_step 90 scripts/isolated.sh python3 -m pytest -q tests/python/test_cuda.py
  run_step 30 scripts/isolated.sh build/release/bin/all_reduce_perf -b 8 -e 128M -f 4 -t 2
  for ranks in 2 4 8; do run_step 90 scripts/isolated.sh python3 bench/compare_gpu.py --ranks $ranks; done
  report_steps
}

case ${1:-} in
  pack) pack_bundle "${2:-python3}" ;;
  run) run_bundle ;;
  cuda-tests) run_cuda_tests build/release/tests/cuda_tests ;; # Internal: timeout cannot run a shell function.
  *) echo "usage: $0 pack [PYTHON] | run" >&2 && exit 2 ;;
esac
