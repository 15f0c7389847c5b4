#!/usr/bin/env python3
"""Convert a Llama-style model to GGUF, without a tokenizer, for llama-bench. It needs `pip install gguf`.

The file is valid only for timing: llama.cpp's rotary embedding pairs a head's elements in another order.
"""

import argparse
import json
from importlib import import_module
from pathlib import Path

import torch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model_directory", type=Path)
    parser.add_argument("output")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    arguments = parser.parse_args()
    gguf = import_module("gguf")
    config = json.loads((arguments.model_directory / "config.json").read_text())
    writer = gguf.GGUFWriter(arguments.output, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in (
        import_module("safetensors.torch").load_file(arguments.model_directory / "model.safetensors").items()
    ):
        gguf_name = names.get_name(name, try_suffixes=[".weight"])
        if tensor.dim() == 2 and arguments.dtype == "bfloat16":
            writer.add_tensor(
                gguf_name,
                tensor.bfloat16().view(torch.uint8).numpy(),
                raw_dtype=gguf.GGMLQuantizationType.BF16,
            )
        else:
            writer.add_tensor(gguf_name, tensor.float().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
