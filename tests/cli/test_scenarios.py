"""Failure modes in containers, under launchers and on busy hosts that users of other libraries report."""

import contextlib
import os
import random
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest
from helpers import wait_until


@pytest.mark.parametrize("options", ["size=1m", "size=4k", "ro"])
def test_job_runs_with_small_or_read_only_dev_shm(run, options):
    fill = "cat /dev/zero >/dev/shm/full 2>/dev/null"
    job = "all_reduce_test -b 8M -e 8M -p 4 -n 1 -w 0"
    result = run(f"unshare --mount sh -c 'mount -t tmpfs -o {options} none /dev/shm && {{ {fill}; {job}; }}'")
    assert (result.returncode, result.stdout.count("| success")) == (0, 1), result.stderr


def list_live_processes(session):
    states = subprocess.run(
        ["ps", "-o", "state=", "--sid", str(session)], capture_output=True, text=True
    ).stdout
    return [state for state in states.split() if state != "Z"]


@contextlib.contextmanager
def start_endless_job(prefix, **variables):
    command = [prefix / "bin/all_reduce_test", "-b", "1M", "-e", "1M", "-p", "4", "-n", "9999999"]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    # A shell's background jobs start with SIGINT ignored.
    command = ["env", "--default-signal=INT", *command]
    with subprocess.Popen(command, env=os.environ | variables, start_new_session=True, **streams) as job:
        yield job
    wait_until(lambda: list_live_processes(job.pid), lambda states: not states)


def test_sigkill_at_random_times_leaks_no_resources(prefix, tmp_path):
    def list_leftovers():
        return os.listdir("/dev/shm"), os.listdir(tmp_path), Path("/proc/sysvipc/shm").read_text()

    before, delays = list_leftovers(), random.Random(1)
    for _ in range(25):
        with start_endless_job(prefix, TMPDIR=str(tmp_path)) as job:
            time.sleep(delays.random() * 0.04)
            os.killpg(job.pid, signal.SIGKILL)
    assert list_leftovers() == before


def test_sigint_on_the_parent_terminates_all_ranks(prefix):
    with start_endless_job(prefix) as job:
        job.stdout.readline()
        job.send_signal(signal.SIGINT)
        assert job.wait(20) in (-signal.SIGINT, 130)


def test_concurrent_jobs_start_while_default_ports_are_in_use(run):
    job = "all_reduce_test -b 1K -e 1K -p 2 -n 2"
    with socket.create_server(("127.0.0.1", 60000)), socket.create_server(("127.0.0.1", 29500)):
        result = run(f"for _ in $(seq 10); do {job} & {job}; wait; done", RANKFOLD_TRANSPORT="tcp")
    assert result.stdout.count("| success") == 20, result.stderr


def test_survive_example_recovers_from_sigkill(root):
    result = subprocess.run(
        [root / "build/release/examples/example_survive"], capture_output=True, text=True, timeout=60
    )
    assert result.returncode == 0, result.stderr
    assert "rank 2 (host" in result.stderr
    lines = [
        f"step {step}: {size} ranks sum to {total}"
        for step, size, total in [(0, 4, 10), (1, 4, 20), (2, 3, 18), (3, 4, 40), (4, 4, 50)]
    ]
    # If rank 0 is slow, it detects the failure while still in step 1, and omits that line.
    assert result.stdout.splitlines() in (lines, [lines[0], *lines[2:]])
