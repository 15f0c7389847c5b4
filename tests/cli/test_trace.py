import json
import os
import signal
import subprocess

import pytest
from helpers import build_tools_directory, wait_until
from testbed import Testbed


@pytest.fixture
def job(prefix):
    return build_tools_directory(prefix) / "job"


@pytest.fixture(scope="module")
def late_job(prefix, tmp_path_factory):
    """Traces a job with straggler rank 2, on two hosts with offset clocks. Returns (directory, summary)."""
    directory = tmp_path_factory.mktemp("late")
    offset_clock = 'exec unshare --time --monotonic $((PMI_RANK / 2 * 1000)) --fork "$@"'
    tools = build_tools_directory(prefix)
    with Testbed(2) as testbed:
        trace = [tools / "rankfold", "trace", "--json", "-o", directory / "late.json", "--"]
        result = testbed.run(
            [
                *trace,
                *testbed.make_launcher_command("mpich", [2, 2]),
                "sh",
                "-c",
                offset_clock,
                "sh",
                tools / "job",
                "late",
            ]
        )
    assert result.returncode == 0, result.stderr
    return directory, json.loads(result.stdout)


def get_slices(file, kind):
    """Returns the trace events of category `kind`, keyed by rank."""
    events = json.loads(file.read_text())["traceEvents"]
    ranks = {
        event["pid"]: int(event["args"]["name"].split()[1])
        for event in events
        if event["name"] == "process_name"
    }
    return {
        rank: [event for event in events if event["pid"] == pid and event.get("cat") == kind]
        for pid, rank in ranks.items()
    }


def assert_aligned(file, summary):
    """Checks, within `error_s`, the clock offsets and that no all-reduce ends before all ranks start it."""
    for clock, expected_offset in zip(summary["clocks"], [0, 0, -1000, -1000], strict=True):
        assert abs(clock["offset_s"] - expected_offset) <= clock["error_s"] + 1e-6 < 0.5
    tolerance_us = 2e6 * max(clock["error_s"] for clock in summary["clocks"]) + 1
    by_rank = [
        [call for call in calls if call["name"] == "all_reduce" and call["args"]["number"] > 1]
        for calls in get_slices(file, "call").values()
    ]
    assert [len(calls) for calls in by_rank] == [20] * 4
    for calls in zip(*by_rank, strict=True):
        assert (
            max(call["ts"] for call in calls)
            <= min(call["ts"] + call["dur"] for call in calls) + tolerance_us
        )


def test_summary_reports_the_straggler(late_job):
    _, summary = late_job
    assert (summary["format"], summary["version"], summary["faults"]) == ("rankfold-trace-summary", 1, [])
    assert [rank["host"] for rank in summary["ranks"]] == ["host0", "host0", "host1", "host1"]
    assert {(wait["late"], wait["waiting"]) for wait in summary["waits"][:3]} == {(2, 0), (2, 1), (2, 3)}
    assert summary["waits"][2]["seconds"] > 0.3


def test_steps_nest_in_calls_and_clocks_are_aligned(late_job):
    directory, summary = late_job
    assert_aligned(directory / "late.json", summary)
    calls, steps = (get_slices(directory / "late.json", kind) for kind in ("call", "step"))
    assert [call["args"]["call"] for call in calls[0] if call["name"] == "recv"] == [
        "recv(count 8, fp32, peer 2)"
    ]
    for rank in range(4):
        steps_by_call = [
            [
                step
                for step in steps[rank]
                if step["tid"] == call["tid"]
                and call["ts"] <= step["ts"] <= step["ts"] + step["dur"] <= call["ts"] + call["dur"] + 0.002
            ]
            for call in calls[rank]
        ]
        assert all(steps_by_call)
        assert sum(map(len, steps_by_call)) == len(steps[rank])


