"""Single-host checks of `rankfold doctor`. Faults are injected in private namespaces with a fake /sys."""

import json
import os
import shlex
import subprocess

import pytest
from helpers import FAKE_HOST_FUNCTIONS, NIC_DEVICE, RDMA_PORT, get_failed_findings, get_faults, start_ranks

CPUS = sorted(os.sched_getaffinity(0))
HEALTHY_HOST_SCRIPT = f"""
{FAKE_HOST_FUNCTIONS}
make_private_dev
mount -t tmpfs none /sys
put /sys/kernel/mm/transparent_hugepage/shmem_enabled 'always [never] deny'
ip link set lo up; ip link add eth0 up type veth peer name far; ip link set far up
ip address add 10.77.0.1/24 dev eth0
until ip link show eth0 | grep -q 'state UP'; do sleep 0.01; done
LD_LIBRARY_PATH=$LD_LIBRARY_PATH:$PWD/lib
"""


@pytest.fixture
def run_doctor(run):
    def run_doctor(setup_script="", flags=""):
        script = f"{HEALTHY_HOST_SCRIPT}\n{setup_script}\nexec $wrapper rankfold doctor --json {flags}"
        result = run(f"unshare --mount --net bash -ec {shlex.quote(script)}")
        assert result.stdout, result.stderr
        report = json.loads(result.stdout)
        assert result.returncode == (1 if get_faults(report) else 0)
        return report

    return run_doctor


def test_healthy_host_passes_every_check(run_doctor):
    report = run_doctor(
        "rdma; gpu 550.54; interrupts 0 1 2 3; sysctl -qw net.ipv4.tcp_max_syn_backlog=128", "--ranks 2"
    )
    assert (report["format"], report["version"], report["pairs"]) == ("rankfold-doctor", 1, [])
    assert report["ranks"] == [{"rank": 0, "host": os.uname().nodename}]
    passed = {finding["check"]: finding for finding in report["findings"] if finding["severity"] == "ok"}
    checks = "variables address somaxconn syn_backlog descriptors cpu_quota throttling cores governor numa"
    assert set(passed) - {"memlock"} == set(
        f"{checks} interrupts huge_pages rdma gpu library_path join".split()
    )
    assert passed["address"]["summary"] == "ranks listen first on eth0 10.77.0.1"


FIRST_CPU, LAST_CPU = CPUS[0], CPUS[-1]
DROP_DAC_OVERRIDE = "wrapper='setpriv --bounding-set -dac_override --inh-caps -dac_override'"
GOVERNOR = f"/sys/devices/system/cpu/cpu{FIRST_CPU}/cpufreq/scaling_governor"
CGROUP = "/sys/fs/cgroup/job"
LARGE_JOB_FLAGS = "--ranks 64 --ranks-per-host 16"

