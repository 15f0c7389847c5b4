"""Fine-tunes distilgpt2 with DDP or FSDP2, and prints each step's loss and time.

    pip install transformers
    torchrun --nproc-per-node 2 examples/finetune.py --parallelism ddp --backend rankfold

Only the backend's name differs from a run on Gloo. The default text is this project's licence.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from transformers import AutoModelForCausalLM, AutoTokenizer


def parallelize(model: Any, parallelism: str) -> Any:
    if parallelism == "ddp":
        return torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    for module in (*model.transformer.h, model):
        # Allocate communication buffers from the backend, if it supports that.
        fully_shard(module, mesh=mesh).set_allocate_memory_from_process_group_for_comm(True)
    return model


def measure_communication_seconds(step: Callable[[], float]) -> float:
    """Returns the time during which a collective was active in one `step`, as the minimum over the ranks."""
    with torch.profiler.profile() as profile:
        step()
    prefix = f"{dist.get_backend()}:"
    total, covered_until = 0.0, 0.0
    for start, end in sorted(
        (e.time_range.start, e.time_range.end) for e in profile.events() if e.name.startswith(prefix)
    ):
        total += max(end - max(start, covered_until), 0)
        covered_until = max(covered_until, end)
    minimum = torch.tensor(total / 1e6)
    dist.all_reduce(minimum, dist.ReduceOp.MIN)
    return minimum.item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--backend", default="rankfold")
    parser.add_argument("--parallelism", choices=["ddp", "fsdp2"], default="ddp")
    parser.add_argument(
        "--model", default="distilbert/distilgpt2", help="a GPT-2 on the Hugging Face hub, or a directory"
    )
    parser.add_argument("--text", type=Path, default=Path(__file__).parent.parent / "LICENSE")
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--tokens", type=int, default=64, help="per rank and step")
    arguments = parser.parse_args()

    dist.init_process_group(arguments.backend)
    rank, size = dist.get_rank(), dist.get_world_size()
    words = " ".join(arguments.text.read_text().split())
    tokens = torch.tensor(AutoTokenizer.from_pretrained(arguments.model).encode(words, verbose=False))
    model = parallelize(AutoModelForCausalLM.from_pretrained(arguments.model).train(), arguments.parallelism)
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5, fused=True)
    torch.manual_seed(rank)

    def run_step() -> float:
        start = int(torch.randint(len(tokens) - arguments.tokens, ()))
        batch = tokens[None, start : start + arguments.tokens]
        loss = model(input_ids=batch, labels=batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        mean = loss.detach() / size
        dist.all_reduce(mean)
        return float(mean)

    times = []
    for step_index in range(arguments.steps):
        start = time.perf_counter()
        loss = run_step()
        times.append(time.perf_counter() - start)
        if rank == 0:
            print(f"step {step_index}: loss {loss:.6f}, {times[-1] * 1000:.0f} ms", flush=True)
    communication = median(measure_communication_seconds(run_step) for _ in range(5))
    if rank == 0:
        print(f"median step {median(times) * 1000:.0f} ms, communication {communication * 1000:.0f} ms")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
