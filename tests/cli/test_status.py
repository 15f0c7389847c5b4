import json
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager

import pytest
from helpers import RENDEZVOUS_VARIABLES, build_tools_directory, start_ranks, wait_until
from testbed import Testbed


@pytest.fixture
def start_job(prefix):
    @contextmanager
    def start_job(mode, size, get_prefix=lambda rank: [], **variables):
        with start_ranks(
            [[*get_prefix(rank), build_tools_directory(prefix) / "job", mode] for rank in range(size)],
            **variables,
        ) as ranks:
            assert [rank.stdout.readline() for rank in ranks] == ["joined\n"] * size
            yield ranks

    return start_job


@pytest.fixture
def get_status(run):
    def get_status(ranks, flags="", interval=0.05):
        """Returns the job's only communicator, with the exit status under the key "exit"."""
        result = run(f"rankfold status --json --interval {interval} --pid {ranks[0].pid} {flags}")
        assert RENDEZVOUS_VARIABLES["RANKFOLD_SECRET"] not in result.stdout
        (job,) = json.loads(result.stdout)["jobs"]
        (communicator,) = job["communicators"]
        return communicator | {"exit": result.returncode}

    return get_status


def get_states(communicator):
    return [rank["state"] for rank in communicator["ranks"]]


def get_blocking_ranks(communicator):
    return [(rank["rank"], rank["pid"], rank["state"]) for rank in communicator["waits_for"]]


def test_running_job_shows_ranks_call_and_rate(start_job, get_status):
    with start_job("steady", 2) as ranks:
        observed = wait_until(
            lambda: get_status(ranks, interval=0.3), lambda observed: observed["ranks"][1]["calls_per_s"] > 20
        )
        assert (observed["name"], observed["size"], observed["exit"]) == ("world", 2, 0)
        assert [rank["pid"] for rank in observed["ranks"]] == [rank.pid for rank in ranks]
        second = observed["ranks"][1]
        assert second["call"].endswith("all_reduce(count 1024, fp32, max)")
        assert second["bytes_per_s"] == pytest.approx(4096 * second["calls_per_s"], abs=4096 / 0.3 * 2)


def test_child_communicator_is_listed_and_destroyed_ones_are_not(start_job, get_status):
    with start_job("steady child", 2) as ranks:
        observed = get_status(ranks)
        assert (observed["name"], [rank["pid"] for rank in observed["ranks"]]) == (
            "child",
            [rank.pid for rank in ranks],
        )


def test_hung_job_reports_the_missing_rank_until_it_makes_the_call(start_job, get_status, run):
    with start_job("hang", 4) as ranks:
        observed = wait_until(
            lambda: get_status(ranks),
            lambda observed: (
                get_states(observed) == ["waiting", "waiting", "quiet", "waiting"]
                and [rank["call"].split(",")[0] for rank in observed["ranks"]]
                == ["call 7", "call 7", "call 6", "call 7"]
            ),
        )
        assert get_blocking_ranks(observed) == [(2, ranks[2].pid, "quiet")]
        assert get_status(ranks, "--patience 1000")["exit"] == 0
        result = run(f"rankfold status --interval 0.05 --patience 0.05 --pid {ranks[3].pid}")
        assert result.returncode == 1
        assert "world: stuck, 4 of 4 ranks here" in result.stdout
        assert f"The others wait for rank 2 (host {os.uname().nodename}, pid {ranks[2].pid})" in result.stdout

        print(file=ranks[2].stdin, flush=True)
        assert [rank.stdout.readline() for rank in ranks] == ["finished\n"] * 4
        observed = get_status(ranks, "--patience 0")
        assert (get_states(observed), get_blocking_ranks(observed), observed["exit"]) == (
            ["quiet"] * 4,
            [],
            0,
        )