# ("check severity", setup script, flags, substring of the summary or evidence, substring of the fix)
INJECTED_FAULTS = [
    ("variables fault", "export HCCL_BUFFSIZE=many", "", '"many"', "unset HCCL_BUFFSIZE"),
    ("variables fault", "export NCCL_ALGO=bogus", "--nccl", "bogus", "unset NCCL_ALGO"),
    ("variables fault", "export HCCL_INTRA_{PCIE,ROCE}_ENABLE=1", "", "both 1", "unset HCCL_INTRA_ROCE"),
    ("variables fault", "export RANKFOLD_SINGLE_HOST=1", LARGE_JOB_FLAGS, "single-host", "unset"),
    (
        "variables warning",
        "export RANKFOLD_BUFFSIZE=8 HCCL_BUFFSIZE=9",
        "",
        "overrides",
        "unset HCCL_BUFFSIZE",
    ),
    ("variables warning", "export HCCL_IF_IP=10.77.0.1 HCCL_SOCKET_IFNAME=ib", "", "overrides", "IFNAME"),
    ("variables warning", "export HCCL_BUFSIZE=8", "", "did you mean HCCL_BUFFSIZE", "export HCCL_BUFFSIZE="),
    ("variables fault", "export NCCL_IB_HCA=mlx5_0:x", "--nccl", "mlx5_0:x", "unset NCCL_IB_HCA"),
    ("variables fault", "export NCCL_CONF_FILE=gone", "--nccl", "gone", "unset NCCL_CONF_FILE"),
    (
        "variables fault",
        "put c NCCL_IB_SL=99; export NCCL_CONF_FILE=c",
        "--nccl",
        '"99"',
        "grep -ins NCCL_IB",
    ),
    (
        "variables fault",
        "export RANKFOLD_TUNING_FILE=gone",
        "",
        "gone",
        "unset RANKFOLD_TUNING",
    ),
    ("variables note", "export NCCL_IB_SL=99", "", "set: NCCL_IB_SL", "doctor --nccl"),
    ("variables note", "export NCCL_PROTO=LL", "--nccl", "NCCL_PROTO is ignored", "unset NCCL_PROTO"),
    ("address fault", "export HCCL_SOCKET_IFNAME=ib0", "", "eth0 10.77.0.1", "unset HCCL_SOCKET_IFNAME"),
    (
        "address fault",
        "export HCCL_SOCKET_IFNAME=lo",
        LARGE_JOB_FLAGS,
        "no other host",
        "unset HCCL_SOCKET_IFNAME",
    ),
    (
        "address fault",
        "export HCCL_IF_BASE_PORT=60000",
        LARGE_JOB_FLAGS,
        "too few ports",
        "unset HCCL_IF_BASE_PORT",
    ),
    ("address fault", "export HCCL_WHITELIST_DISABLE=0", "", "whitelist", "unset HCCL_WHITELIST"),
    (
        "somaxconn warning",
        "sysctl -qw net.core.somaxconn=16",
        LARGE_JOB_FLAGS,
        "is 16, and 64",
        "somaxconn=4096",
    ),
    (
        "syn_backlog warning",
        "sysctl -qw net.ipv4.tcp_max_syn_backlog=16",
        LARGE_JOB_FLAGS,
        "is 16, and 64",
        "backlog=4096",
    ),
    ("descriptors fault", "ulimit -n 32", LARGE_JOB_FLAGS, "is 32; a rank needs 80", "--nofile"),
    ("descriptors warning", "ulimit -n 128", LARGE_JOB_FLAGS, "may run out", "--nofile"),
    ("memlock warning", "rdma; ulimit -l 64", "", "is 64 KiB", "--memlock"),
    (
        "cpu_quota warning",
        f"cgroup; put {CGROUP}/cpu.max '50000 100000'",
        "",
        "0.5 cores",
        f"{CGROUP}/cpu.max",
    ),
    (
        "throttling warning",
        f"cgroup; put {CGROUP}/cpu.max '9 1'; put {CGROUP}/cpu.stat 'nr_periods 100\\nnr_throttled 40'",
        "",
        "40 of 100",
        f"{CGROUP}/cpu.max",
    ),
    (
        "cores warning",
        f"put /sys/devices/system/cpu/online 0-7; taskset -p -c {FIRST_CPU} $$ >&2",
        "--ranks-per-host 2",
        "2 ranks on",
        "0-7",
    ),
    (
        "governor warning",
        f"put {GOVERNOR} powersave",
        "",
        f"powersave on CPUs {FIRST_CPU}",
        "echo performance",
    ),
    (
        "numa warning",
        f"nodes {FIRST_CPU}-{LAST_CPU} 9000; put {NIC_DEVICE}/numa_node 1",
        "",
        "eth0 is on node 1",
        "9000",
    ),
    (
        "numa warning",
        f"nodes {FIRST_CPU}-{LAST_CPU} {LAST_CPU}",
        "--ranks-per-host 2",
        "not bound",
        "HYDRA_BINDING",
    ),
    ("interrupts warning", "interrupts 0 0 0 0", "", "41-44 of eth0 go to CPUs 0", "irqbalance"),
    ("interrupts warning", "nodes 0-1 2-3; interrupts 2 3", "", "another NUMA node", "irqbalance"),
    (
        "huge_pages warning",
        "put /sys/kernel/mm/transparent_hugepage/shmem_enabled '[deny]'",
        "",
        "deny",
        "advise",
    ),
    ("rdma warning", f"rdma; put {RDMA_PORT}/state '1: DOWN'", "", "mlx5_0:1 is in state 1: DOWN", "eth0 up"),
    ("rdma warning", f"rdma; put {RDMA_PORT}/gids/1 0000:0000", "", "no routable RoCE v2 GID", "dev eth0"),
    (
        "rdma warning",
        "rdma; export NCCL_IB_GID_INDEX=3",
        "--nccl",
        "matches NCCL_IB_GID_INDEX=3",
        "unset NCCL_IB_GID",
    ),
    ("rdma warning", "rdma; export RANKFOLD_RDMA_ADDR_RANGE=10.9.0.0/16", "", "1 is 0000:", "ADDR_RANGE"),
    ("rdma warning", "rdma; export NCCL_IB_HCA=mlx5_0:2", "--nccl", "this host has mlx5_0:1", "NCCL_IB_HCA"),
    ("rdma warning", "rdma; rm -r /sys/class/infiniband_verbs", "", "no verbs", "modprobe ib_uverbs"),
    (
        "rdma warning",
        f"rdma; chmod 0 /dev/infiniband/*; {DROP_DAC_OVERRIDE}",
        "",
        "Permission denied",
        "chmod a+rw",
    ),
    ("rdma fault", "export RANKFOLD_TRANSPORT=rdma", "", "there is no device", "unset RANKFOLD_TRANSPORT"),
    ("gpu warning", "gpu 550.54; rm -r /sys/module", "", "not loaded", "modprobe nvidia"),
    ("gpu warning", "gpu 550.54; rm /dev/nvidiactl", "", "/dev/nvidiactl", "nvidia-modprobe"),
    ("gpu fault", "gpu 535.12", "", "libcuda.so.535.12", "modprobe -r"),
    ("gpu fault", "gpu 550.54; mv lib stubs; LD_LIBRARY_PATH+=:$PWD/stubs", "", "stub library", ""),
    ("library_path note", "library lib/libnccl.so.2", "", "lib/libnccl.so.2", "set_env.sh' --nccl"),
]


