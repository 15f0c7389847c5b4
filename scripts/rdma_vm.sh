#!/bin/sh
# Runs a command from the current directory in an emulated machine that has Soft-RoCE, and this machine's files read-only.
# Its RDMA devices are rxe0 (10.9.0.1, fd09::1) and rxe1 (10.9.0.2, fd09::2), on the ends of a veth pair.
set -eu
PATH=$PATH:/usr/sbin:/sbin
vm=$(cd "$(dirname "$0")/.." && pwd)/build/rdma-vm

if [ ! -f "$vm/kernel/unpacked" ]; then
  rm -rf "$vm" && mkdir -p "$vm/kernel"
  package=$(apt-cache depends linux-image-amd64 | sed -n 's/.*Depends: \(linux-image-.*\)/\1/p')
  (cd "$vm" && apt-get download -qq "$package" && dpkg -x ./*.deb kernel && rm ./*.deb)
  depmod -b "$vm/kernel" "${package#linux-image-}"
  echo "${package#linux-image-}" >"$vm/kernel/unpacked"
fi
release=$(cat "$vm/kernel/unpacked")

root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
mkdir "$root/files" "$root/files/host"
cp /bin/busybox "$root/files"
for module in virtio_pci 9pnet_virtio 9p overlay crc32_generic rdma_rxe veth sch_netem; do
  modprobe -d "$vm/kernel" -S "$release" --show-depends $module
done | awk '$1 == "insmod" && !seen[$2]++ { print $2 }' | while read -r file; do
  cp "$file" "$root/files" && echo "/${file##*/}" >>"$root/files/modules"
done
printf '%s\0' "$PWD" "$@" >"$root/files/command"

cat >"$root/files/guest" <<'END'
set -e
export PATH=/usr/sbin:/usr/bin HOME=/dev/shm TMPDIR=/dev/shm
hostname guest
ip link set lo up
ip link add v0 mtu 4200 type veth peer name v1 mtu 4200
# Both ends are this machine's, so without these rules packets would skip the wire.
for family in -4 -6; do ip $family rule add pref 100 lookup local && ip $family rule del pref 0; done
for ends in "0 1 2" "1 2 1"; do
  set -- $ends
  ip link set "v$1" address "02:00:00:00:00:0$2" up
  echo 1 >"/proc/sys/net/ipv4/conf/v$1/accept_local"
  for prefix in "-4 10.9.0. 24" "-6 fd09:: 64 nodad"; do
    (set -- $ends $prefix
    ip "$4" address add "$5$2/$6" dev "v$1" $7
    ip "$4" neighbour add "$5$3" lladdr "02:00:00:00:00:0$3" dev "v$1"
    ip "$4" route add "$5$3" dev "v$1" table "1$1"
    ip "$4" rule add pref 10 iif lo from "$5$2" to "$5$3" lookup "1$1")
  done
done
for end in 0 1; do rdma link add rxe$end type rxe netdev v$end; done
exec xargs -0 -a /dev/shm/command env -C
END
cat >"$root/files/init" <<'END'
#!/busybox sh
for module in $(/busybox cat /modules); do /busybox insmod "$module"; done
/busybox mount -t 9p -o trans=virtio,version=9p2000.L,ro,cache=loose,msize=512000 host /host
/busybox mount -t proc proc /host/proc
/busybox mount -t sysfs sysfs /host/sys
/busybox mount -t devtmpfs dev /host/dev
/busybox mkdir /upper /overlay
/busybox mount -t overlay -o lowerdir=/host/tmp,upperdir=/upper,workdir=/overlay tmp /host/tmp
/busybox mkdir /host/dev/shm
/busybox cp /guest /command /host/dev/shm
/busybox chroot /host /bin/sh /dev/shm/guest
echo "guest status $?"
/busybox poweroff -f
END
chmod +x "$root/files/init"
(cd "$root/files" && find . | cpio --quiet -o -H newc) >"$root/initrd"

timeout 1800 qemu-system-x86_64 -accel tcg -cpu "${RDMA_VM_CPU:-Nehalem}" -smp 2 -m 3072 -nographic -no-reboot -nic none \
  -kernel "$vm/kernel/boot/vmlinuz-$release" -initrd "$root/initrd" -append 'console=ttyS0 loglevel=1 panic=-1' \
  -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap </dev/null | tee "$root/log"
grep -q '^guest status 0' "$root/log"
