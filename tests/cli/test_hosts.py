"""Jobs on simulated hosts, started by the real launchers."""

import json
import os
import re
import subprocess
from contextlib import contextmanager

import pytest
from testbed import Testbed, make_link_wait_script, run_shell

SMALL = ["-b", "8", "-e", "2M", "-f", "8", "-n", "2", "-w", "1"]


@pytest.fixture
def program(link_program):
    return link_program("all_reduce_test")


def assert_succeeded(result, row_count=7):
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count("| success") == row_count
    return result.stderr


def run_mpich(testbed, program, slots, **variables):
    return testbed.run([*testbed.make_launcher_command("mpich", slots), program, *SMALL], variables)


@pytest.mark.parametrize(("kind", "max_bytes", "row_count"), [("mpich", "64M", 14), ("openmpi", "64K", 4)])
def test_all_reduce_with_16_ranks_on_two_hosts(program, kind, max_bytes, row_count):
    with Testbed(2) as testbed:
        flags = f"-p 8 -b 8K -e {max_bytes} -f 2 -d fp32 -o sum -n 1 -w 0".split()
        result = testbed.run([*testbed.make_launcher_command(kind, [8, 8]), program, *flags])
    assert "16 rank(s) on 2 host(s)" in assert_succeeded(result, row_count)


@pytest.mark.parametrize("launcher", ["mpirun.mpich", "mpirun.openmpi --allow-run-as-root --oversubscribe"])
def test_one_host_under_a_launcher(run, launcher):
    assert "3 rank(s) on 1 host(s)" in assert_succeeded(
        run(f"{launcher} -n 3 all_reduce_test {' '.join(SMALL)}")
    )
    assert "nothing is sent" in assert_succeeded(run(f"{launcher} -n 1 all_reduce_test {' '.join(SMALL)}"))


@pytest.mark.torchrun
def test_torchrun(program):
    with Testbed(2) as testbed:
        flags = f"--nnodes 2 --nproc-per-node 2 --master-addr {testbed.hosts[0].address}"
        flags += f" --no-python {program} {' '.join(SMALL)}"
        first, second = (
            f"{' '.join(host.nsenter_command)} torchrun --node-rank {host.index} {flags}"
            for host in testbed.hosts
        )
        assert "torchrun: 4 rank(s) on 2 host(s)" in assert_succeeded(
            testbed.run(["sh", "-ec", f"{first} & {second}; wait $!"])
        )


def test_rank_variables_and_master_address_need_no_launcher(run):
    rank = f"all_reduce_test {' '.join(SMALL)}"
    job = f"export WORLD_SIZE=2; RANK=1 {rank} & RANK=0 {rank} && wait $!"
    assert_succeeded(run(f"({job})", MASTER_ADDR="localhost", MASTER_PORT="29500", RANKFOLD_SECRET="test"))