@pytest.mark.parametrize(("kind", "setup_script", "flags", "evidence", "fix"), INJECTED_FAULTS)
def test_injected_fault_is_reported(run_doctor, kind, setup_script, flags, evidence, fix):
    check, severity = kind.split()
    findings = get_failed_findings(run_doctor(setup_script, flags), check)
    (finding,) = [finding for finding in findings if evidence in finding["summary"] + finding["evidence"]]
    assert (finding["severity"], finding["host"]) == (severity, os.uname().nodename)
    assert fix in finding["fix"]


@pytest.mark.parametrize(
    "setup_script",
    [
        "export NCCL_IB_HCA==mlx5_0:1 NCCL_IB_GID_INDEX=1",
        "export NCCL_IB_ADDR_RANGE=10.77.0.0/24",
        "export NCCL_IB_HCA=^mlx5_1; put /sys/class/infiniband/mlx5_1/ports/1/state '1: DOWN'",
        f"export NCCL_IB_DISABLE=1; put {RDMA_PORT}/state '1: DOWN'",
        "export RANKFOLD_BUFFSIZE=4 NCCL_BUFFSIZE=4194304 NCCL_HOME=/opt NCCL_TESTS_SPLIT_MASK=7",
    ],
)
def test_valid_nccl_settings_pass(run_doctor, setup_script):
    report = run_doctor(f"rdma; {setup_script}", "--nccl")
    assert (get_failed_findings(report, "variables"), get_failed_findings(report, "rdma")) == ([], [])


def parse_report(result):
    return json.loads(result.stdout)


