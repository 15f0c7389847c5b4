#!/bin/sh
# Runs a command in a new network namespace that has only loopback, with shared memory of its own.
set -eu
PATH=$PATH:/usr/sbin:/sbin
as_root=
[ "$(id -u)" = 0 ] || as_root=--map-root-user
# shellcheck disable=SC2016 # The inner shell expands it.
exec unshare --net --mount --ipc $as_root sh -c 'ip link set lo up && mount -t tmpfs shm /dev/shm && exec "$@"' sh "$@"