@pytest.mark.parametrize(
    ("variables", "reason"),
    [
        ({"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "1"}, "srun --mpi=pmi2"),
        ({"OMPI_COMM_WORLD_SIZE": "4", "OMPI_COMM_WORLD_RANK": "1"}, "no way to find each other"),
        ({"PMI_FD": "77", "PMI_RANK": "1", "PMI_SIZE": "4"}, "PMI_FD"),
        ({"PMIX_RANK": "1"}, "PMIx"),
        ({"PMI_FD": "77", "PMI_RANK": "1", "PMI_SIZE": "4", "RANK": "1", "WORLD_SIZE": "2"}, "disagree"),
    ],
)
def test_unusable_launcher_is_an_error(run, variables, reason):
    result = run("all_reduce_test -b 8 -e 8", **variables)
    assert (result.returncode, result.stdout) == (1, "")
    assert reason in result.stderr


def test_address_selection_with_docker_black_hole_and_unresolvable_host_names(program):
    with Testbed(3) as testbed:
        for host in testbed.hosts:
            (testbed.directory / host.name).write_text(f"127.0.1.1 {host.name}\n" if host.index else "")
            host.run_shell(f"mount --bind {testbed.directory / host.name} /etc/hosts")
            # aaa0 sorts first and has the same subnet on all hosts, but is not connected.
            for name, address in (("docker0", "172.17.0.1/16"), ("aaa0", f"10.78.0.{host.index + 1}/24")):
                host.run_shell(
                    f"ip link add {name} up type veth peer name {name}x; "
                    f"ip link set {name}x up; ip address add {address} dev {name}"
                )
            host.run_shell(f"ip link set eth0 down; ip link set eth0 name nic{host.index} up")
        for host in testbed.hosts:
            run_shell(make_link_wait_script(host.port))
            for name in ("docker0", "aaa0", f"nic{host.index}"):
                host.run_shell(make_link_wait_script(name))
        assert "on 3 host(s)" in assert_succeeded(
            run_mpich(testbed, program, [2, 1, 2], HCCL_IF_BASE_PORT="60000")
        )
        failed = run_mpich(
            testbed, program, [1, 1], HCCL_SOCKET_IFNAME="docker", RANKFOLD_CONNECT_TIMEOUT="2"
        )
        assert failed.returncode != 0
        assert "172.17.0.1:" in failed.stderr


@pytest.mark.parametrize("kind", ["global", "link-local", "disabled"])
def test_ipv6(program, kind):
    with Testbed(3) as testbed:
        for host in testbed.hosts:
            host.run_shell("ip -6 address flush dev eth0")
            if kind != "disabled":
                network = "fd77" if kind == "global" else "fe80"
                host.run_shell(f"ip address add {network}::{host.index + 1}/64 dev eth0 nodad")
        testbed.hosts[1].run_shell(
            "sysctl -qw net.ipv6.conf.all.disable_ipv6=1" if kind == "disabled" else "true"
        )
        result = run_mpich(
            testbed, program, [1, 2, 1], HCCL_SOCKET_FAMILY="" if kind == "disabled" else "AF_INET6"
        )
        assert "on 3 host(s)" in assert_succeeded(result)


def test_address_family_mismatch_is_reported(program):
    with Testbed(2) as testbed:
        testbed.hosts[0].run_shell("ip address add fd77::1/64 dev eth0 nodad")
        testbed.hosts[1].run_shell("sysctl -qw net.ipv6.conf.eth0.disable_ipv6=1")
        script = f'[ "$PMI_RANK" = 0 ] && export HCCL_SOCKET_FAMILY=AF_INET6; exec {program}'
        result = testbed.run(
            [*testbed.make_launcher_command("mpich", [1, 1]), "sh", "-c", script],
            {"RANKFOLD_CONNECT_TIMEOUT": "2"},
        )
        assert "rank 1 (host host1" in result.stderr
        assert "[fd77::1]:" in result.stderr


@pytest.mark.parametrize(
    ("variables", "expected_interfaces"),
    [
        ({}, {"eth0"}),
        ({"HCCL_SOCKET_IFNAME": "=eth1"}, {"eth1"}),
        ({"HCCL_SOCKET_IFNAME": "^eth0"}, {"eth1"}),
        ({"HCCL_SOCKET_IFNAME": "eth"}, {"eth0", "eth1"}),
        ({"HCCL_SOCKET_IFNAME": "eth", "RANKFOLD_MAX_NCHANNELS": "1"}, {"eth0"}),
        ({"HCCL_SOCKET_IFNAME": "eth0", "SUBNET": "10.78.0"}, {"eth1"}),
    ],
)
def test_traffic_uses_the_selected_interfaces(program, variables, expected_interfaces):
    with Testbed(2) as testbed:
        testbed.add_network("br1", "eth1", "10.78.0")
        script = f"export HCCL_IF_IP=${{SUBNET:+$SUBNET.$((PMI_RANK + 1))}}; exec {program} {' '.join(SMALL)}"
        assert_succeeded(
            testbed.run([*testbed.make_launcher_command("mpich", [1, 1]), "sh", "-c", script], variables)
        )
        assert {
            name for name in ("eth0", "eth1") if testbed.hosts[1].get_bytes_sent(name) > 1_000_000
        } == expected_interfaces


def test_reduce_scatter_sends_the_minimum_bytes(link_program):
    program = link_program("reduce_scatter_test")
    with Testbed(3) as testbed:

        def measure_bytes_sent(call_count):
            before = testbed.hosts[2].get_bytes_sent()
            flags = f"-b 3M -e 3M -w 0 -n {call_count}".split()
            launcher = testbed.make_launcher_command("mpich", [2, 2, 2])
            assert_succeeded(testbed.run([*launcher, program, *flags]), 1)
            return testbed.hosts[2].get_bytes_sent() - before

        assert (measure_bytes_sent(11) - measure_bytes_sent(1)) / 10 == pytest.approx(2 << 20, rel=0.15)


def test_72_ranks_initialize_with_backlog_16_and_sparse_connections(program):
    with Testbed(2) as testbed:
        for host in testbed.hosts:
            host.run_shell("sysctl -qw net.core.somaxconn=16 net.ipv4.tcp_max_syn_backlog=16")
        command = [
            *testbed.make_launcher_command("mpich", [36, 36]),
            program,
            "-b",
            "8",
            "-e",
            "8",
            "-n",
            "1",
            "-w",
            "0",
        ]
        assert "72 rank(s) on 72 host(s)" in assert_succeeded(
            testbed.run(command, {"RANKFOLD_TRANSPORT": "tcp"}), 1
        )
        counters = [
            json.loads(host.run_shell("nstat -asj TcpPassiveOpens"))["kernel"] for host in testbed.hosts
        ]
        # Above 64 hosts the planner avoids full-mesh algorithms, which need 72 * 71 / 2 connections.
        assert sum(counter["TcpPassiveOpens"] for counter in counters) < 72 * 72 / 4


@contextmanager
def start_endless_job(testbed, program):
    variables = os.environ | {
        "WORLD_SIZE": str(len(testbed.hosts)),
        "RANKFOLD_COMM_ID": f"{testbed.hosts[0].address}:4000",
        "RANKFOLD_SECRET": "test",
        "RANKFOLD_WATCHDOG_INTERVAL": "0.5",
    }
    ranks = [
        subprocess.Popen(
            [*host.nsenter_command, program, "-b", "4M", "-e", "4M", "-n", "9999999"],
            env=variables | {"RANK": str(host.index)},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        for host in testbed.hosts
    ]
    try:
        ranks[0].stdout.readline()
        yield ranks
    finally:
        for rank in ranks:
            rank.kill()
            rank.communicate()


def test_network_partition_fails_the_call_on_all_ranks(program):
    with Testbed(3) as testbed, start_endless_job(testbed, program) as ranks:
        run_shell(f"ip link set {testbed.hosts[2].port} down")
        for rank in ranks:
            assert re.search(
                r"link from .*rank 2 \(host host2.* has failed, or that host is down",
                rank.communicate(timeout=90)[1],
            )
            assert rank.returncode == 1


def test_mtu_black_hole_is_reported(program):
    with Testbed(2) as testbed, start_endless_job(testbed, program) as ranks:
        for host in testbed.hosts:
            host.run_shell("ip link set eth0 gso_max_segs 1")
        run_shell(f"ip link set {testbed.hosts[1].port} mtu 1400")
        for rank in ranks:
            assert re.search(r"link from .*host1.* compare the MTUs", rank.communicate(timeout=90)[1])


def test_host_detection_does_not_depend_on_host_names(program):
    with Testbed(2) as testbed:
        for host in testbed.hosts:
            host.run_shell("hostname twin")
        assert "4 rank(s) on 2 host(s)" in assert_succeeded(run_mpich(testbed, program, [2, 2]))
        renamed = ["unshare", "--uts", "sh", "-c", 'hostname "name$PMI_RANK" && exec "$@"', "sh"]
        assert "4 rank(s) on 1 host(s)" in assert_succeeded(
            testbed.run([*testbed.make_launcher_command("mpich", [4]), *renamed, program, *SMALL])
        )
