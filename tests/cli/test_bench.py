import json
import os
import pty
import re
import signal
import subprocess
from pathlib import Path

import pytest
from helpers import wait_until

TESTS = [
    "all_gather",
    "all_gatherv",
    "all_reduce",
    "alltoall",
    "alltoallv",
    "alltoallvc",
    "broadcast",
    "reduce",
    "reduce_scatter",
    "reduce_scatterv",
    "scatter",
]
HEADER = "data_size(Bytes): | aveg_time(us): | alg_bandwidth(GB/s): | check_result:"


def parse_rows(result):
    assert result.returncode == 0, result.stdout + result.stderr
    lines = result.stdout.splitlines()
    assert lines[1] == HEADER
    return [(int(line.split()[0]), line.split()[-1]) for line in lines[2:]]


def test_hccl_test_command_line_and_table_format(run):
    result = run("all_reduce_test -b 8K -e 64M -f 2 -d fp32 -o sum -p 8 -n 2 -w 0")
    assert parse_rows(result) == [(8192 << step, "success") for step in range(14)]
    lines = result.stdout.splitlines()
    assert lines[0] == "the minbytes is 8192, maxbytes is 67108864, iters is 2, warmup_iters is 0"
    size, microseconds, bandwidth, _ = lines[-1].split("|")
    assert [len(size), len(microseconds), len(bandwidth)] == [18, 16, 22]
    assert float(bandwidth) == pytest.approx(int(size) / float(microseconds) / 1000, rel=1e-3)


def test_default_iteration_counts(run):
    assert "iters is 20, warmup_iters is 5\n" in run("all_reduce_test -b 8 -e 8 -p 1").stdout


@pytest.mark.parametrize("test", TESTS)
@pytest.mark.parametrize("flags", ["-z 1 -r 2", "-m 1 -t 1 -d bfp16", "--memory malloc -d INT8 -c 2"])
def test_every_program_verifies_its_results(run, test, flags):
    assert parse_rows(run(f"{test}_test -b 7 -e 1m -f 10 -n 1 -w 1 -p 3 {flags}")) == [
        ((7 if test in ("all_reduce", "reduce", "broadcast") else 6) * 10**power, "success")
        for power in range(6)
    ]


@pytest.mark.parametrize(
    "datatype",
    [
        "int16",
        "int32",
        "int64",
        "uint8",
        "uint16",
        "uint32",
        "uint64",
        "fp16",
        "bfp16",
        "fp32",
        "fp64",
        "fp8e4m3",
        "fp8e5m2",
    ],
)
def test_verification_is_exact_for_every_datatype_and_op(run, datatype):
    for op in ("sum", "prod", "max", "min"):
        assert parse_rows(run(f"all_reduce_test -b 40K -e 40K -n 1 -w 0 -p 11 -d {datatype} -o {op}")) == [
            (40960, "success")
        ]


@pytest.mark.parametrize(
    ("flags", "sizes"),
    [
        ("-b 100 -e 200", range(100, 201, 10)),
        ("-b 8 -e 11", [8, 9, 10, 11]),
        ("--minbytes=0x10 --maxbytes 040 -i 8", [16, 24, 32]),
        ("-b 1 -e 5 -f 1.5", [1, 2, 3, 4]),
    ],
)
def test_size_sequence(run, flags, sizes):
    assert parse_rows(run(f"all_reduce_test -p 1 -c 0 {flags}")) == [(size, "NULL") for size in sizes]


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        ("-b 1.5M", "--minbytes"),
        ("-e 8KB", "--maxbytes"),
        ("-b -4", "--minbytes"),
        ("-b 0", "--minbytes"),
        ("-b 2G", "--minbytes"),
        ("-e 99999999999999G", "--maxbytes"),
        ("-f 1", "--stepfactor"),
        ("-n 0", "--iters"),
        ("-d fp33", "--datatype"),
        ("-d hif8", "--datatype"),
        ("-o mean", "--op"),
        ("-p 0", "--npus"),
        ("-p 2 -r 2", "--root"),
        ("-z 1 -m 1", "--zero_copy"),
        ("--json /no/such/file", "--json"),
        ("--colour", "--colour"),
        ("stray", "stray"),
    ],
)
def test_invalid_flag_is_reported(run, flags, expected_message):
    result = run(f"all_reduce_test {flags}")
    assert (result.returncode, result.stdout) == (255, "")
    assert expected_message in result.stderr


def test_json_output(run, tmp_path):
    assert "| success" in run("rankfold bench alltoall -b 1K -e 2K -f 2 -p 2 --json out.json").stdout
    for text in (
        (tmp_path / "out.json").read_text(),
        run("alltoall_test -b 1K -e 2K -f 2 -p 2 --json").stdout,
    ):
        document = json.loads(text)
        assert (document["format"], document["version"], document["ranks"]) == ("rankfold-bench", 2, 2)
        assert [(row["bytes"], row["count"], row["check"]) for row in document["results"]] == [
            (1024, 128, "success"),
            (2048, 256, "success"),
        ]
        times = document["results"][0]["time_us"]
        assert 0 < times["min"] <= times["p50"] <= times["p90"] <= times["p99"] <= times["max"]


def test_wrong_element_on_non_root_rank_fails_the_run(run, root):
    assert (
        run(f"cc -shared -fPIC '{root}/tests/cli/corrupt.c' -I'{root}/include' -o corrupt.so").returncode == 0
    )
    result = run("LD_PRELOAD=./corrupt.so all_gather_test -b 3K -e 3K -p 3 -c 2")
    assert result.returncode == 1
    assert "local rank_id 2, check result failed, 3072" in result.stdout
    assert "rank 2: element 300 is" in result.stdout
    assert result.stdout.endswith("| failed\n")


def start_endless_benchmark(prefix, **streams):
    parent = subprocess.Popen(
        [prefix / "bin/all_reduce_test", "-b", "1M", "-e", "1M", "-n", "1000000", "-p", "3"],
        stdout=subprocess.PIPE,
        text=True,
        **streams,
    )
    parent.stdout.readline()
    return parent, Path(f"/proc/{parent.pid}/task/{parent.pid}/children").read_text().split()


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize("target", ["parent", "rank"])
def test_sigkill_leaks_no_process_or_file(prefix, target):
    files = os.listdir("/dev/shm")
    parent, children = start_endless_benchmark(prefix, stderr=subprocess.PIPE)
    assert len(children) == 3
    os.kill(parent.pid if target == "parent" else int(children[1]), signal.SIGKILL)
    _, stderr = parent.communicate(timeout=30)
    assert parent.returncode != 0
    assert target == "parent" or re.search(rf"rank 1 \(host .*, pid {children[1]}\) died", stderr)
    wait_until(lambda: list(filter(is_running, children)), lambda running: not running)
    assert os.listdir("/dev/shm") == files


def test_progress_is_printed_on_a_terminal(prefix):
    terminal, device = pty.openpty()
    parent, _ = start_endless_benchmark(prefix, stderr=device)
    try:
        assert b"size 1048576 of up to 1048576: call" in os.read(terminal, 1000)
    finally:
        parent.kill()
        parent.communicate()
