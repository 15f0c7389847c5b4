"""Generates text with GPT-2 or a Llama-style model, whose layers are sharded over the ranks.

    pip install "transformers>=5"
    python examples/generate.py --model HuggingFaceTB/SmolLM2-135M-Instruct
    torchrun --nproc-per-node 2 examples/generate.py --model openai-community/gpt2 --prompt "Paris is"

transformers provides only the configuration and the tokenizer.
Each rank reads only its shard of the layers' weights.
"""

import argparse
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from huggingface_hub import snapshot_download
from safetensors import safe_open
from transformers import AutoConfig, AutoTokenizer

import rankfold.ops

ALL = slice(None)


class Checkpoint:
    def __init__(self, directory: Path, dtype: torch.dtype) -> None:
        self.dtype, self.layer_bytes = dtype, 0
        self.slices: dict[str, Any] = {}
        self.cache: dict[str, torch.Tensor] = {}
        for path in directory.glob("*.safetensors"):
            file: Any = safe_open(path, "pt")
            for name in file.keys():  # noqa: SIM118
                self.slices[name.removeprefix("transformer.").removeprefix("model.")] = file.get_slice(name)
        if not self.slices:
            raise SystemExit(f"{directory} has no .safetensors file; save the model in that format")

    def read(self, name: str, rows: slice = ALL, columns: slice = ALL, transposed: bool = False) -> Any:
        """Returns a slice of tensor `name`, or None for a bias that the model lacks.

        If `transposed`, the file stores the tensor as [columns, rows].
        """
        if name not in self.slices and name.endswith("bias"):
            return None
        key = f"{name} {rows.start} {columns.start}"
        if key not in self.cache:
            stored = self.slices[name]
            if len(stored.get_shape()) == 1:
                shard = stored[rows]
            else:
                shard = stored[columns, rows].T if transposed else stored[rows, columns]
            # The shared heap is backed by huge pages.
            self.cache[key] = rankfold.empty(shard.shape, dtype=self.dtype).copy_(shard)
            self.layer_bytes += self.cache[key].nbytes if name.startswith(("h.", "layers.")) else 0
        return self.cache[key]


