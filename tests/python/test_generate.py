"""Compares examples/generate.py with transformers, on small random models.

RANKFOLD_TEST_MODELS lists the directories of additional, pretrained models.
"""

import json
import os
import re
import runpy
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from ranks import PLACEMENTS, fork_ranks, run_ranks
from testbed import Testbed

transformers = pytest.importorskip("transformers")

ROOT = Path(__file__).resolve().parents[2]
EXAMPLE = ROOT / "examples/generate.py"

Decoder = runpy.run_path(str(EXAMPLE))["Decoder"]
PROMPT = "the cluster is slow because one of its hosts"
TOKENS = 30
PRETRAINED_MODELS = os.environ.get("RANKFOLD_TEST_MODELS", "").split()
SIZES = {"vocab_size": 101, "initializer_range": 0.3, "bos_token_id": None, "eos_token_id": None}
CONFIGS = {
    "gpt2": transformers.GPT2Config(n_embd=60, n_head=5, n_layer=3, n_inner=91, **SIZES),
    "llama": transformers.LlamaConfig(
        hidden_size=72,
        num_attention_heads=6,
        num_key_value_heads=3,
        num_hidden_layers=3,
        intermediate_size=91,
        **SIZES,
    ),
}


def save_random_model(config, directory):
    from tokenizers import Tokenizer, models, pre_tokenizers

    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for parameter in model.parameters():  # Biases and norms start as constants.
        parameter.data += torch.randn_like(parameter) / 10
    model.save_pretrained(directory)
    words = [*PROMPT.split(), *(f"w{index}" for index in range(92))]
    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(directory)


@pytest.fixture(scope="module", params=[*CONFIGS, *PRETRAINED_MODELS])
def model(request, tmp_path_factory):
    """Returns the model's directory, the prompt, transformers' tokens and the layers' size in bytes."""
    output_directory = tmp_path_factory.mktemp("model")
    directory = output_directory if request.param in CONFIGS else Path(request.param)

    def prepare(_):
        if request.param in CONFIGS:
            save_random_model(CONFIGS[request.param], directory)
        reference = transformers.AutoModelForCausalLM.from_pretrained(directory, dtype=torch.float32)
        prompt = transformers.AutoTokenizer.from_pretrained(directory).encode(PROMPT)
        tokens = reference.generate(torch.tensor([prompt]), max_new_tokens=TOKENS, do_sample=False)[
            0, len(prompt) :
        ].tolist()
        weights = sum(
            tensor.nbytes
            for name, tensor in reference.named_parameters()
            if re.search(r"\.(h|layers)\.", name)
        )
        (output_directory / "expected.json").write_text(json.dumps([prompt, tokens, weights]))

    fork_ranks(1, prepare)
    return directory, *json.loads((output_directory / "expected.json").read_text())


@pytest.mark.parametrize(("size", "placement"), [(1, "shm"), (2, "shm"), (3, "shm"), (3, "both")])
def test_greedy_tokens_equal_those_of_transformers(model, size, placement):
    directory, prompt, tokens, weights = model

    def body(_):
        decoder = Decoder(directory, torch.float32, len(prompt) + len(tokens))
        assert list(decoder.generate(prompt)) == tokens
        layer_bytes = torch.tensor(decoder.checkpoint.layer_bytes)
        assert layer_bytes <= weights * (1 / size + 0.12)
        dist.all_reduce(layer_bytes)
        assert weights <= layer_bytes <= weights * 1.04  # The norms are replicated.

    assert len(set(tokens)) > 3
    run_ranks(size, body, PLACEMENTS[placement])


@pytest.mark.parametrize("model", ["llama", *PRETRAINED_MODELS], indirect=True)
def test_example_script_runs_across_test_hosts(model):
    directory, _, tokens, _ = model
    with Testbed(2) as testbed:
        environment = (
            f"MASTER_ADDR={testbed.hosts[0].address} MASTER_PORT=29500 WORLD_SIZE=2 OMP_NUM_THREADS=1"
        )
        command = [sys.executable, EXAMPLE, "--model", directory, "--prompt", PROMPT, "--tokens", str(TOKENS)]
        launcher = ["sh", "-c", f'RANK=$PMI_RANK {environment} exec "$@"', "sh"]
        result = testbed.run([*testbed.make_launcher_command("mpich", [1, 1]), *launcher, *command])
        assert f"tokens: {tokens}" in result.stdout, result.stderr
        assert testbed.hosts[1].get_bytes_sent() > 4 * 60 * 6 * len(tokens)