def test_wall_clock_skew_does_not_affect_alignment(late_job, run, tmp_path):
    (tmp_path / "copy").mkdir()
    for file in (late_job[0] / "late.ranks").glob("*.rftrace"):
        first, *events = file.read_text().rstrip("\0").splitlines()
        header = json.loads(first)
        header["wall_ns"] += 77 * 10**9 * header["global_rank"]
        (tmp_path / "copy" / file.name).write_text("\r\n".join(["\ufeff" + json.dumps(header), "", *events]))
    result = run("rankfold trace --from copy")
    assert result.returncode == 0, result.stderr
    assert "Rank 2 kept rank 0 waiting" in result.stdout
    summary = json.loads(run("rankfold trace --json --from copy").stdout)
    assert_aligned(tmp_path / "rankfold-trace.json", summary)


def test_clock_drift_is_corrected(run, tmp_path):
    (tmp_path / "made").mkdir()
    for rank, clock in enumerate([lambda time: time, lambda time: int(time * 1.0001) + 5 * 10**9]):
        header = {"format": "rankfold-rank-trace", "version": 1, "id": "a", "name": "a", "size": 2, "pid": 1}
        header |= {
            "rank": rank,
            "global_rank": rank,
            "host": f"h{rank}",
            "clock": f"c{rank}",
            "steady_ns": 0,
            "wall_ns": 0,
        }
        shape = {"call": "barrier()", "collective": "barrier", "algorithm": "x", "needs": "all", "steps": []}
        lines = [header, ["shape", shape]]
        for second in range(
            100
        ):  # Rank 1 is 3 ms late for each call, and its clock drifts by 10 ms in total.
            start, end = second * 1_100_000_000 + rank * 3_000_000, second * 1_100_000_000 + 3_100_000
            lines += [["begin", second, clock(start), second + 1, 0, 0], ["end", second, clock(end)]]
        (tmp_path / f"made/{rank}.rftrace").write_text("".join(json.dumps(line) + "\n" for line in lines))
    (wait,) = json.loads(run("rankfold trace --json --from made").stdout)["waits"]
    assert wait == {"late": 1, "waiting": 0, "calls": 100, "seconds": pytest.approx(0.3, rel=0.01)}


@pytest.mark.parametrize("launcher", ["mpirun.mpich", "mpirun.openmpi --allow-run-as-root --oversubscribe"])
def test_under_a_launcher_rank_0_merges(run, job, launcher):
    for size in (3, 2):  # The second run must not see the first run's trace files.
        result = run(f"{launcher} -n {size} rankfold trace --json -- {job}")
        assert [rank["calls"] for rank in json.loads(result.stdout)["ranks"]] == [1] * size
        assert result.returncode == 0


def test_interrupted_job_is_merged_and_reports_the_missing_rank(prefix, job, run, tmp_path):
    ranks = 'exec 3<&0; for rank in 0 1 2; do RANK=$rank $0 hang <&3 & all="$all $!"; done'
    script = f"{ranks}; trap 'kill -STOP $all; kill -KILL $all; wait; exit 143' TERM; echo $all; wait"
    variables = {"WORLD_SIZE": "3", "RANKFOLD_COMM_ID": "127.0.0.1:4000", "RANKFOLD_SECRET": "test"}
    command = [prefix / "bin/rankfold", "trace", "--", "sh", "-c", script, job]
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, env=os.environ | variables, cwd=tmp_path, stdin=pipe, stdout=pipe, text=True
    ) as trace:
        pid = wait_until(trace.stdout.readline, lambda line: line != "joined\n").split()[0]
        wait_until(
            lambda: run(f"rankfold status --interval 0.01 --pid {pid}").stdout,
            lambda text: text.count("  waiting ") == 2 and "call 7" in text,
        )
        trace.send_signal(signal.SIGTERM)
        output = trace.stdout.read()
    assert trace.returncode == 143
    assert (
        "call 7, all_reduce(count 1024, fp32, max), did not finish on ranks 0, 1; rank 2 never started it"
        in output
    )
    assert get_slices(tmp_path / "rankfold-trace.json", "call")[0][-1]["args"]["outcome"] == "unfinished"


