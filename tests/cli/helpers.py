"""Helpers shared by the command-line tests."""

import functools
import json
import os
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

RENDEZVOUS_VARIABLES = {"RANKFOLD_COMM_ID": "127.0.0.1:4000", "RANKFOLD_SECRET": "must not be printed"}
# A low link rate keeps the measurements independent of CPU load.
LINK_RATE, LINK_GB_PER_S = "80mbit", 0.01
RDMA_PORT = "/sys/class/infiniband/mlx5_0/ports/1"
NIC_DEVICE = "/sys/class/net/eth0/device"
# Shell functions that create fake sysfs, procfs and /dev entries in a private mount namespace.
FAKE_HOST_FUNCTIONS = f"""
put() {{ mkdir -p "$(dirname "$1")" && printf '%b\\n' "$2" > "$1"; }}
library() {{ mkdir -p "$(dirname "$1")" && cc -shared -x c /dev/null -o "$1"; }}
cgroup() {{ put cgroup 0::/job; mount --bind cgroup /proc/$$/cgroup; }}
rdma() {{
  put {RDMA_PORT}/state '4: ACTIVE'; put {RDMA_PORT}/link_layer Ethernet
  put {RDMA_PORT}/gid_attrs/ndevs/0 eth0
  put {RDMA_PORT}/gids/1 0000:0000:0000:0000:0000:ffff:0a4d:0001; put {RDMA_PORT}/gid_attrs/types/1 'RoCE v2'
  put /sys/class/infiniband_verbs/uverbs0/ibdev mlx5_0; put /dev/infiniband/uverbs0 ''
  library lib/libibverbs.so.1
}}
gpu() {{
  put /sys/bus/pci/devices/0/vendor 0x10de; put /sys/bus/pci/devices/0/class 0x030200
  put /sys/module/nvidia/version 550.54; put /dev/nvidiactl ''
  library lib/libcuda.so.$1; ln -s libcuda.so.$1 lib/libcuda.so.1
}}
nodes() {{ put /sys/devices/system/node/node0/cpulist $1; put /sys/devices/system/node/node1/cpulist $2; }}
interrupts() {{
  mount -t tmpfs none /proc/irq; put {NIC_DEVICE}/numa_node 0; number=40
  for cpu; do
    number=$((number + 1)); put {NIC_DEVICE}/msi_irqs/$number msix
    put /proc/irq/$number/effective_affinity_list $cpu
  done
}}
make_private_dev() {{
  touch null; mount --bind /dev/null null
  mount -t tmpfs none /dev; touch /dev/null; mount --bind null /dev/null
}}
"""


@functools.cache
def build_tools_directory(prefix):
    """Returns a directory with `rankfold` and `job` (diagnostic_job.c), at a path without spaces."""
    directory = prefix.parent / "diagnosis"
    directory.mkdir()
    (directory / "rankfold").symlink_to(prefix / "bin/rankfold")
    source = Path(__file__).with_name("diagnostic_job.c")
    flags = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lrankfold"]
    subprocess.run(["cc", source, "-o", directory / "job", *flags], check=True)
    return directory


@contextmanager
def start_ranks(commands, **variables):
    """Starts commands[i] as rank i, without a launcher, and kills all ranks on exit."""
    ranks = [
        subprocess.Popen(
            command,
            env=os.environ
            | RENDEZVOUS_VARIABLES
            | variables
            | {"RANK": str(rank), "WORLD_SIZE": str(len(commands))},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank, command in enumerate(commands)
    ]
    try:
        yield ranks
    finally:
        for rank in ranks:
            rank.kill()
            rank.wait()
            rank.stdin.close()
            rank.stdout.close()


def wait_until(get_value, predicate):
    """Polls get_value() for up to 60 s, and returns the first value that satisfies `predicate`."""
    deadline = time.monotonic() + 60
    while not predicate(value := get_value()):
        assert time.monotonic() < deadline, value
        time.sleep(0.02)
    return value


def get_failed_findings(report, check):
    """Returns the findings of `check` whose severity is not "ok". The check must have run."""
    findings = [finding for finding in report["findings"] if finding["check"] == check]
    assert findings, report
    return [finding for finding in findings if finding["severity"] != "ok"]


def get_faults(report):
    return [finding for finding in report["findings"] if finding["severity"] == "fault"]


def run_doctor_on_hosts(rankfold, testbed, slots, kind="mpich", script='exec "$@"', flags=(), **variables):
    """Runs `rankfold doctor --json` with slots[i] ranks on host i, each wrapped in the shell `script`."""
    wrapper = testbed.directory / "rank"
    wrapper.write_text(script)
    command = [*testbed.make_launcher_command(kind, slots), "sh", wrapper, rankfold, "doctor", "--json"]
    result = testbed.run([*command, *flags], variables)
    assert result.stdout, result.stderr
    report = json.loads(result.stdout)
    assert result.returncode == (1 if get_faults(report) else 0)
    return report
