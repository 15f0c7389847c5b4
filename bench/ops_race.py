#!/usr/bin/env python3
"""Benchmark rankfold.ops on two ranks: `decode` against PyTorch on Gloo, `fused` against unfused calls.

Run it with the Python that has torch, transformers and rankfold, through scripts/isolated.sh.
"""

import argparse
import os
import runpy
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from statistics import median
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F

import rankfold.extension
from rankfold import ops

ROOT = Path(__file__).resolve().parents[1]
Tensor = torch.Tensor


class TorchOps:
    """The example's operators in plain PyTorch, sharded as in Megatron, which is faster than DTensor."""

    linear, embedding = staticmethod(F.linear), staticmethod(F.embedding)

    def __init__(self, group: Any) -> None:
        self.group, self.angles = group, (torch.empty(0), torch.empty(0), torch.empty(0))

    def Graph(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return torch.inference_mode()(function)

    def linear_all_reduce(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        result = F.linear(x, weight, bias if dist.get_rank() == 0 else None)
        dist.all_reduce(result, group=self.group)
        return result

    def all_gather(self, x: Tensor) -> Tensor:
        parts = [torch.empty_like(x) for _ in range(2)]
        dist.all_gather(parts, x, group=self.group)
        return torch.cat(parts)

    def rms_norm(self, x: Tensor, weight: Tensor, _bias: None, eps: float) -> Tensor:
        return F.rms_norm(x, weight.shape, weight, eps)

    def add_rms_norm(
        self, x: Tensor, residual: Tensor, weight: Tensor, _bias: None, eps: float
    ) -> tuple[Tensor, Tensor]:
        return F.rms_norm(x := x + residual, weight.shape, weight, eps), x

    def add_layer_norm(
        self, x: Tensor, residual: Tensor, weight: Tensor, bias: Tensor, eps: float
    ) -> tuple[Tensor, Tensor]:
        return F.layer_norm(x := x + residual, weight.shape, weight, bias, eps), x

    def gelu(self, x: Tensor, kind: str) -> Tensor:
        return F.gelu(x, approximate=kind)

    def swiglu(self, gate: Tensor, up: Tensor) -> Tensor:
        return F.silu(gate) * up

    def rotary(self, x: Tensor, positions: Tensor, frequencies: Tensor) -> Tensor:
        if self.angles[0] is not positions:
            angles = positions[:, None, None] * frequencies.repeat(2)
            self.angles = positions, angles.cos().to(x.dtype), angles.sin().to(x.dtype)
        heads: Tensor = x.unflatten(-1, (-1, 2 * len(frequencies)))
        low, high = heads.chunk(2, -1)
        return (heads * self.angles[1] + torch.cat([-high, low], -1) * self.angles[2]).flatten(1)

    def attention(
        self, query: Tensor, key: Tensor, value: Tensor, positions: Tensor, *caches: Tensor
    ) -> Tensor:
        end = int(positions[-1]) + 1
        query, *new_entries = (
            x.unflatten(-1, (-1, caches[0].shape[-1])).transpose(0, 1) for x in (query, key, value)
        )
        for cache, new in zip(caches, new_entries, strict=True):
            cache[:, end - len(positions) : end] = new
        keys, values = (cache[None, :, :end] for cache in caches)
        result = F.scaled_dot_product_attention(
            query[None], keys, values, is_causal=len(positions) > 1, enable_gqa=True
        )
        return result[0].transpose(0, 1).flatten(1)


def time_call(call: Callable[[], object]) -> float:
    """Returns the maximum over the ranks of the seconds that `call` takes."""
    dist.barrier()
    start = time.perf_counter()
    call()
    seconds = torch.tensor(time.perf_counter() - start)
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return seconds.item()


def print_on_root(line: str) -> None:
    if dist.get_rank() == 0:
        print(line, flush=True)


def measure_read_bandwidth(memory: Tensor) -> float:
    """Returns the bytes per second that both ranks read together, using the fastest of several methods."""
    read_methods: list[Callable[[], object]] = [
        memory.sum,
        memory.view(torch.int64).max,
        *(partial(torch.mv, memory.view(-1, width), memory[:width]) for width in (1024, 8192)),
    ]
    return 2 * memory.nbytes / min(time_call(method) for method in read_methods for _ in range(2))


def compare_decode(arguments: argparse.Namespace) -> None:
    example = runpy.run_path(str(ROOT / "examples/generate.py"))
    model_directory, dtype = Path(arguments.model), getattr(torch, arguments.dtype)
    implementations = {
        "rankfold": ops,
        "torch+gloo": TorchOps(dist.new_group(backend="gloo")),
        "torch+rankfold": TorchOps(None),
    }
    decoders = {
        name: example["Decoder"](model_directory, dtype, arguments.prompt + arguments.tokens + 1, operators)
        for name, operators in implementations.items()
    }
    prefill_times: dict[str, list[float]] = {name: [] for name in implementations}
    decode_times: dict[str, list[float]] = {name: [] for name in implementations}
    memory, bandwidths = rankfold.empty(64 << 20).fill_(1), []
    for seed in range(4):
        prompt = torch.randint(
            1000, (arguments.prompt,), generator=torch.Generator().manual_seed(seed)
        ).tolist()
        texts = []
        for name, decoder in decoders.items():
            tokens, text = decoder.generate(prompt), list[int]()
            prefill_times[name].append(time_call(partial(next, tokens)))
            decode_times[name].append(time_call(partial(text.extend, tokens)))
            texts.append(text)
        if dtype == torch.float32 and texts.count(texts[0]) != len(texts):
            raise RuntimeError("the implementations generated different tokens in float32")
        bandwidths.append(measure_read_bandwidth(memory))
    for name in implementations:
        prefill, decode = (
            arguments.prompt / min(prefill_times[name][1:]),
            arguments.tokens / min(decode_times[name][1:]),
        )
        print_on_root(f"{name:<16} prefill {prefill:7.0f} tokens/s   decode {decode:6.1f} tokens/s")
    rankfold_decoder = decoders["rankfold"]
    weight_bytes = torch.tensor(rankfold_decoder.checkpoint.layer_bytes)
    dist.all_reduce(weight_bytes)
    bytes_per_token = (
        weight_bytes.item()
        + rankfold_decoder.config.vocab_size * rankfold_decoder.config.hidden_size * dtype.itemsize
    )
    max_rate = max(bandwidths) / bytes_per_token
    fraction = arguments.tokens / min(decode_times["rankfold"][1:]) / max_rate
    print_on_root(f"read bandwidth {max(bandwidths) / 1e9:.1f} GB/s allows {max_rate:.1f} tokens/s")
    print_on_root(f"rankfold reaches {fraction:.0%} of that")
    for length in (1, arguments.prompt):
        workspace = rankfold_decoder.forward.workspace_bytes(
            torch.arange(length), torch.arange(length), torch.arange(1)
        )
        print_on_root(f"the workspace for {length} token(s) has {workspace} bytes")


def compare_fused(rows: int, depth: int, columns: int, pause_seconds: float) -> None:
    weight, x, total = torch.randn(columns, depth), torch.empty(rows, depth), torch.zeros(rows, columns)
    results: dict[str, Tensor] = {}

    def run_sequentially() -> None:
        dist.all_reduce(results.setdefault("sequential", ops.linear(x, weight)))

    def run_concurrently() -> None:
        """The lower bound: both calls share the cores, but neither depends on the other's result."""
        future = dist.all_reduce(total, async_op=True).get_future()
        ops.linear(x, weight)
        future.wait()

    calls: dict[str, Callable[[], object]] = {
        "linear": partial(ops.linear, x, weight),
        "all_reduce": partial(dist.all_reduce, total),
        "sequential": run_sequentially,
        "concurrent": run_concurrently,
        "fused": lambda: results.update(fused=ops.linear_all_reduce(x, weight)),
    }
    times: dict[str, list[float]] = {name: [] for name in calls}
    while len(times["fused"]) < 8 or (sum(times["fused"]) < 0.3 and len(times["fused"]) < 300):
        x.normal_()
        results.clear()
        for name, call in calls.items():
            time.sleep(
                pause_seconds
            )  # Refills the token bucket of a shaped link, so each call gets the same burst.
            times[name].append(time_call(call))
        torch.testing.assert_close(results["fused"], results["sequential"], atol=1e-3, rtol=1e-4)
    medians = {name: median(samples[1:]) for name, samples in times.items()}
    separate_times = medians["linear"], medians["all_reduce"]
    overlap, max_overlap = (
        (sum(separate_times) - medians[name]) / min(separate_times) for name in ("fused", "concurrent")
    )
    text = "".join(f"{name:>11}{seconds * 1e6:>8.0f}" for name, seconds in medians.items())
    summary = f"{medians['sequential'] / medians['fused']:.2f}x" + (
        f", overlaps {overlap:.0%} (concurrent: {max_overlap:.0%})" if pause_seconds else ""
    )
    print_on_root(f"{rows:>5} x {depth:>4} x {columns:>4}{text}  {summary}")


def run_rank(rank: int, arguments: argparse.Namespace) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("rankfold", f"file://{arguments.store}", world_size=2, rank=rank)
    if arguments.benchmark == "decode":
        compare_decode(arguments)
    else:
        for shape in arguments.shapes:
            rows, depth, columns = map(int, shape.split("x"))
            compare_fused(rows, depth, columns, 0.006 if arguments.rate else 0)
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=["decode", "fused"])
    parser.add_argument("--model", help="the model directory")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--prompt", type=int, default=128, help="prompt length in tokens")
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument(
        "--shapes",
        nargs="+",
        default=["1x768x576", "8x2048x4096", "100x1536x768", "512x1536x768", "1024x2048x2048"],
        help="ROWSxDEPTHxCOLUMNS",
    )
    parser.add_argument("--rate", help="run on two emulated hosts with this link rate, such as 1gbit")
    parser.add_argument("--rank", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--store", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.rank is not None:
        return run_rank(arguments.rank, arguments)
    rankfold.extension.build()
    os.environ["GLOO_SOCKET_IFNAME"] = "eth0" if arguments.rate else "lo"
    with tempfile.TemporaryDirectory() as store_directory:
        arguments.store = f"{store_directory}/store"
        if not arguments.rate:
            import_module("torch.multiprocessing").start_processes(
                run_rank, (arguments,), 2, start_method="fork"
            )
            return
        with runpy.run_path(str(ROOT / "scripts/testbed.py"))["Testbed"](2) as testbed:
            testbed.limit_rate(arguments.rate)
            command = [sys.executable, *sys.argv, "--store", arguments.store, "--rank"]
            processes = [
                subprocess.Popen([*host.nsenter_command, *command, str(host.index)]) for host in testbed.hosts
            ]
            sys.exit(max(abs(process.wait()) for process in processes))


if __name__ == "__main__":
    main()