class Decoder:
    """`ops` is rankfold.ops or an object with the same interface. Weights are loaded on first use."""

    def __init__(self, directory: Path, dtype: torch.dtype, capacity: int, ops: Any = rankfold.ops) -> None:
        self.config = AutoConfig.from_pretrained(directory)
        forward_functions = {"gpt2": self.run_gpt2, "llama": self.run_llama}
        if self.config.model_type not in forward_functions:
            raise SystemExit(f"this example runs gpt2 and llama models, not {self.config.model_type}")
        if capacity > self.config.max_position_embeddings:
            raise SystemExit(
                f"the model's limit is {self.config.max_position_embeddings} tokens, not {capacity}"
            )
        heads = self.config.num_attention_heads
        self.head_width = getattr(self.config, "head_dim", None) or self.config.hidden_size // heads
        self.kv_heads = getattr(self.config, "num_key_value_heads", heads)
        if dist.get_world_size() > self.kv_heads:
            raise SystemExit(f"the model has {self.kv_heads} key-value heads, so use at most that many ranks")
        self.ops, self.capacity = ops, capacity
        local_heads = self.get_shard(self.kv_heads)
        shape = (
            self.config.num_hidden_layers,
            2,
            local_heads.stop - local_heads.start,
            capacity,
            self.head_width,
        )
        self.caches = [tuple(layer) for layer in torch.zeros(shape, dtype=dtype)]
        self.checkpoint = Checkpoint(directory, dtype)
        self.vocabulary = self.get_shard(self.config.vocab_size)
        self.forward = ops.Graph(forward_functions[self.config.model_type])

    def get_shard(self, count: int, width: int = 1, start: int = 0) -> slice:
        rank, size = dist.get_rank(), dist.get_world_size()
        return slice(start + count * rank // size * width, start + count * (rank + 1) // size * width)

    def read_layer(self, name: str, rows: slice = ALL, columns: slice = ALL) -> tuple[Any, Any]:
        read = self.checkpoint.read
        return read(f"{name}.weight", rows, columns, self.config.model_type == "gpt2"), read(
            f"{name}.bias", rows
        )

    def compute_logits(self, x: Any, last_index: Any, table: Any) -> Any:
        """Returns the last token's logits for this rank's shard of the vocabulary."""
        is_tied = "lm_head.weight" not in self.checkpoint.slices
        head = table[self.vocabulary] if is_tied else self.checkpoint.read("lm_head.weight", self.vocabulary)
        return self.ops.linear(self.ops.embedding(last_index, x), head)

    def run_gpt2(self, ids: Any, positions: Any, last_index: Any) -> Any:
        ops, config, read_layer = self.ops, self.config, self.read_layer
        if (
            config.activation_function != "gelu_new"
            or not config.scale_attn_weights
            or config.scale_attn_by_inverse_layer_idx
        ):
            raise SystemExit("this example supports only GPT-2's default activation and attention scale")
        eps, table = config.layer_norm_epsilon, self.checkpoint.read("wte.weight")
        heads = [self.get_shard(self.kv_heads, self.head_width, index * config.n_embd) for index in range(3)]
        inner = self.get_shard(config.n_inner or 4 * config.n_embd)
        x, residual = ops.embedding(ids, table), ops.embedding(positions, self.checkpoint.read("wpe.weight"))
        for index, caches in enumerate(self.caches):
            name = f"h.{index}"
            x, residual = ops.add_layer_norm(x, residual, *read_layer(f"{name}.ln_1"), eps=eps)
            query, key, value = (ops.linear(x, *read_layer(f"{name}.attn.c_attn", rows)) for rows in heads)
            x = ops.attention(query, key, value, positions, *caches)
            x = ops.linear_all_reduce(x, *read_layer(f"{name}.attn.c_proj", columns=heads[0]))
            x, residual = ops.add_layer_norm(x, residual, *read_layer(f"{name}.ln_2"), eps=eps)
            x = ops.gelu(ops.linear(x, *read_layer(f"{name}.mlp.c_fc", inner)), "tanh")
            x = ops.linear_all_reduce(x, *read_layer(f"{name}.mlp.c_proj", columns=inner))
        return self.compute_logits(
            ops.add_layer_norm(x, residual, *read_layer("ln_f"), eps=eps)[0], last_index, table
        )

    def run_llama(self, ids: Any, positions: Any, last_index: Any) -> Any:
        ops, config, read_layer = self.ops, self.config, self.read_layer
        rope = config.rope_parameters
        if config.hidden_act != "silu" or rope["rope_type"] != "default":
            raise SystemExit("this example supports only SiLU and unscaled rotary embeddings")
        frequencies = 1 / rope["rope_theta"] ** (torch.arange(0, self.head_width, 2) / self.head_width)
        eps, table = config.rms_norm_eps, self.checkpoint.read("embed_tokens.weight")
        heads = self.get_shard(self.kv_heads, config.num_attention_heads // self.kv_heads * self.head_width)
        kv_heads, inner = (
            self.get_shard(self.kv_heads, self.head_width),
            self.get_shard(config.intermediate_size),
        )
        residual = ops.embedding(ids, table)
        x = ops.rms_norm(residual, *read_layer("layers.0.input_layernorm"), eps=eps)
        for index, caches in enumerate(self.caches):
            name = f"layers.{index}"
            next_norm = f"layers.{index + 1}.input_layernorm" if index + 1 < len(self.caches) else "norm"
            query = ops.rotary(
                ops.linear(x, *read_layer(f"{name}.self_attn.q_proj", heads)), positions, frequencies
            )
            key = ops.rotary(
                ops.linear(x, *read_layer(f"{name}.self_attn.k_proj", kv_heads)), positions, frequencies
            )
            value = ops.linear(x, *read_layer(f"{name}.self_attn.v_proj", kv_heads))
            x = ops.attention(query, key, value, positions, *caches)
            x = ops.linear_all_reduce(x, *read_layer(f"{name}.self_attn.o_proj", columns=heads))
            x, residual = ops.add_rms_norm(
                x, residual, *read_layer(f"{name}.post_attention_layernorm"), eps=eps
            )
            x = ops.swiglu(
                *(ops.linear(x, *read_layer(f"{name}.mlp.{kind}_proj", inner)) for kind in ("gate", "up"))
            )
            x = ops.linear_all_reduce(x, *read_layer(f"{name}.mlp.down_proj", columns=inner))
            x, residual = ops.add_rms_norm(x, residual, *read_layer(next_norm), eps=eps)
        return self.compute_logits(x, last_index, table)

    def generate(self, ids: list[int]) -> Iterator[int]:
        """Yields tokens by greedy decoding, until the KV caches are full."""
        position = 0
        while position + len(ids) < self.capacity:
            positions = torch.arange(position, position + len(ids))
            logits = (
                self.forward(torch.tensor(ids), positions, torch.tensor([len(ids) - 1]))[0].float().numpy()
            )
            best = logits.argmax()
            local_best = torch.tensor([[logits[best], self.vocabulary.start + best]], dtype=torch.float64)
            position += len(ids)
            ids = [int(max(self.ops.all_gather(local_best).tolist(), key=lambda candidate: candidate[0])[1])]
            yield ids[0]


def resolve_model_directory(model: str) -> Path:
    return Path(
        model
        if Path(model).is_dir()
        else snapshot_download(
            model, allow_patterns=["*.safetensors", "*.json", "*.txt"], ignore_patterns="*/*"
        )
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--model", default="openai-community/gpt2", help="a name on the Hugging Face hub, or a directory"
    )
    parser.add_argument("--prompt", default="The best way to find out why a cluster is slow is")
    parser.add_argument("--tokens", type=int, default=40)
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    arguments = parser.parse_args()
    directory = resolve_model_directory(arguments.model)
    tokenizer = AutoTokenizer.from_pretrained(directory)
    prompt = tokenizer.encode(arguments.prompt)
    if not prompt or arguments.tokens < 1:
        parser.error("--prompt must not be empty, and --tokens must be at least 1")
    if "RANK" in os.environ:
        dist.init_process_group("rankfold")
    else:
        store = dist.HashStore()  # type: ignore[attr-defined]
        dist.init_process_group("rankfold", store=store, rank=0, world_size=1)
    decoder = Decoder(directory, getattr(torch, arguments.dtype), len(prompt) + arguments.tokens)
    tokens, times = [], []
    for token in decoder.generate(prompt):
        tokens.append(token)
        times.append(time.perf_counter())
        if token == tokenizer.eos_token_id:
            break
    if dist.get_rank() == 0:
        print(f"{arguments.prompt}{tokenizer.decode(tokens)}\n\ntokens: {tokens}")
        megabytes = decoder.checkpoint.layer_bytes / 1e6
        print(f"rank 0 of {dist.get_world_size()} holds {megabytes:.0f} MB of the layers' weights")
        if len(tokens) > 1:
            print(f"{(len(tokens) - 1) / (times[-1] - times[0]):.1f} tokens per second")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
