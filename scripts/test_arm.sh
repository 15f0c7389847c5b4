#!/bin/sh
# Cross-builds everything for arm64, and runs the kernel and schedule tests under emulation.
set -eu
cd "$(dirname "$0")/.."
root=$PWD/build/arm64-root
if [ ! -e "$root/complete" ]; then
  rm -rf "$root"
  mkdir -p build
  libraries=$(scripts/install_packages.sh --list build test | grep -E '^(lib|nlohmann)' | paste -sd,)
  mmdebstrap --quiet --variant=extract --architectures=arm64 --include="libc6-dev,libgomp1,$libraries" bookworm "$root"
  symlinks -rc "$root" >/dev/null # Absolute links would lead out of the tree.
  touch "$root/complete"
fi
scripts/install_conda_packages.sh "$PWD/build/arm64-gcc" gxx_impl_linux-aarch64
rm -rf build/arm64-gcc/aarch64-conda-linux-gnu/sysroot # Its C library must not mix with Debian's.
PATH=$PATH:$PWD/build/arm64-gcc/bin
cmake --preset arm64 >/dev/null
cmake --build build/arm64 --target product unit_tests

export QEMU_LD_PREFIX="$root"
qemu-aarch64 build/arm64/tests/unit_tests --gtest_list_tests | grep -qi neon
seq 0 1 | xargs -P 2 -I{} env GTEST_TOTAL_SHARDS=2 GTEST_SHARD_INDEX={} qemu-aarch64 build/arm64/tests/unit_tests \
  --gtest_brief=1 --gtest_filter='*Kernels.*:*Algorithms.*:Registry.*:Verifier.*-*AtScale*'
scripts/isolated.sh qemu-aarch64 build/arm64/bin/all_reduce_test -p 2 -b 8 -e 1M -f 8 -n 1 -w 0
