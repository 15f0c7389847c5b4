#!/bin/sh
# Installs the missing Debian packages of each named set, or with --list first prints them all.
# RANKFOLD_INSTALL_NOTHING=1 is for hosts that get them from elsewhere.
set -eu

requested=
for set in "$@"; do
  case $set in
    # Debian's g++ and cmake may be too old to build with, but CMakeLists.txt needs them to say so.
    build) packages="g++ cmake ninja-build pkg-config libhwy-dev libhwloc-dev
      libcli11-dev nlohmann-json3-dev libsodium-dev libpmix-dev libibverbs-dev libjs-chart.js libdnnl-dev" ;;
    test) packages="libgtest-dev libgmock-dev librapidcheck-dev python3-pytest iproute2 procps hostname util-linux
      mpich openmpi-bin chromium" ;;
    arm) packages="qemu-user mmdebstrap symlinks" ;;
    deb) packages="dpkg-dev file" ;;
    install) packages="debootstrap" ;;
    --list) packages= ;;
    rdma) packages="qemu-system-x86 busybox-static ibverbs-providers cpio kmod" ;;
    python) packages="python3-dev python3-venv" ;;
    ci) packages="ccache" ;;
    fuzz) packages="clang-22 libclang-rt-22-dev" ;;
    lint) packages="clang-22 clang-format-22 clang-tidy-22 libomp-22-dev shellcheck libmpich-dev" ;;
    *) echo "$0: there is no set '$set'; use build, test, arm, deb, install, rdma, python, fuzz, lint or ci" >&2 && exit 2 ;;
  esac
  requested="$requested $packages"
done
# shellcheck disable=SC2086 # A list of words.
[ "$1" != --list ] || exec printf '%s\n' $requested
[ -z "${RANKFOLD_INSTALL_NOTHING:-}" ] || exit 0

missing=
for package in $requested; do
  dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing="$missing $package"
done
[ -n "$missing" ] || exit 0

if ! command -v apt-get >/dev/null; then
  echo "$0: this is not Debian, so install the equivalents of these yourself:$missing" >&2
  exit 0
fi
as_root=
[ "$(id -u)" = 0 ] || as_root=sudo
echo "Installing:$missing"
$as_root apt-get update -qq
# shellcheck disable=SC2086 # A list of words.
$as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing
