#!/bin/sh
# Installs GCC 16 and CMake 4.4 from conda-forge into build/toolchain, without root. `make` then uses them.
# For other builds, such as `pip install .`, put build/toolchain/bin first on PATH.
set -eu
cd "$(dirname "$0")/.."
toolchain=$PWD/build/toolchain
machine=$(uname -m)
platform=linux-$(echo "$machine" | sed s/x86_//)

scripts/install_conda_packages.sh "$toolchain/gcc" "gxx_impl_$platform=16"
scripts/install_conda_packages.sh "$toolchain/cmake" cmake=4.4
mkdir -p "$toolchain/bin"
ln -sf ../cmake/bin/cmake ../cmake/bin/ctest ../cmake/bin/cpack "$toolchain/bin"
# The compiler must use this system's C library and headers, and not those that conda-forge bundles.
rm -rf "$toolchain/gcc/$machine-conda-linux-gnu/sysroot"
for names in cc:gcc gcc:gcc c++:g++ g++:g++; do
  printf '#!/bin/sh\nexec "%s" --sysroot=/ "$@"\n' "$toolchain/gcc/bin/$machine-conda-linux-gnu-${names#*:}" \
    >"$toolchain/bin/${names%:*}"
  chmod +x "$toolchain/bin/${names%:*}"
done
rm -f build/*/CMakeCache.txt # They name the previous compiler.
