"""Link checks of `rankfold doctor`: ports, MTU, bandwidth and latency, on simulated hosts."""

from helpers import (
    LINK_RATE,
    get_failed_findings,
    get_faults,
    run_doctor_on_hosts,
)
from testbed import Testbed, run_shell


def test_blocked_port_is_reported(rankfold):
    with Testbed(3) as testbed:
        testbed.limit_rate(LINK_RATE)
        testbed.hosts[1].run_shell(
            "ip rule add ipproto 6 sport 60001 blackhole"
        )  # TCP, without /etc/protocols.
        report = run_doctor_on_hosts(rankfold, testbed, [1, 2, 1], HCCL_IF_BASE_PORT="60000")
    (finding,) = get_faults(report)
    assert (finding["check"], finding["host"]) == ("ports", "host1")
    assert "10.77.0.2:60001 (no answer)" in finding["evidence"]
    assert "--dport 60000:60015 -j ACCEPT" in finding["fix"]


def test_docker_bridge_is_skipped_and_mtu_black_hole_is_reported_and_fixed(rankfold):
    with Testbed(2) as testbed:
        testbed.limit_rate(LINK_RATE)
        for host in testbed.hosts:
            host.run_shell(
                "ip link add docker0 up type veth peer name far; ip link set far up; "
                "ip address add 172.17.0.1/16 dev docker0"
            )
        run_shell(f"ip link set {testbed.hosts[1].port} mtu 1400")
        (finding,) = get_faults(run_doctor_on_hosts(rankfold, testbed, [1, 1]))
        assert finding["summary"].startswith("the link between host0 and host1: large packets are dropped")
        assert "packets of 1400 bytes pass and those of 1420 are dropped" in finding["evidence"]
        testbed.hosts[0].run_shell(finding["fix"].removeprefix("sudo "))
        report = run_doctor_on_hosts(rankfold, testbed, [1, 1])
    assert not get_faults(report)
    assert [pair["address"] for pair in report["pairs"]] == ["10.77.0.2", "10.77.0.1"]


def test_slow_host_is_reported(rankfold):
    with Testbed(4) as testbed:
        testbed.limit_rate(LINK_RATE)
        testbed.hosts[2].run_shell("tc qdisc replace dev eth0 root tbf rate 5mbit burst 16kb latency 200ms")
        (finding,) = get_faults(run_doctor_on_hosts(rankfold, testbed, [1, 1, 1, 1]))
    assert (finding["check"], finding["host"]) == ("bandwidth", "host2")
    assert finding["summary"].startswith("all links from host2")


def test_low_bandwidth_high_latency_link_is_reported(rankfold):
    with Testbed(3) as testbed:
        testbed.limit_rate(LINK_RATE)
        # Only packets to host2 use class 1:2, which takes 16 ms per packet.
        testbed.hosts[1].run_shell(
            "tc qdisc replace dev eth0 root handle 1: htb default 1; "
            "tc class add dev eth0 parent 1: classid 1:1 htb rate 1gbit quantum 1500; "
            "tc class add dev eth0 parent 1: classid 1:2 htb rate 1gbit quantum 1500; "
            "tc qdisc add dev eth0 parent 1:2 tbf rate 2mbit burst 6kb mpu 4000 latency 2s; "
            "tc filter add dev eth0 parent 1: u32 match ip dst 10.77.0.3 flowid 1:2"
        )
        report = run_doctor_on_hosts(rankfold, testbed, [1, 1, 1])
    for check in ("bandwidth", "latency"):
        (finding,) = (
            f
            for f in get_failed_findings(report, check)
            if "host1 (rank 1) to host2 (rank 2)" in f["evidence"]
        )
        assert "host0" not in finding["evidence"]


def test_bandwidth_below_link_rate_is_reported(rankfold):
    with Testbed(2) as testbed:
        testbed.limit_rate(LINK_RATE)
        (finding,) = get_faults(
            run_doctor_on_hosts(rankfold, testbed, [1, 1], flags=["--link-rate", "30GB/s"])
        )
    assert "GB/s of 30" in finding["evidence"]
