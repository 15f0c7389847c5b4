import array
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from ranks import PLACEMENTS, fork_ranks, interrupt_when_blocked, make_barrier

import rankfold


def run_with_comm(size, body, variables=None, killed=()):
    unique_id = rankfold.unique_id(["RANKFOLD_COMM_ID=localhost:4000", "RANKFOLD_SECRET=test"])

    def main(rank):
        with rankfold.Comm(unique_id, rank, size) as comm:
            body(comm)

    fork_ranks(size, main, variables, killed)


def make_values(rank, shape=(6, 5), dtype=np.float32):
    return np.random.default_rng(rank).integers(0, 6, shape).astype(dtype)


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_every_collective_with_any_strides(placement):
    def body(comm):
        rank, all_inputs = comm.rank, np.stack([make_values(r) for r in range(3)])

        def apply_layout(source):
            return [source.copy(), np.asfortranarray(source), source[::-1].copy()[::-1]][rank]

        def check_output(call, expected):
            out = apply_layout(np.zeros_like(expected))
            call(out)
            assert_array_equal(out, expected)

        local = apply_layout(make_values(rank))
        check_output(lambda out: comm.all_reduce(local, "max", out=out), all_inputs.max(0))
        check_output(lambda out: comm.all_gather(local, out), all_inputs)
        check_output(lambda out: comm.reduce_scatter(local, out), all_inputs.sum(0)[2 * rank : 2 * rank + 2])
        check_output(lambda out: comm.all_to_all(local, out), all_inputs[:, 2 * rank : 2 * rank + 2])
        check_output(lambda out: comm.gather(local, out if rank == 1 else None, 1), all_inputs * (rank == 1))
        check_output(lambda out: comm.scatter(all_inputs if rank == 2 else None, out, 2), all_inputs[rank])
        comm.reduce(local, 1)
        assert_array_equal(local, all_inputs.sum(0) if rank == 1 else all_inputs[rank])
        comm.broadcast(local, 1)
        assert_array_equal(local, all_inputs.sum(0))
        if rank > 0:
            comm.send(make_values(rank), 0, tag=rank)
        else:
            assert (comm.recv(local, 2, tag=2), comm.recv(local, tag=1)) == (2, 1)
            assert_array_equal(local, make_values(1))
            with pytest.raises(rankfold.Error, match="peer=-1 is negative"):
                comm.recv(local, -1)
        comm.barrier()

    run_with_comm(3, body, PLACEMENTS[placement])


def test_array_types_and_dtypes():
    def body(comm):
        for dtype in ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", "c16"]:
            local = rankfold.empty(6, 5, dtype=dtype)
            local[...] = make_values(comm.rank, dtype=dtype)
            comm.all_reduce(local)
            assert_array_equal(local, make_values(0, dtype=dtype) + make_values(1, dtype=dtype), strict=True)
        source = [comm.rank + 1, 10 * comm.rank]
        for local in (
            array.array("d", source),
            bytearray(source),
            torch.tensor(source, dtype=torch.bfloat16),
        ):
            comm.all_reduce(local)
            assert list(local) == [3, 10]
        gathered = bytearray(4)
        comm.all_gather(b"ab" if comm.rank == 0 else b"cd", gathered)
        assert gathered == b"abcd"

    run_with_comm(2, body)


def test_invalid_arguments_are_rejected():
    with rankfold.Comm.from_environment() as comm:
        for call, message in [
            (lambda: comm.all_reduce([1, 2]), "`array` must be a writable array"),
            (lambda: comm.all_reduce(b"ab"), "writable"),
            (lambda: comm.all_reduce(np.ones(2, ">i4")), "native byte order"),
            (lambda: comm.all_reduce(np.ones(2), "mean"), 'op="mean" is invalid'),
            (lambda: comm.all_reduce(np.ones(2, complex), "max"), "complex numbers can only be summed"),
            (lambda: comm.all_gather(np.ones(2), np.ones(3)), "has 3 elements but needs 2"),
            (lambda: comm.all_gather(np.ones(2), np.ones(2, int)), "needs the element type of `array`"),
        ]:
            with pytest.raises((TypeError, rankfold.Error), match=message):
                call()
    with pytest.raises(rankfold.Error, match="closed"):
        comm.barrier()


def test_survivors_shrink_and_split():
    ready = make_barrier(3)

    def body(comm):
        comm.barrier()
        ready.wait()
        if comm.rank == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        with pytest.raises(rankfold.Error, match="rank 0") as caught:
            comm.barrier()
        assert caught.value.status == "peer lost"
        backwards = comm.shrink().split(0, -comm.rank)
        assert (backwards.rank, backwards.size) == (2 - comm.rank, 2)

    run_with_comm(3, body, killed=[0])


def test_sigint_interrupts_initialization():
    def body(rank):
        interrupt_when_blocked()
        with pytest.raises(KeyboardInterrupt):
            rankfold.Comm(rankfold.unique_id(), 0, 2)

    fork_ranks(1, body, seconds=60)


def test_initializes_under_mpirun_without_torch():
    code = (
        "import sys; sys.modules['torch'] = None; import numpy, rankfold; "
        "comm = rankfold.Comm.from_environment(); "
        "x = rankfold.empty(2, dtype=int); x[:] = comm.rank + 1, 5; "
        "comm.all_reduce(x); print(f'{x}\\n', end='')"
    )
    result = subprocess.run(
        ["mpirun.mpich", "-n", "2", sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert result.stdout == "[ 3 10]\n" * 2