def test_local_ranks_rendezvous_by_name(prefix):
    commands = [[prefix / "bin/rankfold", "doctor", "--json"]] * 3
    with start_ranks(commands, RANKFOLD_COMM_ID=f"@doctors-{os.getpid()}") as ranks:
        first, *others = (rank.stdout.read() for rank in ranks)
    report = json.loads(first)
    assert (len(report["ranks"]), get_failed_findings(report, "join"), others) == (3, [], ["", ""])


def test_fix_for_shadowed_library_works(run):
    setup_script = (
        "mkdir -p vendor && touch vendor/libhccl.so && LD_LIBRARY_PATH=$PWD/vendor:$LD_LIBRARY_PATH"
    )
    (finding,) = get_faults(parse_report(run(f"{setup_script} && rankfold doctor --json", "--hccl")))
    assert "vendor/libhccl.so before" in finding["evidence"]
    assert not get_failed_findings(
        parse_report(run(f"{setup_script} && {finding['fix']} && rankfold doctor --json")), "library_path"
    )


def test_secrets_are_not_printed_and_equal_aliases_pass(run):
    variables = {"RANKFOLD_SECRET": "hush-1", "RANKFOLD_SECRT": "hush-2"}
    result = run("rankfold doctor -v", RANKFOLD_DETERMINISTIC="1", HCCL_DETERMINISTIC="True", **variables)
    assert "did you mean RANKFOLD_SECRET?" in result.stdout
    assert ("hush" in result.stdout, "overrides" in result.stdout, result.returncode) == (False, False, 0)


@pytest.mark.parametrize(
    ("mpirun", "text"),
    [
        ("mpirun.openmpi", "# two\nnode-a:8\n10.0.0.2:4  # old\n"),
        ("mpirun.mpich", "a slots=8 max_slots=9\nb  Slots = 4\n"),
    ],
)
def test_hostfile_syntax_mismatch_is_reported_and_fixed(run, tmp_path, mpirun, text):
    name = "-it's $(touch pwned)"
    (tmp_path / name).write_text(text)
    command = f"rankfold doctor --json --mpirun {mpirun} --hostfile={shlex.quote(name)}"
    (finding,) = get_failed_findings(parse_report(run(command)), "hostfile")
    assert (finding["severity"], "syntax" in finding["summary"]) == ("fault", True)
    subprocess.run(["sh", "-ec", finding["fix"]], cwd=tmp_path, check=True)
    assert [file.name for file in tmp_path.iterdir()] == [name]
    assert "12 slots on 2 hosts" in run(command).stdout


def test_hostfile_with_bom_and_crlf(run, tmp_path):
    (tmp_path / "hostfile").write_bytes(b"\xef\xbb\xbfNode1:8\r\n\r\n node1:2 \r\nnode2")
    result = run("rankfold doctor --json --mpirun mpirun.mpich")
    assert "11 slots on 2 hosts" in result.stdout
    assert "10 ranks on CPUs" in result.stdout
    (finding,) = get_failed_findings(parse_report(result), "hostfile_encoding")
    subprocess.run(["sh", "-ec", finding["fix"]], cwd=tmp_path, check=True)
    assert (tmp_path / "hostfile").read_bytes() == b"Node1:8\n\n node1:2 \nnode2"


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"a:8\nb:eight\n", 'line 2 is "b:eight"'),
        (b"a slots=0\n", "line 1"),
        (b"# none\n", "lists no host"),
        ("a:8\n".encode("utf-16"), "UTF-16"),
        pytest.param(b"a" * 100_000, "line 1", id="long"),
        pytest.param(b"a:1\n" * 2_000_000, "larger than 4 MiB", id="large"),
    ],
)
def test_invalid_hostfile_is_reported(run, tmp_path, content, reason):
    (tmp_path / "hostfile").write_bytes(content)
    (finding,) = get_faults(parse_report(run("rankfold doctor --json")))
    assert reason in finding["evidence"]
