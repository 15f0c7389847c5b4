#!/bin/bash
# Runs the comparison benchmark with one rank per CPU on a host that has many CPUs, but no network or compiler.
#   many_core_check.sh pack               On the build host: writes build/many-core-check.tar.xz from build/release
#                                         and the MPI baselines, which it installs from conda-forge if necessary.
#   many_core_check.sh run [DIRECTORY]    On the other host, from the extracted archive. Stores the scores in DIRECTORY.
# The other host needs Python 3.10 or newer, and a glibc as new as the build host's.
set -euo pipefail
cd "$(dirname "$0")/.."
. scripts/bundle.sh
bundle=build/many-core-check
time_limit=280

# add_baseline NAME PATTERN...: copies the files of build/baselines/NAME that match, and the libraries that they load.
add_baseline() (
  local destination=$PWD/$bundle/build/baselines/$1 file
  cd -P "build/baselines/$1"
  shift
  mkdir -p "$destination"
  # shellcheck disable=SC2048,SC2086 # The patterns expand here.
  set -- $*
  # The host's own libstdc++ is new enough, and conda-forge's is 24 MB.
  { printf "$PWD/%s\n" "$@" && { list_dependencies "$@" 2>/dev/null || true; }; } | grep "^$PWD/" | grep -v libstdc++ |
    while read -r file; do echo "$file" && realpath "$file"; done | sort -u | sed "s|^$PWD/||" |
    xargs cp --no-dereference --parents --target-directory "$destination"
  find "$destination" -type f -name 'libuc*.so*' -exec strip --strip-debug {} +
)

pack_bundle() {
  bench/program.py
  create_bundle build/release
  cp --parents scripts/many_core_check.sh bench/{race,baselines,cells,program,scores}.py $bundle
  cp --parents build/comparison/compare-{mpich,openmpi} $bundle
  # Only what runs over shared memory: no compiler wrappers, network providers or GPU plugins.
  add_baseline intel 'bin/mpiexec*' 'bin/hydra_*_proxy' 'lib/libmpi.so*' 'lib/libfabric.so*' \
    'opt/mpi/etc/tuning_*_shm.dat' 'opt/mpi/etc/tuning_*_shm-ofi.dat' 'opt/mpi/etc/*.conf'
  add_baseline mpich bin/{mpiexec,hydra_pmi_proxy} 'lib/libmpi.so*' 'lib/ucx/libuct_cma*'
  add_baseline openmpi bin/{mpiexec,mpirun,prte,prted,prterun} 'lib/libmpi.so*' 'lib/pmix/*' 'lib/ucx/libuct_cma*' \
    'lib/ucc/libucc_'{cl_,ec_cpu,mc_cpu,tl_self,tl_ucp}'*' 'etc/*.conf' 'share/'{openmpi,prte,pmix}'/*.txt'
  hardlink --content --quiet $bundle/build/baselines # The installations share most of their libraries.
  archive_bundle
}

run_bundle() {
  enter_bundle
  local ranks
  for ranks in 16 8 4 2; do
    ((ranks <= $(nproc))) || continue
    run_step 100 python3 bench/race.py --contests heap malloc --ranks $ranks --seconds 0.03 --save "$1" \
      --peers intel-heap openmpi ucc mpich --sizes 8 44 256 1024 3100 8192 23004 65536 250004 1048576 3000004 8388608
  done
  report_steps
}

case ${1:-} in
  pack) pack_bundle ;;
  run) run_bundle "$(cd "$OLDPWD" && realpath -m "${2:-scores}")" ;;
  *) echo "usage: $0 pack | run [DIRECTORY]" >&2 && exit 2 ;;
esac
