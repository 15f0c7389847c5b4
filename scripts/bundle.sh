# shellcheck shell=bash
# shellcheck disable=SC2154 # The calling script sets bundle and time_limit.
# Functions for scripts that pack binaries into an archive and run them on another host. Source it in the
# repository root, or in the root of an extracted bundle, which has the same layout.

# Creates an empty staging directory, $bundle, with the scripts, Rankfold's binaries from $1 and all that
# they need beyond glibc and libstdc++.
create_bundle() {
  local build_directory=$1 ip
  rm -rf "$bundle"
  mkdir -p "$bundle"/{build/release,runtime/{bin,lib,iproute2}}
  cp --parents scripts/{bundle.sh,isolated.sh} "$bundle"
  cp -a "$build_directory"/{bin,lib} "$bundle/build/release"
  find "$bundle/build/release" -type f \( -name '*.so*' -o -executable \) -exec strip --strip-debug {} +
  copy_dependencies "$bundle/runtime/lib" "$build_directory/bin/rankfold"
  # isolated.sh needs ip, which container images often lack. Its libraries stay off the other programs' path.
  ip=$(PATH=$PATH:/usr/sbin:/sbin command -v ip)
  cp -L "$ip" "$bundle/runtime/iproute2"
  copy_dependencies "$bundle/runtime/iproute2" "$ip"
  cat >"$bundle/runtime/bin/ip" <<'WRAPPER'
#!/bin/sh
directory=$(dirname "$0")/../iproute2
LD_LIBRARY_PATH=$directory exec "$directory/ip" "$@"
WRAPPER
  chmod +x "$bundle/runtime/bin/ip"
}

# Prints the path of each shared library that the ELF files in "$@" load.
list_dependencies() {
  ldd "$@" | awk '$2 == "=>" && $3 ~ /^\// { print $3 }' | xargs -r realpath --no-symlinks | sort -u
}

# Copies the third-party libraries that the ELF file $2 loads into the directory $1.
copy_dependencies() {
  list_dependencies "$2" | grep -vE '/lib(c|m|dl|rt|pthread|stdc\+\+|rankfold)\.so' | xargs -r cp -Lt "$1"
}

# Replaces the directory $bundle with $bundle.tar.xz.
archive_bundle() {
  tar -C "$(dirname "$bundle")" -c "$(basename "$bundle")" | xz -2 --threads=0 >"$bundle.tar.xz"
  rm -rf "$bundle"
  du -h "$bundle.tar.xz"
}

# Sets the environment for the binaries of an extracted bundle, and prints a description of the host.
enter_bundle() {
  if [ ! -d runtime ]; then
    echo "$0: $PWD is not an extracted bundle; run '$0 pack' on the build host first" >&2
    exit 2
  fi
  export PATH=$PATH:$PWD/runtime/bin PYTHONUNBUFFERED=1 PYTHONDONTWRITEBYTECODE=1
  export LD_LIBRARY_PATH=$PWD/build/release/lib:$PWD/runtime/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
  uname -srm
  lscpu | grep -E '^(Model name|CPU family|Model|CPU\(s\)|Thread|Core|Socket|NUMA node\(s\)|L2|L3)'
  build/release/bin/rankfold --version
}

failed_steps=()

# run_step TIMEOUT COMMAND...: a failure is recorded and later steps still run, because time on the host may
# be limited. The timeout is in seconds, and is shortened so that the script ends by $time_limit.
run_step() {
  local timeout=$(($1 < time_limit - SECONDS ? $1 : time_limit - SECONDS)) start=$SECONDS status=0
  shift
  echo "== $*"
  if ((timeout > 0)); then timeout --kill-after=2 "$timeout" "$@" || status=$?; else status=124; fi
  echo "== exit status $status after $((SECONDS - start)) s"
  ((status == 0)) || failed_steps+=("$* (exit status $status)")
}

report_steps() {
  echo "== ${#failed_steps[@]} step(s) failed in $SECONDS s; exit status 124 is a timeout"
  ((${#failed_steps[@]} == 0)) || printf '%s\n' "${failed_steps[@]}"
  ((${#failed_steps[@]} == 0))
}