def test_missing_rank_on_another_host_is_reported(start_job, prefix):
    def get_namespace_prefix(rank):  # A PID namespace hides the other ranks from rank 0.
        return [*testbed.hosts[rank // 2].nsenter_command, *(new_pid_namespace if rank < 1 else [])]

    new_pid_namespace = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
    with (
        Testbed(2) as testbed,
        start_job(
            "hang", 4, get_namespace_prefix, RANKFOLD_COMM_ID=f"{testbed.hosts[0].address}:4000"
        ) as ranks,
    ):
        with open(f"/proc/{ranks[0].pid}/task/{ranks[0].pid}/children") as children:
            enter_namespace = ["nsenter", "--pid", "--mount", "--target", children.read().strip()]
        command = [
            *enter_namespace,
            build_tools_directory(prefix) / "rankfold",
            "status",
            "--json",
            "--interval",
            "0.05",
        ]
        observed = wait_until(
            lambda: json.loads(testbed.run(command).stdout)["jobs"][0]["communicators"][0],
            lambda observed: get_blocking_ranks(observed) == [(2, ranks[2].pid, "elsewhere")],
        )
        assert observed["waits_for"][0]["host"] == "host1"
        assert get_states(observed) == ["waiting", "unseen"]


def test_stopped_and_dead_ranks_are_reported(start_job, get_status):
    with start_job("steady", 3) as ranks:
        ranks[1].send_signal(signal.SIGSTOP)
        observed = wait_until(
            lambda: get_status(ranks),
            lambda observed: get_blocking_ranks(observed) == [(1, ranks[1].pid, "stopped")],
        )
        assert (observed["state"], observed["exit"]) == ("stuck", 1)
        for rank in ranks:
            rank.send_signal(signal.SIGSTOP)
        wait_until(lambda: get_status(ranks), lambda observed: get_states(observed) == ["stopped"] * 3)
        ranks[2].kill()
        ranks[2].wait()
        observed = get_status(ranks)
        assert (get_states(observed), observed["state"], observed["exit"]) == (
            ["stopped", "stopped", "dead"],
            "failed",
            1,
        )


def test_deadlock_over_tcp_reports_both_ranks(start_job, get_status):
    with start_job("deadlock", 2, RANKFOLD_TRANSPORT="tcp") as ranks:
        observed = wait_until(
            lambda: get_status(ranks),
            lambda observed: (
                get_states(observed) == ["waiting"] * 2 and len(get_blocking_ranks(observed)) == 2
            ),
        )
        assert [rank[::2] for rank in get_blocking_ranks(observed)] == [(0, "waiting"), (1, "waiting")]
        assert observed["ranks"][0]["call"] == "call 1, recv(count 8, fp32, peer 1)"


def test_watch_prints_one_line_per_refresh(start_job, run):
    with start_job("steady", 2) as ranks:
        lines = run(f"rankfold status --watch --count 3 --interval 0.05 --json --pid {ranks[0].pid}").stdout
        assert [json.loads(line)["jobs"][0]["program"] for line in lines.splitlines()] == ["job"] * 3
    result = run(f"rankfold status --interval 0.01 --pid {ranks[0].pid}")
    assert (result.returncode, "You have 0 jobs" in result.stdout) == (0, True)


def test_jobs_are_not_visible_to_other_users(start_job, prefix, get_status):
    nobody = ["setpriv", "--reuid", "65534", "--regid", "65534", "--clear-groups"]
    if subprocess.run([*nobody, "true"], capture_output=True).returncode != 0:
        pytest.skip("needs a second user")
    with tempfile.TemporaryDirectory() as directory, start_job("steady", 2) as ranks:
        os.chmod(directory, 0o755)
        copy = shutil.copytree(prefix, f"{directory}/copy", symlinks=True)
        output = subprocess.check_output([*nobody, f"{copy}/bin/rankfold", "status", "--json"])
        assert (json.loads(output)["jobs"], json.loads(output)["unreadable_pids"]) == ([], [])
        assert get_status(ranks)["size"] == 2
