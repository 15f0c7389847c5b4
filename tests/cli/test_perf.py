"""The *_perf programs, which emulate nccl-tests."""

import json
import re

import pytest
from testbed import Testbed

QUICK = "-n 2 -b 1K -e 1K"
# (bus bandwidth factor for 4 ranks, blocks per buffer, expected redop and root columns)
PROGRAMS = {
    "all_reduce": (1.5, 1, ["sum", "-1"]),
    "reduce_scatter": (0.75, 4, ["sum", "-1"]),
    "all_gather": (0.75, 4, ["none", "-1"]),
    "alltoall": (0.75, 4, ["none", "-1"]),
    "alltoallv": (0.75, 4, ["none", "-1"]),
    "gather": (0.75, 4, ["none", "2"]),
    "scatter": (0.75, 4, ["none", "2"]),
    "broadcast": (1, 1, ["none", "2"]),
    "reduce": (1, 1, ["sum", "2"]),
    "sendrecv": (1, 1, ["sum", "-1"]),
    "hypercube": (1, 4, ["-1"]),
}


def parse_rows(result, status=0):
    assert result.returncode == status, result.stdout + result.stderr
    return [line.split() for line in result.stdout.splitlines() if not line.startswith("#")]


def test_nccl_tests_command_line_and_table_format(run):
    launcher = "mpirun.openmpi --allow-run-as-root --oversubscribe -np 2 -x NCCL_SOCKET_IFNAME=lo"
    result = run(f"{launcher} all_reduce_perf -b 8 -e 1M -f 2 -g 1 -c 0")
    assert [(row[0], row[1], row[8], row[12]) for row in parse_rows(result)] == [
        (str(8 << step), str(2 << step), "N/A", "N/A") for step in range(18)
    ]
    lines = result.stdout.splitlines()
    assert re.fullmatch(r"# nccl-tests version \S+ nccl-headers=\d+ nccl-library=\d+", lines[0])
    assert lines[1:6] == [
        "# Collective test starting: all_reduce_perf",
        "# nThread 1 nGpus 1 minBytes 8 maxBytes 1048576 step: 2(factor) warmup iters: 1 iters: 20 "
        "agg iters: 1 validation: 0 graph: 0 unalign: 0",
        "# Rankfold: 2 rank(s) on 1 host(s), over shm; buffers in host memory (shared heap)",
        "#",
        "# Using devices",
    ]
    assert re.match(r"#  Rank  1 Group  0 Pid +\d+ on +\S+ device  1 \[0000:00:00\] host memory", lines[7])
    assert lines[9:12] == [
        "#" + " " * 62 + "out-of-place" + " " * 23 + "in-place",
        "#       size         count      type   redop    root" + "     time   algbw   busbw  #wrong" * 2,
        "#        (B)    (elements)" + " " * 31 + "(us)  (GB/s)  (GB/s)             (us)  (GB/s)  (GB/s)",
    ]
    assert {len(line) for line in lines[12:-4]} == {len(lines[10])}
    assert lines[-4] == "# Out of bounds values : 0 OK"
    cells = [float(row[column]) for row in parse_rows(result) for column in (7, 11)]
    assert float(lines[-3].split(":")[1]) == pytest.approx(sum(cells) / len(cells), abs=0.01)
    assert lines[-2:] == ["#", "# Collective test concluded: all_reduce_perf"]


