#!/usr/bin/env python3
"""Compare the PyTorch backend with Gloo, on ordinary tensors, alternating in the same processes.

Run it with the Python that has torch and rankfold, through scripts/isolated.sh. With --mpi4py, under
mpiexec, it compares the array API with mpi4py instead.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from statistics import geometric_mean, median
from typing import Any

import torch
import torch.distributed as dist
from cells import DEFAULT_SIZES

import rankfold.extension

Call = Callable[[], object]
COLLECTIVES = (
    "all_reduce reduce broadcast all_gather all_gather_list reduce_scatter all_to_all gather scatter send"
)


@dataclass
class Cell:
    """One collective. Rank 0 is its root, or sends to rank 1. `size` is the larger buffer's bytes."""

    collective: str
    size: int
    rank: int
    rank_count: int
    dtype: torch.dtype
    op: str

    def __post_init__(self) -> None:
        block_count = -(-self.size // (self.dtype.itemsize * self.rank_count))
        # Small integers, so that their sums are exact even in bf16.
        self.pattern = (torch.arange(self.rank_count * block_count) % 7).to(self.dtype)
        self.full, self.full_output = torch.zeros_like(self.pattern), torch.zeros_like(self.pattern)
        self.block = torch.zeros(block_count, dtype=self.dtype)
        self.iteration = 0

    def get_offset(self, rank: int) -> int:
        return (self.iteration + 2 * rank) % 9

    def write_input(self) -> None:
        self.iteration += 1
        input_tensor = self.block if self.collective.startswith(("all_gather", "gather")) else self.full
        torch.add(self.pattern[: len(input_tensor)], self.get_offset(self.rank), out=input_tensor)

    def is_result_correct(self) -> bool:
        kind = self.collective.removesuffix("_list")
        if self.rank > {"reduce": 0, "gather": 0, "send": 1}.get(kind, self.rank_count):
            return True
        offsets = [self.get_offset(rank) for rank in range(self.rank_count)]
        blocks = self.pattern.view(self.rank_count, -1)
        local_block = blocks[self.rank]

        def reduce_values(values: torch.Tensor) -> torch.Tensor:
            return values + max(offsets) if self.op == "max" else values * self.rank_count + sum(offsets)

        if kind in ("all_reduce", "reduce"):
            return torch.equal(self.full, reduce_values(self.pattern))
        if kind in ("broadcast", "send"):
            return torch.equal(self.full, self.pattern + offsets[0])
        if kind in ("all_gather", "gather"):
            return torch.equal(self.full, torch.cat([blocks[0] + offset for offset in offsets]))
        if kind == "all_to_all":
            return torch.equal(self.full_output, torch.cat([local_block + offset for offset in offsets]))
        return torch.equal(
            self.block, local_block + offsets[0] if kind == "scatter" else reduce_values(local_block)
        )

    def select_send_or_receive(self, send: Call, receive: Call) -> Call:
        return [send, receive][self.rank] if self.rank < 2 else lambda: None

    def make_group_call(self, group: Any) -> Call:
        blocks = list(self.full.chunk(self.rank_count))
        root_blocks = blocks if self.rank == 0 else None
        op = getattr(dist.ReduceOp, self.op.upper())
        # Newer torch releases emit a deprecation warning for the older names, which would be timed.
        gather = getattr(dist, "all_gather_single", dist.all_gather_into_tensor)
        scatter = getattr(dist, "reduce_scatter_single", dist.reduce_scatter_tensor)
        if self.collective == "send":
            return self.select_send_or_receive(
                partial(dist.send, self.full, 1, group), partial(dist.recv, self.full, 0, group)
            )
        calls: dict[str, Any] = {
            "all_reduce": (dist.all_reduce, self.full, op),
            "reduce": (dist.reduce, self.full, 0, op),
            "broadcast": (dist.broadcast, self.full, 0),
            "all_gather": (gather, self.full, self.block),
            "all_gather_list": (dist.all_gather, blocks, self.block),
            "reduce_scatter": (scatter, self.block, self.full, op),
            "all_to_all": (dist.all_to_all_single, self.full_output, self.full),
            "gather": (dist.gather, self.block, root_blocks, 0),
            "scatter": (dist.scatter, self.block, root_blocks, 0),
        }
        return partial(*calls[self.collective], group=group)

    def make_array_calls(self, comm: rankfold.Comm, mpi: Any) -> dict[str, Call]:
        full, full_output, block = self.full.numpy(), self.full_output.numpy(), self.block.numpy()
        world, op = mpi.COMM_WORLD, getattr(mpi, self.op.upper())
        if self.collective == "send":
            return {
                "rankfold": self.select_send_or_receive(
                    partial(comm.send, full, 1), partial(comm.recv, full, 0)
                ),
                "mpi4py": self.select_send_or_receive(
                    partial(world.Send, full, 1), partial(world.Recv, full, 0)
                ),
            }
        reduce_buffers = (mpi.IN_PLACE, full) if self.rank == 0 else (full, None)
        calls: dict[str, Any] = {
            "all_reduce": ((comm.all_reduce, full, self.op), (world.Allreduce, mpi.IN_PLACE, full, op)),
            "reduce": ((comm.reduce, full, 0, self.op), (world.Reduce, *reduce_buffers, op)),
            "broadcast": ((comm.broadcast, full), (world.Bcast, full)),
            "all_gather": ((comm.all_gather, block, full), (world.Allgather, block, full)),
            "reduce_scatter": (
                (comm.reduce_scatter, full, block, self.op),
                (world.Reduce_scatter_block, full, block, op),
            ),
            "all_to_all": ((comm.all_to_all, full, full_output), (world.Alltoall, full, full_output)),
            "gather": ((comm.gather, block, full), (world.Gather, block, full)),
            "scatter": ((comm.scatter, full, block), (world.Scatter, full, block)),
        }
        rankfold_call, baseline_call = calls[self.collective]
        return {"rankfold": partial(*rankfold_call), "mpi4py": partial(*baseline_call)}


class Benchmark:
    def __init__(self, comm: rankfold.Comm, arguments: argparse.Namespace) -> None:
        self.comm, self.arguments = comm, arguments

    def all_reduce_max(self, value: float) -> float:
        values = memoryview(bytearray(8)).cast("d")
        values[0] = value
        self.comm.all_reduce(values, "max")
        return values[0]

    def time_call(self, cell: Cell, call: Call) -> float:
        """Returns the slowest rank's microseconds. All ranks start at an agreed time."""
        cell.write_input()
        start_time = self.all_reduce_max(time.perf_counter()) + 5e-6
        while (start := time.perf_counter()) < start_time:
            pass
        call()
        return self.all_reduce_max(time.perf_counter() - start) * 1e6

    def measure_cell(self, cell: Cell, calls: dict[str, Call]) -> dict[str, list[float]]:
        samples: dict[str, list[float]] = {name: [] for name in calls}
        start = time.monotonic()
        while (
            self.all_reduce_max(time.monotonic() - start) < self.arguments.seconds
            or min(map(len, samples.values())) < 3
        ):
            for name, call in calls.items():
                times = [self.time_call(cell, call) for _ in range(2 if cell.size > 1 << 20 else 12)]
                if name != "no-op" and not cell.is_result_correct():
                    raise RuntimeError(f"{name}: wrong result for {cell.collective} of {cell.size} bytes")
                samples[name].append(median(times[1:]))
        return samples

    def run_collective(self, collective: str, make_calls: Callable[[Cell], dict[str, Call]]) -> None:
        """The first call that `make_calls` returns is Rankfold's, and the second is the baseline's."""
        scores = []
        for size in self.arguments.sizes:
            cell = Cell(
                collective,
                size,
                self.comm.rank,
                self.comm.size,
                getattr(torch, self.arguments.dtype),
                self.arguments.op,
            )
            samples = self.measure_cell(cell, make_calls(cell))
            rankfold_samples, baseline_samples, *_ = samples.values()
            # Gloo's threads often wait milliseconds for a core, so the fastest samples are compared.
            scores.append(min(baseline_samples) / min(rankfold_samples))
            times = "".join(f"{name:>10}{min(times):>10.1f}" for name, times in samples.items())
            self.print_on_root(f"{collective:<16}{size:>9}{times}{scores[-1]:>8.1f}x")
        self.print_on_root(
            f"{collective}: geometric mean {geometric_mean(scores):.1f}x, worst cell {min(scores):.1f}x\n"
        )

    def print_on_root(self, line: str) -> None:
        if self.comm.rank == 0:
            print(line, flush=True)


def compare_with_gloo(
    rank: int, store_directory: str, unique_id: bytes, arguments: argparse.Namespace
) -> None:
    """The ranks are not pinned, as Gloo's threads need the other core."""
    import_module("torch.testing._internal.distributed.fake_pg")  # A backend that does nothing.
    benchmark = Benchmark(rankfold.Comm(unique_id, rank, arguments.ranks), arguments)
    if arguments.tcp:
        os.environ["RANKFOLD_TRANSPORT"] = "tcp"
    dist.init_process_group("gloo", f"file://{store_directory}/store", world_size=arguments.ranks, rank=rank)
    groups = {name: dist.new_group(backend=name) for name in ("rankfold", "gloo")}
    groups_with_noop = groups | {"no-op": dist.new_group(backend="fake")}
    for collective in arguments.collectives:
        cell_groups = groups_with_noop if collective == "all_reduce" else groups
        benchmark.run_collective(collective, partial(make_group_calls, cell_groups))
    dist.destroy_process_group()


def make_group_calls(groups: dict[str, Any], cell: Cell) -> dict[str, Call]:
    return {name: cell.make_group_call(group) for name, group in groups.items()}


def compare_with_mpi4py(arguments: argparse.Namespace) -> None:
    mpi = import_module("mpi4py.MPI")
    world = mpi.COMM_WORLD
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [cores[world.rank % len(cores)]])
    comm = rankfold.Comm(
        world.bcast(rankfold.unique_id() if world.rank == 0 else None), world.rank, world.size
    )
    for collective in arguments.collectives:
        if collective != "all_gather_list":
            Benchmark(comm, arguments).run_collective(
                collective, partial(Cell.make_array_calls, comm=comm, mpi=mpi)
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--collectives", nargs="+", choices=COLLECTIVES.split(), default=COLLECTIVES.split())
    parser.add_argument("--sizes", nargs="+", type=int, default=DEFAULT_SIZES)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--op", choices=["sum", "max"], default="sum")
    parser.add_argument("--seconds", type=float, default=0.25, help="measuring time per cell")
    parser.add_argument("--tcp", action="store_true", help="make Rankfold use TCP, as Gloo does")
    parser.add_argument("--mpi4py", action="store_true", help="compare with mpi4py; requires mpiexec")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    if arguments.mpi4py:
        return compare_with_mpi4py(arguments)
    rankfold.extension.build()
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as store_directory:
        shared_arguments = (store_directory, rankfold.unique_id(["RANKFOLD_SINGLE_HOST=1"]), arguments)
        import_module("torch.multiprocessing").start_processes(
            compare_with_gloo, shared_arguments, arguments.ranks, start_method="fork"
        )


if __name__ == "__main__":
    main()
