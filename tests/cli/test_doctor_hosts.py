"""Multi-host checks of `rankfold doctor`, on simulated hosts."""

import json
import subprocess

import pytest
from helpers import (
    FAKE_HOST_FUNCTIONS,
    LINK_GB_PER_S,
    LINK_RATE,
    RENDEZVOUS_VARIABLES,
    get_failed_findings,
    get_faults,
    run_doctor_on_hosts,
    start_ranks,
)
from testbed import Testbed


def drop_packets(testbed, host, peer):
    """Drops all packets from `host` to `peer` by mapping the peer's address to an unused MAC address."""
    testbed.hosts[host].run_shell(
        f"ip neighbour replace {testbed.hosts[peer].address} lladdr 02:00:00:00:00:99 dev eth0"
    )


@pytest.mark.parametrize(("kind", "slots"), [("mpich", [2, 1, 1, 2]), ("openmpi", [1, 2])])
def test_healthy_hosts_pass_and_all_pairs_are_measured(rankfold, kind, slots):
    with Testbed(len(slots)) as testbed:
        testbed.limit_rate(LINK_RATE)
        report = run_doctor_on_hosts(rankfold, testbed, slots, kind)
    assert not get_faults(report)
    hosts = [rank["host"] for rank in report["ranks"]]
    assert hosts == [f"host{index}" for index, count in enumerate(slots) for _ in range(count)]
    pairs = [(hosts[pair["from"]], hosts[pair["to"]]) for pair in report["pairs"]]
    assert sorted(pairs) == sorted({(a, b) for a in hosts for b in hosts if a != b})
    assert all(
        0 < pair["gb_per_s"] < 2 * LINK_GB_PER_S and pair["latency_us"] > 0 for pair in report["pairs"]
    )
    for check in ("versions", "settings", "users", "kernels", "ports", "mtu", "join"):
        assert not get_failed_findings(report, check)


def test_inconsistent_hosts_are_reported(rankfold, tmp_path):
    source = 'const char* rankfold_version(void) { return "0.0.1"; }'
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "old.so"], input=source, text=True, check=True
    )
    script = f"""case $PMI_RANK in
      0) export HCCL_EXEC_TIMEOUT=5; exec setarch --uname-2.6 "$@" ;;
      1) export HCCL_BUFFSIZE=64 HCCL_CONNECT_TIMEOUT=soon; exec unshare --map-user=1234 "$@" ;;
      2) export LD_PRELOAD={tmp_path}/old.so; exec "$@" ;;
    esac"""
    with Testbed(3) as testbed:
        testbed.limit_rate(LINK_RATE)
        report = run_doctor_on_hosts(rankfold, testbed, [1, 1, 1], script=script)
    findings_by_check = {
        check: [(finding["severity"], finding["host"]) for finding in get_failed_findings(report, check)]
        for check in ("kernels", "users", "versions", "variables", "settings")
    }
    assert findings_by_check == {
        "kernels": [("warning", "host0")],
        "users": [("warning", "host1")],
        "versions": [("fault", "host2")],
        "variables": [("fault", "host1")],
        "settings": [("warning", "host1"), ("warning", "host0"), ("fault", "host1")],
    }
    assert get_failed_findings(report, "settings")[2]["fix"] == "export RANKFOLD_BUFFSIZE=200"
    assert len(report["pairs"]) == 6


def test_unreachable_rank_0_reports_the_host_pair(rankfold):
    with Testbed(3) as testbed:
        testbed.limit_rate(LINK_RATE)
        drop_packets(testbed, 0, 2)
        report = run_doctor_on_hosts(rankfold, testbed, [1, 1, 1])
    (finding,) = get_faults(report)
    assert finding["summary"] == "the link between host0 and host2: a rank's port can't be reached"
    assert "to host0 (rank 0): tried 10.77.0.1:" in finding["evidence"]
    assert "(no answer)" in finding["evidence"]
    assert len(report["pairs"]) == 4


def test_tcp_fallback_with_ready_rdma_ports_is_reported(rankfold, tmp_path):
    script = f"""cd {tmp_path}; mkdir $PMI_RANK; cd $PMI_RANK
      {FAKE_HOST_FUNCTIONS}
      mount -t tmpfs none /sys; make_private_dev; rdma; LD_LIBRARY_PATH=$PWD/lib exec "$@" """
    with Testbed(2) as testbed:
        testbed.limit_rate(LINK_RATE)
        report = run_doctor_on_hosts(rankfold, testbed, [1, 1], script=script)
    assert not get_failed_findings(report, "rdma")
    (finding,) = get_failed_findings(report, "join")
    assert (finding["severity"], finding["fix"]) == ("warning", "export RANKFOLD_TRANSPORT=rdma")


def test_all_ranks_exit_with_the_result_without_a_launcher(rankfold):
    with Testbed(3) as testbed:
        testbed.limit_rate(LINK_RATE)
        testbed.hosts[1].run_shell("ip route add unreachable 10.77.0.3")
        commands = [[*host.nsenter_command, rankfold, "doctor"] for host in testbed.hosts]
        with start_ranks(commands, RANKFOLD_COMM_ID="10.77.0.1:4000") as ranks:
            outputs = [rank.stdout.read() for rank in ranks]
            assert [rank.wait() for rank in ranks] == [1, 1, 1]
    assert outputs[1:] == ["", ""]
    assert "fault    ports: the link between host1 and host2" in outputs[0]
    assert RENDEZVOUS_VARIABLES["RANKFOLD_SECRET"] not in outputs[0]


def test_rendezvous_failure_is_reported_by_each_rank(rankfold):
    with Testbed(2) as testbed:
        drop_packets(testbed, 0, 1)
        commands = [
            [*host.nsenter_command, rankfold, "doctor", "--json", "--timeout", "1"] for host in testbed.hosts
        ]
        with start_ranks(commands, RANKFOLD_COMM_ID="10.77.0.1:4000") as ranks:
            first, second = (
                get_failed_findings(json.loads(rank.stdout.read()), "join")[0]["evidence"] for rank in ranks
            )
    assert "rank 1 of 2" in first
    assert "rank 0 at 10.77.0.1:4000" in second
    assert "10.77.0.1:4000 (no answer)" in second


@pytest.mark.parametrize(
    "launcher",
    [
        "mpirun.mpich -n 3",
        pytest.param("torchrun --nproc-per-node 3 --no-python", marks=pytest.mark.torchrun),
    ],
)
def test_one_host_under_a_launcher(run, launcher):

    result = run(f"{launcher} rankfold doctor --json")
    assert result.returncode == 0, result.stdout + result.stderr
    report = json.loads(result.stdout)
    assert (
        len(report["ranks"]),
        report["pairs"],
        get_faults(report),
        get_failed_findings(report, "join"),
    ) == (3, [], [], [])
    assert [finding["check"] for finding in report["findings"]].count("descriptors") == 1