def test_merge_runs_with_rank_variables_but_no_launcher(run):
    result = run("rankfold trace --from .", RANK="1", WORLD_SIZE="2")
    assert (result.returncode, "nothing was recorded" in result.stdout) == (1, True)


def test_native_dialect_ignores_hccl_test_profiling(run, tmp_path):
    assert run("rankfold bench -p 2 -b 8 -e 8", HCCL_TEST_PROFILING="1").returncode == 0
    assert list(tmp_path.iterdir()) == []


def test_hccl_test_profiling_and_calls_on_streams(run, tmp_path):
    variables = {"HCCL_TEST_PROFILING": "1", "HCCL_TEST_PROFILING_PATH": "a profile"}
    result = run("all_reduce_test -p 2 -b 8 -e 2M -f 512 -n 2 -w 1", **variables)
    assert result.stdout.count("| success") == 3
    assert run("rankfold trace --from 'a profile'").returncode == 0
    sizes = [call["args"]["input_bytes"] for call in get_slices(tmp_path / "rankfold-trace.json", "call")[1]]
    assert sizes.count(4096) == 3


def test_aclprof_traces_between_start_and_stop(run, root, tmp_path):
    flags = '-I"$ASCEND_DIR/include" -L"$ASCEND_DIR/lib64" -lhccl -lacl_rt -lmsprofiler'
    result = run(
        f"cc '{root}/tests/cli/profiled.c' {flags} && ./a.out && rankfold trace --from profile", "--hccl"
    )
    assert result.returncode == 0, result.stderr
    assert [
        call["args"]["input_bytes"] for call in get_slices(tmp_path / "rankfold-trace.json", "call")[0]
    ] == [
        8,
        16,
    ]


def test_full_disk_truncates_the_trace_and_the_job_continues(run):
    script = "mount -t tmpfs -o size=600k none small; "
    script += "RANKFOLD_TRACE_DIR=small rankfold bench -p 2 -b 8 -e 8 -n 3000 >&2"
    result = run(f"mkdir small && unshare --mount sh -ec '{script}; rankfold trace --json --from small'")
    assert (result.returncode, json.loads(result.stdout)["cut_off_ranks"]) == (0, [0, 1])
    assert "No space left on device" in result.stderr


@pytest.mark.parametrize(
    ("command", "status", "expected_message"),
    [
        ("rankfold trace -- true", 1, "nothing was recorded"),
        ("rankfold trace -- sh -c 'exit 7'", 7, "nothing was recorded"),
        ("rankfold trace -- no-such-program", 127, "cannot run no-such-program"),
        ("rankfold trace", 255, "-- COMMAND"),
        ("rankfold trace -o /proc/x.json -- true", 1, "choose another --output"),
        ("RANKFOLD_TRACE_DIR=/proc/x JOB", 0, "/proc/x"),
        (
            "rankfold trace -- mpirun.mpich -n 1 JOB : -n 1 env RANKFOLD_TRACE_DIR= JOB",
            1,
            "no record of rank 1",
        ),
        ("RANKFOLD_TRACE_DIR=a JOB && cp -r a b && rankfold trace --from .", 1, "are both rank 0"),
        (
            "echo '{}' > a.rftrace && rankfold trace --from .",
            1,
            "a.rftrace, line 1: the header is not in the format rankfold-rank-trace",
        ),
        ("yes [ | head -99999 | tr -d '\\n' > a.rftrace && rankfold trace --from .", 1, "nested too deeply"),
        ("truncate -s 1G a.rftrace && rankfold trace --from .", 1, "larger than 128 MiB"),
    ],
)
def test_errors_report_their_cause(run, job, command, status, expected_message):
    result = run(command.replace("JOB", str(job)))
    assert (result.returncode, expected_message in result.stdout + result.stderr) == (status, True), result
