#!/bin/bash
# Tries the .deb and the wheel in a new minimal Debian, as an ordinary user. It needs root.
# With --from-source it runs the README's commands there instead, on the last commit.
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD/build/debian
rm -rf --one-file-system "$root"
mkdir -p build/debian-packages
debootstrap --variant=minbase --cache-dir="$PWD/build/debian-packages" bookworm "$root" >/dev/null
cp /etc/hosts "$root/etc/"
mkdir "$root/rankfold"

# Runs standard input in the root. Its mounts and processes end with it. Arguments go to unshare.
# Not chroot: a test that enters another's mount namespace would leave that.
in_root() {
  cat >"$root/script"
  # shellcheck disable=SC2016 # The inner shell expands it.
  unshare --mount --pid --fork "$@" sh -ec 'mount --bind "$0" "$0"; cd "$0"
    mount --rbind /dev dev; mount --rbind /sys sys; mount -t proc proc proc
    pivot_root . mnt; umount --lazy /mnt
    exec env -i PATH=/usr/sbin:/usr/bin HOME=/root LANG=C.UTF-8 DEBIAN_FRONTEND=noninteractive bash -ex /script' "$root"
}

if [ "${1:-}" = --from-source ]; then
  git archive HEAD | tar -x -C "$root/rankfold"
  scripts/install_toolchain.sh
  mkdir -p "$root$PWD/build" && cp -a build/toolchain "$root$PWD/build"
  in_root <<'END'
apt-get update -qq && apt-get install -y -qq make >/dev/null
cd /rankfold
make build 2>&1 | grep install_toolchain.sh
rm -r build && mkdir build && ln -s "$(find / -xdev -type d -path '*/build/toolchain')" build/toolchain
make build
END
  in_root --net <<<'cd /rankfold && make bench'
  in_root <<<'cd /rankfold && make test'
  exit
fi

cp build/rankfold_*.deb build/wheel/rankfold-*.whl examples/all_reduce.c "$root/rankfold"
in_root <<'END'
apt-get update -qq
apt-get install -y -qq --no-install-recommends /rankfold/rankfold_*.deb >/dev/null
useradd --create-home user
END
in_root --net <<'END'
runuser -u user -- bash -ec 'cd; source /opt/rankfold/set_env.sh; all_reduce_test -p 3 -b 8 -e 8M -f 16 -n 2'
END
in_root <<<'apt-get install -y -qq --no-install-recommends gcc libc6-dev pkgconf python3-venv >/dev/null'
cat >"$root/rankfold/user.sh" <<'END'
cd
source "$HOME/moved here/set_env.sh"
all_reduce_test -p 2 -b 8 -e 8M -f 16 -n 2
eval "cc /rankfold/all_reduce.c $(pkg-config --cflags --libs rankfold)"
./a.out | grep 'rank 3: 6 10 14'

unset LD_LIBRARY_PATH
python3 -m venv venv
venv/bin/pip install -q --no-index /rankfold/rankfold-*.whl
venv/bin/rankfold bench -p 2 -b 8 -e 8M -f 16 -n 2
venv/bin/python - <<'PYTHON'
import array, os, rankfold, rankfold._ops
unique_id = rankfold.unique_id(["RANKFOLD_SINGLE_HOST=1"])
rank = int(os.fork() == 0)
values = array.array("f", [rank + 1, 10 * rank + 5])
rankfold.Comm(unique_id, rank, 2).all_reduce(values)
assert list(values) == [3, 20]
assert rank or os.wait()[1] == 0
PYTHON
END
in_root --net <<'END'
mv /opt/rankfold '/home/user/moved here'
runuser -u user -- bash -ex /rankfold/user.sh
END
rm -rf --one-file-system "$root"
echo "The package and the wheel work."
