import os
import signal
import subprocess
import sys
import time
from datetime import timedelta

import pytest
import torch
import torch._dynamo  # DDP imports it, which would take seconds in every forked rank.
import torch.distributed as dist
from ranks import (
    PLACEMENTS,
    assert_same,
    fork_ranks,
    interrupt_when_blocked,
    make_barrier,
    make_values,
    run_ranks,
)

both_transports = pytest.mark.parametrize("placement", ["shm", "tcp"])


@both_transports
@pytest.mark.parametrize("killed_rank", range(3))
def test_every_surviving_rank_reports_the_dead_rank(placement, killed_rank):
    ready = make_barrier(3)

    def body(rank):
        group = dist.new_group([0, 1, 2])
        pids = [None] * 3
        dist.all_gather_object(pids, os.getpid())
        ready.wait()
        if rank == killed_rank:
            os.kill(os.getpid(), signal.SIGKILL)
        for call in (
            lambda: dist.all_reduce(torch.ones(1), group=group, async_op=rank == 1).wait(),
            lambda: dist.barrier(group),
            lambda: dist.recv(torch.ones(1), killed_rank),
        ):
            with pytest.raises(
                dist.DistBackendError, match=rf"rank {killed_rank} \(host .*, pid {pids[killed_rank]}\) died"
            ):
                call()

    run_ranks(3, body, PLACEMENTS[placement], killed=[killed_rank])


@both_transports
def test_new_group_reports_a_dead_rank(placement):
    def body(rank):
        dist.barrier()
        if rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        with pytest.raises(dist.DistBackendError, match=r"rank 1 \(host .* (died|exited)"):
            dist.new_group()
        dist.barrier(dist.new_group([0, 2]))

    run_ranks(3, body, PLACEMENTS[placement], killed=[1])


@both_transports
def test_shrink_group_after_a_rank_dies(placement):
    ready = make_barrier(3)

    def body(rank):
        dist.barrier()
        ready.wait()
        if rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        with pytest.raises(RuntimeError, match="rank 1"):
            dist.all_reduce(torch.ones(1))
        group = dist.shrink_group([1])
        tensor = make_values(rank, 9)
        dist.all_reduce(tensor, group=group)
        assert_same(tensor, make_values(0, 9) + make_values(2, 9))

    run_ranks(3, body, PLACEMENTS[placement], killed=[1])


@both_transports
def test_mismatch_errors_describe_both_calls(placement):
    def body(rank):
        is_first_rank = rank == 0
        for call, expected_fragments in [
            (
                lambda g: dist.all_reduce(torch.ones(100 if is_first_rank else 200, 2560), group=g),
                ["count 256000", "count 512000"],
            ),
            (
                lambda g: dist.all_reduce(
                    torch.ones(4).to(torch.int32 if is_first_rank else torch.float32), group=g
                ),
                ["int32", "fp32"],
            ),
            (
                lambda g: dist.broadcast(torch.ones(4), 1 if is_first_rank else 2, group=g),
                ["root 1", "root 2"],
            ),
            (
                lambda g: dist.all_gather(
                    list(torch.ones(3, 1 + is_first_rank)), torch.ones(1 + is_first_rank), group=g
                ),
                ["total count 3", "total count 6"],
            ),
            (
                lambda g: dist.recv(torch.ones(5), 1, g) if is_first_rank else dist.send(torch.ones(6), 0, g),
                ["count 5", "count 6"],
            ),
        ]:
            group = dist.new_group()
            with pytest.raises(dist.DistBackendError) as caught:
                call(group)
                dist.barrier(group)
            assert all(text in str(caught.value) for text in [*expected_fragments, "rank 0"]), caught.value
            dist.barrier()

    run_ranks(3, body, PLACEMENTS[placement])


@both_transports
def test_timeouts_report_the_global_rank_of_the_missing_peer(placement):
    def body(rank):
        short = timedelta(seconds=0.2)
        groups = [dist.new_group([1, 2, 3]) for _ in range(3)]
        short_timeout_group = dist.new_group([1, 2, 3], timeout=timedelta(seconds=2))
        if rank in (1, 2):
            missing_rank_pattern = r"rank 2 \(global rank 3, host"
            with pytest.raises(RuntimeError, match=missing_rank_pattern):
                dist.monitored_barrier(groups[0], short)
            with pytest.raises(RuntimeError, match=missing_rank_pattern):
                dist.all_reduce(torch.ones(1), group=short_timeout_group)
            with pytest.raises(RuntimeError, match="rank 3 has not sent a message with tag 8"):
                dist.irecv(torch.ones(1), 3, groups[1], tag=8).wait(short)
            work = dist.barrier(groups[2], async_op=True)
            with pytest.raises(RuntimeError, match=missing_rank_pattern):
                work.wait(short)
        dist.barrier()
        if rank > 0:  # A wait that timed out does not abort the call.
            (dist.barrier(groups[2], async_op=True) if rank == 3 else work).wait()
        dist.barrier()

    run_ranks(4, body, PLACEMENTS[placement])


def start_with_timeout(group, seconds):
    options = dist.AllreduceOptions()
    options.timeout = timedelta(seconds=seconds)
    options.asyncOp = True
    return group.allreduce([torch.ones(1)], options)


