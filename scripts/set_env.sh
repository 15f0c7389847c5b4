# shellcheck shell=bash
# Source this from bash or zsh to use the Rankfold that is installed beside it.
# With --hccl, its libhccl and acl runtime shadow the vendor's libraries. With --nccl, its libnccl does.

rankfold_set_env() {
  local root option
  root=$(cd -- "$(dirname -- "$1")" >/dev/null && pwd) || return
  shift
  export ATB_HOME_PATH="$root"
  export PATH="$root/bin:$PATH"
  export LD_LIBRARY_PATH="$root/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
  export PKG_CONFIG_PATH="$root/lib/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}"
  export CMAKE_PREFIX_PATH="$root${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}"
  # A sourced file without arguments inherits the caller's "$@", so unknown options are ignored.
  for option in "$@"; do
    if [ "$option" = --hccl ]; then
      export ASCEND_DIR="$root/lib/rankfold/hccl"
      export LD_LIBRARY_PATH="$ASCEND_DIR/lib64:$LD_LIBRARY_PATH"
    elif [ "$option" = --nccl ]; then
      export NCCL_HOME="$root/lib/rankfold/nccl"
      export LD_LIBRARY_PATH="$NCCL_HOME/lib:$LD_LIBRARY_PATH"
    fi
  done
}

rankfold_set_env "${BASH_SOURCE[0]:-$0}" "$@"
unset -f rankfold_set_env
