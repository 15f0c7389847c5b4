"""Runs a test's body on several ranks. They are forked, as importing torch takes seconds."""

import multiprocessing
import os
import signal
import subprocess
import tempfile
import time
import traceback
from datetime import timedelta

import torch
import torch.distributed as dist

import rankfold.extension

TCP = {"RANKFOLD_TRANSPORT": "tcp"}
# Rank 1 on one simulated host, and all other ranks on another.
TWO_HOSTS = {"RANKFOLD_HOSTID": lambda rank: rank == 1}
PLACEMENTS = {"shm": {}, "tcp": TCP, "both": TWO_HOSTS}
FORK_CONTEXT = multiprocessing.get_context("fork")


def fork_ranks(size, body, variables=None, killed=(), seconds=200):
    def main(rank):
        signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs ignore SIGINT.
        torch.set_num_threads(1)
        for name, value in (variables or {}).items():
            os.environ[name] = str(value(rank) if callable(value) else value)
        body(rank)

    processes = [FORK_CONTEXT.Process(target=main, args=[r]) for r in range(size)]
    for process in processes:
        process.start()
    deadline = time.monotonic() + seconds
    for process in processes:
        process.join(max(deadline - time.monotonic(), 0))
    codes = [process.exitcode for process in processes]
    for process in processes:
        process.kill()
        process.join()
    assert codes == [-signal.SIGKILL if rank in killed else 0 for rank in range(size)]


def run_ranks(size, body, variables=None, backend="rankfold", timeout=60, killed=()):
    rankfold.extension.load()

    def main(rank):
        group_timeout = timedelta(seconds=timeout)
        dist.init_process_group(
            backend, f"file://{directory}/store", group_timeout, world_size=size, rank=rank
        )
        try:
            body(rank)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        if dist.is_initialized():
            dist.destroy_process_group()

    with tempfile.TemporaryDirectory() as directory:
        fork_ranks(size, main, variables, killed)


def make_barrier(size):
    """A barrier outside Rankfold. Pass it before a fault, which also fails slow ranks' earlier calls."""
    return FORK_CONTEXT.Barrier(size, timeout=60)


def interrupt_when_blocked(pid=None):
    """Sends SIGINT once the main thread has slept for 0.4 s. Time spent runnable does not count."""
    script = """
        samples=0
        while [ $samples -lt 8 ] && sleep 0.05 && [ -e /proc/$0 ]; do
            grep -q '^State:.S' /proc/$0/status && samples=$((samples + 1))
        done
        [ $samples = 8 ] && kill -INT $0
    """
    return subprocess.Popen(["sh", "-c", script, str(pid or os.getpid())])


def get_traffic(group=None):
    backend = (group or dist.group.WORLD)._get_backend(torch.device("cpu"))
    return rankfold.extension.load().get_traffic(backend)


def make_values(rank, *shape, dtype=torch.float32, seed_offset=0):
    """Returns small integers that differ by rank and position."""
    generator = torch.Generator().manual_seed(1000 * seed_offset + rank)
    random_values = torch.randint(
        0 if dtype == torch.bool else 1, 2 if dtype == torch.bool else 7, shape, generator=generator
    )
    return (random_values + 1j * (random_values % 3 + rank) if dtype.is_complex else random_values).to(dtype)


def assert_same(actual, expected):
    """Asserts bitwise equality, for any dtype."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    as_bytes = [
        t.clone(memory_format=torch.contiguous_format).flatten().view(torch.uint8) for t in (actual, expected)
    ]
    assert torch.equal(*as_bytes), f"{actual} is not {expected}"
