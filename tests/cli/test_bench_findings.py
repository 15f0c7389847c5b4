"""Features that `rankfold bench` adds to HCCL Test: the hardware limit, slow links and ranks, and --soak."""

import json

import pytest
from helpers import get_failed_findings
from testbed import Testbed

SMALL = "-b 1K -e 1K -w 0"


@pytest.fixture
def run_bench(run, fault_injector):
    def run_bench(flags, status=0, **variables):
        result = run(f"{fault_injector} rankfold bench --json {flags}", **variables)
        assert result.returncode == status, result.stderr
        return json.loads(result.stdout)

    return run_bench


@pytest.fixture
def run_on_two_hosts(link_program, tmp_path):
    def run_on_two_hosts(testbed, flags):
        file = tmp_path / "out.json"
        command = [
            *testbed.make_launcher_command("mpich", [2, 2]),
            link_program("rankfold"),
            "bench",
            "--json",
            file,
        ]
        result = testbed.run([*command, *flags.split()])
        assert result.returncode == 0, result.stderr
        return result.stdout, json.loads(file.read_text())

    return run_on_two_hosts


def test_share_of_limit_on_rate_limited_link(run_on_two_hosts):
    with Testbed(2) as testbed:
        testbed.limit_rate("200mbit")
        table, results = run_on_two_hosts(testbed, "-b 8K -e 4M -f 8 -n 1 -w 0")
    limit = results["limit"]
    assert 0 < limit["gb_per_s"] < 0.03
    assert [(pair["from"], pair["to"]) for pair in results["pairs"]] == [(0, 2), (2, 0)]
    for row in results["results"]:
        limit_us = limit["latency_us"] + row["bytes"] / limit["gb_per_s"] / 1000
        assert row["share_of_limit"] == pytest.approx(limit_us / row["time_us"]["mean"])
    last = results["results"][-1]
    assert last["sent_bytes"] == pytest.approx(4 << 20, rel=0.01)
    assert "4 rank(s) on 2 host(s), over shm+tcp" in table
    assert "Gbit/s) per host and direction" in table
    (line,) = [line for line in table.splitlines() if line.startswith("4194304")]
    assert [cell.strip() for cell in line.split("|")][4:] == [
        f"{last['share_of_limit']:.0%}",
        str(last["sent_bytes"]),
        last["algorithm"],
        "shm+tcp",
        str(last["slowest_rank"]),
    ]


def test_slow_link_is_reported(run_on_two_hosts):
    with Testbed(2) as testbed:
        testbed.hosts[1].run_shell("tc qdisc replace dev eth0 root tbf rate 40mbit burst 128kb latency 50ms")
        table, _ = run_on_two_hosts(testbed, f"{SMALL} -n 1")
    assert "warning: the link from rank 2 (host host1) to rank 0 (host host0) is slow" in table


def test_straggler_is_reported(run_bench):
    results = run_bench(f"-p 3 {SMALL} -n 5 --no-limit", FAULT_LATE="200000")
    (finding,) = get_failed_findings(results, "rank")
    assert (finding["summary"][:6], results["results"][0]["slowest_rank"]) == ("rank 1", 1)
    assert "limit_us" not in results["results"][0]


def test_cpu_starved_rank_is_reported(run_bench):
    results = run_bench(f"-p 2 {SMALL} -n 1", FAULT_STARVE="1")
    assert any(
        row["summary"][:6] == "rank 1" and "is slow" in row["summary"]
        for row in get_failed_findings(results, "rank")
    )


def test_min_share_on_one_host(run_bench):
    flags = "-p 2 -b 1M -e 1M -n 1 -w 0 --min-share"
    assert run_bench(f"{flags} 1e-9")["results"][0]["limit_us"] > 0
    assert [
        finding["severity"] for finding in get_failed_findings(run_bench(f"{flags} 1e9", 1), "share")
    ] == ["fault"]


@pytest.mark.parametrize(
    ("rank", "size", "extra_variables"),
    [
        ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", ""),
        ("PMI_RANK", "PMI_SIZE", ""),
        ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", ""),
        ("RANK", "WORLD_SIZE", "TORCHELASTIC_RUN_ID=a"),
    ],
)
def test_rank_variables_of_each_launcher_form_one_job(run, rank, size, extra_variables):
    command = f"{size}=2 {extra_variables} rankfold bench {SMALL} -n 1 --no-limit"
    rendezvous = {"RANKFOLD_COMM_ID": "127.0.0.1:4000", "RANKFOLD_SECRET": "test"}
    result = run(f"({rank}=1 {command} & {rank}=0 {command} && wait $!)", **rendezvous)
    assert (result.returncode, result.stdout.count("2 rank(s) on 1 host(s), over shm;")) == (0, 1)


def test_single_rank_warning_and_forced_transport(run_bench):
    assert "nothing is sent" in get_failed_findings(run_bench(f"-p 1 {SMALL}"), "ranks")[0]["summary"]
    results = run_bench(f"-p 2 {SMALL} -n 1 --no-limit", RANKFOLD_TRANSPORT="tcp")
    assert (results["transport"], results["results"][0]["sent_bytes"] >= 1024) == ("tcp", True)


SOAK = f"-p 2 {SMALL} -n 4 --no-limit --soak"


def test_soak_by_round_count_and_by_duration(run_bench):
    results = run_bench(f"{SOAK} 6 -e 2K -f 2")
    assert [results["soak"][key] for key in ("rounds", "calls", "failures")] == [6, 48, 0]
    assert [(row["bytes"], row["check"]) for row in results["results"]] == [
        (1024, "success"),
        (2048, "success"),
    ]
    assert not get_failed_findings(results, "soak memory")
    assert run_bench(f"{SOAK} 0.3s")["soak"]["seconds"] >= 0.3


def test_soak_records_wrong_result_and_outlier(run_bench):
    results = run_bench(f"{SOAK} 6", 1, FAULT_WRONG="8", FAULT_STALL="14")
    assert (results["soak"]["failures"], results["results"][0]["check"]) == (1, "failed")
    assert any(call["round"] == 4 and call["time_us"] > 1e6 for call in results["soak"]["worst_outliers"])
    assert get_failed_findings(results, "soak outliers")


def test_soak_detects_memory_leak(run_bench):
    results = run_bench(f"{SOAK} 6", 1, FAULT_LEAK=str(2 << 20))
    assert get_failed_findings(results, "soak memory")[0]["summary"].startswith("the memory of rank 1")
    assert results["soak"]["memory_growth_bytes"] == pytest.approx(40 << 20, rel=0.2)


def test_soak_writes_results_after_rank_exit(run, fault_injector, tmp_path):
    assert run(f"{fault_injector} rankfold bench {SOAK} 9 --json out.json", FAULT_EXIT="10").returncode != 0
    results = json.loads((tmp_path / "out.json").read_text())
    assert results["soak"]["rounds"] == 2
    assert "rank 1" in get_failed_findings(results, "call")[0]["evidence"]


@pytest.mark.parametrize("flags", ["--soak 0", "--soak soon", "--soak=-1s", "--soak 2 -i 0", "--min-share x"])
def test_invalid_flag_is_reported(run, flags):
    result = run(f"rankfold bench {flags}")
    assert (result.returncode, flags[:6] in result.stderr) == (255, True)