@pytest.mark.parametrize("name", PROGRAMS)
def test_every_program_verifies_its_results(run, tmp_path, name):
    factor, blocks, columns = PROGRAMS[name]
    table = parse_rows(run(f"{name}_perf -t 2 -g 2 -b 10 -e 1M -f 10 -n 1 -m 2 -u 1 -r 2 -J out.json"))
    sizes = [
        10**power // (16 * blocks) * 16 * blocks if blocks > 1 else 10**power // 4 * 4
        for power in range(1, 7)
    ]
    assert [row[:-8] for row in table] == [
        [str(size), str(size // 4 // blocks), "float", *columns] for size in sizes
    ]
    in_place = "N/A" if name in ("alltoall", "alltoallv", "sendrecv") else "0"
    assert {(row[-5], row[-1]) for row in table} == {("0", in_place)}
    last = json.loads((tmp_path / "out.json").read_text())["results"][-1]
    transferred_bytes = last["bytes"] * (0.75 if name == "hypercube" else 1)
    assert last["alg_bandwidth_gb_per_s"] == pytest.approx(transferred_bytes / last["time_us"]["mean"] / 1000)
    assert last["bus_bandwidth_gb_per_s"] == pytest.approx(last["alg_bandwidth_gb_per_s"] * factor)
    assert float(table[-1][-2]) == pytest.approx(last["bus_bandwidth_gb_per_s"], abs=0.051)


@pytest.mark.parametrize("ranks", [2, 5])
def test_all_types_and_operators_are_checked(run, ranks):
    table = parse_rows(run(f"all_reduce_perf -g {ranks} -b 40K -e 40K -n 1 -w 0 -d all -o ALL"))
    assert len({(row[2], row[3]) for row in table}) == 12 * 6
    assert {(row[8], row[12]) for row in table} == {("0", "0")}


@pytest.mark.parametrize(
    ("flags", "column", "values"),
    [
        ("-r -1", 4, ["0", "1", "2"]),
        ("-b 0.5k -e 1.5K -i 512", 0, ["512", "1024", "1536"]),
        ("-b 0 -e 4 -f 2 -d int8", 0, ["0", "1", "2", "4"]),
        ("-N 2 -z 1 -a 0", 8, ["0", "0"]),
        ("-z 2 -m 3 -a 2 -y 1 -p 1 -R 2 -V 4 -x 1", 8, ["0"]),
        ("-z 3 -m 3 -a 3 -y 1 -G 2 -c 3", 8, ["0"]),
        ("-d complex", 2, ["float"]),
    ],
)
def test_flags_that_select_rows(run, flags, column, values):
    assert [row[column] for row in parse_rows(run(f"reduce_perf -g 3 {QUICK} {flags}"))] == values


def test_flags_that_add_output(run):
    output = run(f"all_reduce_perf -g 2 {QUICK} -C 1 -S 1 -M 1 -I 1 -K 1").stdout
    assert "cputime" in output
    assert re.search(r" 0  \d{4}-\d\d-\d\d \d\d:\d\d:\d\d\n#   per iteration, out-of-place", output)
    assert re.search(r"Peak host memory +: [1-9]\d* MiB", output)


@pytest.mark.parametrize(
    ("command", "status", "expected_message"),
    [
        ("all_reduce_perf -b 8KB", 255, "--minbytes"),
        ("all_reduce_perf -e -1", 255, "--maxbytes"),
        ("all_reduce_perf -b 64M", 255, "above --maxbytes"),
        ("all_reduce_perf --colour 1", 0, "Nothing was run"),
        ("all_reduce_perf -n 0", 6, "--iters"),
        ("all_reduce_perf -J /no/such/file.json", 6, "--output_file"),
        ("all_reduce_perf -D 1", 5, "device-side"),
        ("reduce_perf -g 2 -r 2", 6, "--root"),
        ("hypercube_perf -g 3", 6, "power of two"),
        ("NCCL_TESTS_SPLIT='MOD 0' all_reduce_perf", 6, "NCCL_TESTS_SPLIT"),
        ("NCCL_TESTS_SPLIT='half' all_reduce_perf", 6, "NCCL_TESTS_SPLIT"),
        ("NCCL_TESTS_MIN_BW=fast all_reduce_perf", 6, "NCCL_TESTS_MIN_BW"),
        ("NCCL_ALGO=bogus all_reduce_perf", 3, "NCCL_ALGO"),
    ],
)
def test_exit_statuses(run, command, status, expected_message):
    result = run(command)
    assert result.returncode == status
    assert expected_message in result.stderr


def test_only_nccl_variables_apply(run):
    result = run(f"all_reduce_perf {QUICK}", HCCL_ALGO="bogus", NCCL_TESTS_DEVICE="3")
    assert len(parse_rows(result)) == 1
    assert "device  3" in result.stdout
    assert "1 rank(s) on 1 host(s), so nothing is sent" in result.stdout


def test_wrong_elements_are_counted(run, fault_injector):
    result = run(f"{fault_injector} all_reduce_perf -g 3 {QUICK}", FAULT_WRONG="0")
    assert [(row[8], row[12]) for row in parse_rows(result, 7)] == [("3", "3")]
    assert "# Out of bounds values : 2 FAILED" in result.stdout


@pytest.mark.parametrize(
    ("min_bandwidth", "status", "expected_result"), [("1e-9", 0, "OK"), ("9000", 7, "FAILED")]
)
def test_min_bandwidth_variable(run, min_bandwidth, status, expected_result):
    result = run(f"all_reduce_perf -g 2 {QUICK}", NCCL_TESTS_MIN_BW=min_bandwidth)
    assert result.returncode == status
    assert re.search(rf"# Avg bus bandwidth    : \S+ {expected_result}\n", result.stdout)


def test_timeout_reports_the_missing_rank(run, fault_injector):
    result = run(f"{fault_injector} all_reduce_perf -g 2 {QUICK} -T 1", FAULT_LATE="2000000")
    assert result.returncode == 4
    assert "rank 1" in result.stderr


@pytest.mark.parametrize(
    ("variable", "groups"),
    [
        ("NCCL_TESTS_SPLIT='and 0x1'", "0101"),
        ("NCCL_TESTS_SPLIT='|1'", "1133"),
        ("NCCL_TESTS_SPLIT='% 2'", "0101"),
        ("NCCL_TESTS_SPLIT='DIV 2'", "0011"),
        ("NCCL_TESTS_SPLIT_MASK=2", "0022"),
    ],
)
def test_split_variables_assign_groups(run, variable, groups):
    result = run(f"{variable} mpirun.mpich -n 4 all_gather_perf {QUICK}")
    assert "".join(re.findall(r"Group +(\d)", result.stdout)) == groups
    assert [(row[1], row[8]) for row in parse_rows(result)] == [("128", "0")]


def test_split_into_single_rank_groups(run):
    result = run(f"NCCL_TESTS_SPLIT='OR 0' mpirun.mpich -n 2 all_gather_perf {QUICK}")
    assert [(row[1], row[8]) for row in parse_rows(result)] == [("256", "0")]


def test_several_ranks_per_process_on_two_hosts(link_program):
    with Testbed(2) as testbed:
        flags = f"-g 2 {QUICK} -d bfloat16 -o all".split()
        result = testbed.run(
            [*testbed.make_launcher_command("mpich", [1, 1]), link_program("all_reduce_perf"), *flags]
        )
    assert [(row[8], row[12]) for row in parse_rows(result)] == [("0", "0")] * 6
    assert "4 rank(s) on 2 host(s), over shm+tcp" in result.stdout
    assert re.findall(r"on +(\S+) device +(\d)", result.stdout) == [
        (host, device) for host in ("host0", "host1") for device in "01"
    ]
