"""Times free decoding of SmolLM2-135M in mage and in llama.cpp, in turn.

decoding.py --build target/release --llama FOLDER_WITH_LLAMA_BATCHED_BENCH [--keep FOLDER]
"""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import gguf
import torch
from huggingface_hub import snapshot_download
from safetensors.torch import load_file

from compare import THREADS, spread

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT, TOKENS, ROUNDS = 32, 64, 3
#: The weights' type, and mage's name for it. Both sides keep keys and values in f32.
PRECISIONS = {"f32": "f32", "bf16": "auto"}


def convert(folder: Path, out: Path, precision: str) -> None:
    """Writes the model as GGUF."""
    config, tokenizer, extras = (
        json.loads((folder / f"{name}.json").read_text())
        for name in ("config", "tokenizer", "tokenizer_config")
    )
    heads = {"q": config["num_attention_heads"], "k": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(out, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q"])
    writer.add_head_count_kv(heads["k"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    vocabulary = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    kinds = [gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(extras["chat_template"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(folder / "model.safetensors").items():
        if count := heads.get(name.split(".")[-2].removesuffix("_proj")):
            # llama.cpp rotates neighbouring pairs, and transformers the two halves of a head.
            tensor = tensor.unflatten(0, (count, 2, -1)).transpose(1, 2).flatten(0, 2)
        known = names.get_name(name, try_suffixes=(".weight",))
        if precision == "bf16" and tensor.dim() == 2:
            raw = tensor.contiguous().view(torch.uint8).numpy()
            writer.add_tensor(known, raw, raw_dtype=gguf.GGMLQuantizationType.BF16)
        else:
            writer.add_tensor(known, tensor.float().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def rate(command: list[Any], key: str) -> float:
    """Tokens a second, from the last JSON line that `command` prints."""
    env = os.environ | {"RAYON_NUM_THREADS": str(THREADS)}
    ran = subprocess.run(list(map(str, command)), env=env, capture_output=True, text=True)
    if ran.returncode:
        raise SystemExit(f"failed: {command}\n{ran.stderr[-2000:]}")
    lines = [line for line in ran.stdout.splitlines() if line.startswith("{")]
    return float(json.loads(lines[-1])[key])


def row(args: argparse.Namespace, model: Path, precision: str, streams: int) -> str:
    """One line of the table. llama.cpp keeps the better of flash attention on and off."""
    mage = [args.build / "examples/peer", "decode", MODEL, PRECISIONS[precision]]
    llama = [args.llama / "llama-batched-bench", "-m", model, "-t", THREADS, "-tb", THREADS]
    llama += ["-npp", PROMPT, "-ntg", TOKENS, "-npl", streams, "-c", 256 * streams]
    llama += ["-ctk", "f32", "-ctv", "f32", "--output-format", "jsonl"]
    ours, theirs = [], []
    for _ in range(ROUNDS):
        ours.append(rate([*mage, streams, PROMPT, TOKENS], "rate"))
        theirs.append(max(rate([*llama, "-fa", flash], "speed_tg") for flash in ("on", "off")))
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    cells = [f"{spread(side)[0]:.0f}" for side in (ours, theirs)]
    return f"| {precision} | {streams} | {' | '.join(cells)} | {spread(ratios)[1]} |"


def main() -> None:
    """Prints a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="Cargo's release folder")
    parser.add_argument("--llama", type=Path, required=True, help="llama.cpp's programs")
    parser.add_argument("--keep", type=Path, help="a folder to leave the GGUF files in")
    args = parser.parse_args()
    folder = Path(snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"]))
    print("| Weights | Streams | mage, tokens/s | llama.cpp | Ratio |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as work:
        for precision in PRECISIONS:
            model = (args.keep or Path(work)) / f"{precision}.gguf"
            convert(folder, model, precision)
            for streams in (8, 64):
                print(row(args, model, precision, streams), flush=True)


if __name__ == "__main__":
    main()