def test_per_call_timeout_does_not_apply_to_later_calls():
    def body(rank):
        group = dist.new_group()
        dist.barrier(group)
        early = start_with_timeout(group, 1.5)
        later = dist.barrier(group, async_op=True) if rank == 0 else None
        early.wait()
        if rank == 1:
            time.sleep(2)
            dist.barrier(group)
        else:
            later.wait()
            with pytest.raises(RuntimeError, match=r"timed out after 0\.3 s.*rank 1"):
                start_with_timeout(group, 0.3).wait()
        dist.barrier()

    run_ranks(2, body)


def test_a_wait_for_coalesced_calls_has_one_deadline():
    def body(rank):
        backend = dist.group.WORLD._get_backend(torch.device("cpu"))
        tensors = [torch.full([1], 10.0 * rank + tag) for tag in range(4)]
        if rank == 0:
            backend._start_coalescing()
            for tag, tensor in enumerate(tensors):
                backend.recv([tensor], 1, tag)
            work = backend._end_coalescing()
            with pytest.raises(RuntimeError, match="rank 1 has not sent"):
                work.wait(timedelta(seconds=0.7))
            work.wait()
            assert [tensor.item() for tensor in tensors] == [10, 11, 12, 13]
        else:
            for tag, tensor in enumerate(tensors):
                time.sleep(0.5)
                dist.send(tensor, 0, tag=tag)

    run_ranks(2, body)


def backward(model):
    model(torch.ones(2)).sum().backward()


WAITS = {
    "all_reduce": lambda model: dist.all_reduce(torch.ones(1)),
    "work": lambda model: dist.barrier(async_op=True).wait(),
    "future": lambda model: dist.barrier(async_op=True).get_future().wait(),
    "recv": lambda model: dist.recv(torch.ones(1), 1),
    "backward": backward,
    "new_group": lambda model: dist.new_group(),
}


@both_transports
@pytest.mark.parametrize("wait", WAITS)
def test_sigint_interrupts_the_wait_and_fails_the_peers(placement, wait):
    def body(rank):
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
        for _ in range(2):
            backward(model)
        control_group = dist.new_group()
        if rank == 0:
            interrupt_when_blocked()
            with pytest.raises(KeyboardInterrupt):
                WAITS[wait](model)
        dist.barrier(control_group)
        if wait != "new_group":
            with pytest.raises(RuntimeError, match=r"rank 0 \(host .* was interrupted"):
                dist.barrier()
        dist.barrier(control_group)

    run_ranks(2, body, PLACEMENTS[placement])


def test_sigint_interrupts_waiting_for_the_unique_id(tmp_path):
    def body(rank):
        interrupt_when_blocked()
        with pytest.raises(KeyboardInterrupt):
            dist.init_process_group("rankfold", f"file://{tmp_path}/store", world_size=2, rank=1)

    fork_ranks(1, body, seconds=100)


def test_sigint_handler_that_returns_does_not_abort_the_call():
    def body(rank):
        handled = []
        signal.signal(signal.SIGINT, lambda *_: handled.append(True))
        pids = [None] * 2
        dist.all_gather_object(pids, os.getpid())
        for wait in ("all_reduce", "future"):
            if rank == 1:
                interrupt_when_blocked(pids[0]).wait()
                time.sleep(0.8)  # Long enough for an erroneous abort to occur.
            WAITS[wait](None)
        assert len(handled) == (2 if rank == 0 else 0)

    run_ranks(2, body)


@pytest.mark.parametrize("wait", ["all_reduce", "work", "recv"])
def test_sigint_handler_can_destroy_the_group_but_not_use_it(wait):
    def handle(*_):
        with pytest.raises(RuntimeError, match="a signal handler cannot communicate"):
            dist.barrier()
        dist.destroy_process_group()
        sys.exit(5)

    def body(rank):
        if rank == 1:
            with pytest.raises(RuntimeError, match="rank 0"):
                dist.recv(torch.ones(1), 0)
            return
        signal.signal(signal.SIGINT, handle)
        interrupt_when_blocked()
        with pytest.raises(SystemExit, match="5"):
            WAITS[wait](None)

    run_ranks(2, body)


def test_uncaught_exception_terminates_all_ranks(tmp_path):
    (tmp_path / "job.py").write_text(
        "import torch, torch.distributed as dist\n"
        "dist.init_process_group('rankfold')\n"
        "one = torch.ones(1, dtype=torch.int64)\n"
        "dist.all_reduce(one, async_op=True).get_future().then(lambda _: None)\n"
        "if dist.get_rank() > 0:\n"
        "    dist.irecv(one, 0)\n"
        "    raise KeyError('the first failure')\n"
        "dist.all_gather([one.clone() for _ in range(3)], one)\n"
    )
    variables = os.environ | {"WORLD_SIZE": "3", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29611"}
    ranks = [
        subprocess.Popen(
            [sys.executable, tmp_path / "job.py"],
            env=variables | {"RANK": str(rank)},
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in range(3)
    ]
    errors = [rank.communicate(timeout=100)[1] for rank in ranks]
    assert [rank.returncode for rank in ranks] == [1, 1, 1], errors
    assert "destroyed its communicator" in errors[0] or "died, left" in errors[0]
    assert all("the first failure" in error for error in errors[1:])
