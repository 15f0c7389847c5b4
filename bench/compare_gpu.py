#!/usr/bin/env python3
"""Compare all-reduce on CUDA tensors with Gloo and NCCL, with all ranks on one GPU.

Without a GPU, it runs the small sizes on CPU tensors, which only checks the script.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from statistics import median
from typing import Any

import torch
import torch.distributed as dist

import rankfold.extension

SIZES = [8, 1024, 65536, 1 << 20, 16 << 20, 256 << 20, 1 << 30]
# A baseline skips the remaining sizes once its call at the next size is predicted to take longer than this.
MAX_CALL_SECONDS = 3.0


def time_call(call: Callable[[], object]) -> float:
    """Returns the slowest rank's seconds from the start of `call` until the GPU is idle."""
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    dist.all_reduce(torch.zeros(1))  # A barrier that does not use the GPU.
    start = time.perf_counter()
    call()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    seconds = torch.tensor(time.perf_counter() - start)
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return seconds.item()


def measure_size(size: int, device: str, groups: dict[str, Any]) -> dict[str, float]:
    """Returns the median seconds of each group's all-reduce of `size` bytes, and of one local "copy"."""
    rank, rank_count = dist.get_rank(), dist.get_world_size()
    pattern = (torch.arange(size // 4, device=device, dtype=torch.int32) % 1000).float()
    data = torch.empty_like(pattern)
    times: dict[str, list[float]] = {name: [] for name in [*groups, "copy"]}
    for iteration in range(3 if size > 16 << 20 else 6 if size > 1 << 20 else 20):
        for name, group in groups.items():
            torch.add(pattern, iteration + rank, out=data)
            times[name].append(time_call(partial(dist.all_reduce, data, group=group)))
            if not torch.equal(data, (pattern + iteration) * rank_count + sum(range(rank_count))):
                raise RuntimeError(f"{name}: wrong result for an all-reduce of {size} bytes on rank {rank}")
        times["copy"].append(time_call(partial(data.copy_, pattern) if rank == 0 else lambda: None))
    return {name: median(samples[1:]) for name, samples in times.items()}


def format_row(size: int, seconds: dict[str, float], baselines: list[str]) -> str:
    columns = [f"{seconds[name] * 1e6:.1f}" if name in seconds else "-" for name in ["rankfold", *baselines]]
    baseline_seconds = [seconds[name] for name in baselines if name in seconds]
    columns.append(f"{min(baseline_seconds) / seconds['rankfold']:.1f}x" if baseline_seconds else "-")
    # An all-reduce reads and writes the buffer once per rank, and the copy does so once.
    columns.append(f"{dist.get_world_size() * seconds['copy'] / seconds['rankfold']:.0%}")
    return f"{size:>11}" + "".join(f"{column:>12}" for column in columns)


def run_rank(rank: int, rank_count: int, baselines: list[str], store_directory: str) -> None:
    os.environ |= {"NCCL_SOCKET_IFNAME": "lo", "GLOO_SOCKET_IFNAME": "lo"}
    torch.set_num_threads(1)
    has_gpu = torch.cuda.is_available()
    baselines = [name for name in baselines if has_gpu or name != "nccl"]
    dist.init_process_group("rankfold", f"file://{store_directory}/store", world_size=rank_count, rank=rank)
    groups = {"rankfold": dist.new_group(backend="rankfold")}
    # NCCL rejects two ranks on one GPU unless this variable allows it or their host ids differ.
    if os.environ.get("NCCL_MULTI_RANK_GPU_ENABLE") != "1":
        os.environ["NCCL_HOSTID"] = f"host{rank}"
    groups |= {name: dist.new_group(backend=name) for name in baselines}
    if rank == 0:
        print(f"{rank_count} ranks on {torch.cuda.get_device_name() if has_gpu else 'the CPU'}, microseconds")
        columns = [*groups, "speedup", "of a copy"]
        print(f"{'bytes':>11}" + "".join(f"{column:>12}" for column in columns))
    sizes = SIZES if has_gpu else SIZES[:4]
    for size, next_size in zip(sizes, [*sizes[1:], 0], strict=True):
        seconds = measure_size(size, "cuda" if has_gpu else "cpu", groups)
        if rank == 0:
            print(format_row(size, seconds, baselines), flush=True)
        for name in baselines:
            if size > 1 << 20 and seconds.get(name, 0) * next_size / size > MAX_CALL_SECONDS:
                del groups[name]
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--baselines", nargs="*", choices=["gloo", "nccl"], default=["gloo", "nccl"])
    arguments = parser.parse_args()
    rankfold.extension.build()
    with tempfile.TemporaryDirectory() as store_directory:
        import_module("torch.multiprocessing").start_processes(
            run_rank,
            (arguments.ranks, arguments.baselines, store_directory),
            arguments.ranks,
            start_method="fork",
        )


if __name__ == "__main__":
    main()
