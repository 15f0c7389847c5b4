"""Simulated hosts for tests and benchmarks: network namespaces on a private bridge with no default route."""

import json
import os
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import TracebackType

SUBNET = "10.77.0"
BRIDGE_ADDRESS = f"{SUBNET}.254"


def run_shell(script: str) -> str:
    return subprocess.run(["sh", "-ec", script], check=True, stdout=subprocess.PIPE, text=True).stdout


def make_link_wait_script(name: str) -> str:
    """Returns a shell script that waits up to 5 s for interface `name` to be up."""
    return (
        f"for _ in $(seq 500); do ip link show {name} | grep -q 'state UP' && exit; sleep 0.01; done; false"
    )


class Host:
    def __init__(self, index: int) -> None:
        self.index = index
        self.name = f"host{index}"
        self.address = f"{SUBNET}.{index + 1}"
        self.port = f"port{index}"  # The bridge side of the host's veth pair.
        # `cat` keeps the namespaces alive until its stdin is closed.
        command = [
            "unshare",
            "--net",
            "--uts",
            "--mount",
            "sh",
            "-c",
            f"hostname {self.name}; echo; exec cat",
        ]
        self.namespace_process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self.namespace_process.stdout is not None
        self.namespace_process.stdout.readline()
        self.nsenter_command = [
            "nsenter",
            f"--target={self.namespace_process.pid}",
            "--net",
            "--uts",
            "--mount",
            "--wd",
        ]

    def run_shell(self, script: str) -> str:
        return run_shell(shlex.join([*self.nsenter_command, "sh", "-ec", script]))

    def get_bytes_sent(self, interface: str = "eth0") -> int:
        return int(json.loads(self.run_shell(f"ip -j -s link show {interface}"))[0]["stats64"]["tx"]["bytes"])


class Testbed:
    __test__ = False

    def __init__(self, hosts: int) -> None:
        if [link["ifname"] for link in json.loads(run_shell("ip -j link show up"))] != ["lo"]:
            raise RuntimeError(
                "Testbed needs a private network namespace; run it through scripts/isolated.sh"
            )
        self.temporary_directory = tempfile.TemporaryDirectory(prefix="rankfold-testbed-")
        self.directory = Path(self.temporary_directory.name)
        self.delay_processes: list[subprocess.Popen[bytes]] = []
        self.hosts = [Host(index) for index in range(hosts)]
        self.add_network("br0", "eth0", SUBNET)
        # The launchers use this script instead of ssh.
        cases = "".join(
            f"{host.address}) enter='{shlex.join(host.nsenter_command)}' ;; " for host in self.hosts
        )
        self.remote_shell = self.directory / "rsh"
        self.remote_shell.write_text(
            f'#!/bin/sh\nwhile [ "${{1#-}}" != "$1" ]; do shift; done\ncase $1 in {cases}*) exit 1 ;; esac\n'
            'shift\nexec $enter sh -c "$*"\n'
        )
        self.remote_shell.chmod(0o755)

    def add_network(self, bridge: str, interface: str, subnet: str) -> None:
        run_shell(f"ip link add {bridge} up type bridge; ip address add {subnet}.254/24 dev {bridge}")
        for host in self.hosts:
            port = host.port if bridge == "br0" else f"{bridge}-{host.index}"
            run_shell(
                f"ip link add {port} type veth peer name {interface} netns {host.namespace_process.pid}; "
                f"ip link set {port} master {bridge} up"
            )
            # An automatic IPv6 address would appear after 1 to 2 s and bypass injected faults.
            host.run_shell(
                f"ip link set {interface} addrgenmode none; "
                f"ip address add {subnet}.{host.index + 1}/24 dev {interface}; "
                f"ip link set lo up; ip link set {interface} up"
            )
        for host in self.hosts:
            host.run_shell(make_link_wait_script(interface))

    def limit_rate(self, rate: str) -> None:
        for host in self.hosts:
            bucket = f"root tbf rate {rate} burst 128kb latency 50ms"
            host.run_shell(f"tc qdisc replace dev eth0 {bucket}")
            run_shell(f"tc qdisc replace dev {host.port} {bucket}")

    def add_delay(self, milliseconds: float) -> None:
        """Delays each host's link, in both directions, with vde's wirefilter."""
        for host in self.hosts:
            host_tap, bridge_tap, host_bridge = f"near{host.index}", f"far{host.index}", f"side{host.index}"
            run_shell(
                f"ip tuntap add {host_tap} mode tap; ip tuntap add {bridge_tap} mode tap; "
                f"ip link add {host_bridge} up type bridge; "
                f"ip link set {host.port} master {host_bridge}; "
                f"ip link set {host_tap} master {host_bridge} up; "
                f"ip link set {bridge_tap} master br0 up"
            )
            # The first plug's name cannot contain a colon, so it is set as the default switch in HOME.
            home = self.directory / host_tap
            (home / ".vde2").mkdir(parents=True)
            (home / ".vde2/default.switch").write_text(f"tap://{host_tap}\n")
            # At the ranks' priority, wirefilter would wait for a CPU and stall the link.
            command = f"env HOME={home} chrt --fifo 1 wirefilter -v :tap://{bridge_tap} -d {milliseconds}"
            devnull = subprocess.DEVNULL
            self.delay_processes.append(
                subprocess.Popen(command.split(), stdin=subprocess.PIPE, stdout=devnull, stderr=devnull)
            )
            run_shell(make_link_wait_script(bridge_tap))

    def make_launcher_command(self, kind: str, slots: Sequence[int]) -> list[str]:
        """Returns the mpirun prefix that runs slots[i] ranks on host i. `kind`: "mpich" or "openmpi"."""
        hostfile = self.directory / "hostfile"
        separator = ":" if kind == "mpich" else " slots="
        hostfile.write_text(
            "".join(
                f"{host.address}{separator}{count}\n" for host, count in zip(self.hosts, slots, strict=False)
            )
        )
        if kind == "mpich":
            flags = f"mpirun.mpich -launcher rsh -launcher-exec {self.remote_shell}"
            flags += f" -localhost {BRIDGE_ADDRESS} -f"
        else:
            flags = (
                f"mpirun.openmpi --allow-run-as-root --bind-to none --mca plm_rsh_agent {self.remote_shell} "
                "--mca plm_rsh_no_tree_spawn 1 --mca rtc ^hwloc --hostfile"
            )
        return [*flags.split(), str(hostfile), "-n", str(sum(slots))]

    def run(
        self, command: Sequence[str | Path], variables: Mapping[str, str] | None = None, timeout: float = 240
    ) -> subprocess.CompletedProcess[str]:
        with subprocess.Popen(
            command,
            env={**os.environ, **(variables or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as process:
            try:
                stdout, stderr = process.communicate(timeout=timeout)
            except BaseException:
                os.killpg(process.pid, signal.SIGKILL)
                raise
        return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)

    def __enter__(self) -> "Testbed":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        for process in [*self.delay_processes, *(host.namespace_process for host in self.hosts)]:
            process.kill()
            process.communicate()
        for link in json.loads(run_shell("ip -j link show")):
            if link["ifname"] != "lo":
                run_shell(f"ip link delete {link['ifname']} 2>/dev/null || true")
        self.temporary_directory.cleanup()
