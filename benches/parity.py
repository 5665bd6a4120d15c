"""Check a transcript's token ids and log-probs against transformers.

    mage eval RUN --tasks 4 --set={eval.temperature=1,policy.precision=f32} --transcripts t.jsonl
    mage export RUN --out merged
    python benches/parity.py t.jsonl merged --base BASE

    mage export RUN --adapter --out adapter
    python benches/parity.py t.jsonl BASE --adapter adapter --base BASE

It needs torch and transformers, and peft for an adapter. It exits with 1 if a prompt's ids differ,
if a log-prob is off by more than 1e-3, or if the base model is within that too.
--half, for a transcript made in 16 bits, allows twice the error of transformers in bf16 instead.
"""

from __future__ import annotations

import argparse
import importlib
import json
import sys
from datetime import datetime
from pathlib import Path
from typing import Any, TypedDict
from unittest import mock

TOLERANCE = 1e-3
#: The day that mage tells a chat template it is.
TEMPLATE_DATE = datetime(2024, 7, 26)


class Turn(TypedDict):
    """What is read of a turn. A support is "Forced", "Any" or {"OneOf": [ids]}."""

    prompt: str
    prompt_ids: list[int]
    response_ids: list[int]
    logprobs: list[float]
    supports: list[str | dict[str, list[int]]]


def library(name: str) -> Any:
    """Import late, so that neither --help nor a type check needs the library."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        sys.exit(f"{error}: pip install {name}")


def read_turns(path: Path) -> list[Turn]:
    lines = [line for line in path.read_text(encoding="utf-8").split("\n") if line.strip()]
    return [turn for line in lines for turn in json.loads(line)["turns"]]


def load(name: str, adapter: str | None = None, dtype: str = "float32") -> Any:
    models = library("transformers").AutoModelForCausalLM
    model = models.from_pretrained(name, dtype=getattr(library("torch"), dtype))
    if adapter:
        model = library("peft").PeftModel.from_pretrained(model, adapter)
    return model.eval().requires_grad_(False)


def prompt_ids(tokenizer: Any, turn: Turn, thinking: bool) -> list[int]:
    # mage drops a prompt's outer white space, as Llama 3's own template does.
    messages = [{"role": "user", "content": turn["prompt"].strip()}]
    with mock.patch("transformers.utils.chat_template_utils.datetime") as clock:
        clock.now.return_value = TEMPLATE_DATE
        encoded = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, enable_thinking=thinking, return_dict=True
        )
    return list(encoded["input_ids"])


def differences(model: Any, turn: Turn, temperature: float) -> list[float]:
    """The model's log-prob less the transcript's, for each token that was drawn."""
    response = turn["response_ids"]
    ids = library("torch").tensor([turn["prompt_ids"] + response[:-1]])
    logits = model(ids, logits_to_keep=len(response)).logits[0].double() / temperature
    found = []
    drawn = zip(logits, response, turn["supports"], turn["logprobs"], strict=True)
    for row, token, support, logprob in drawn:
        if support != "Forced":
            allowed = row[support["OneOf"]] if isinstance(support, dict) else row
            found.append(float(row[token] - allowed.logsumexp(0)) - logprob)
    return found


def largest_difference(model: Any, turns: list[Turn], temperature: float) -> float:
    found = [value for turn in turns for value in differences(model, turn, temperature)]
    # Unlike Python's, this maximum keeps a NaN.
    return float(library("torch").tensor(found).abs().max())


def half_errors(args: argparse.Namespace, turns: list[Turn]) -> tuple[float, float]:
    """The transcript's error and that of transformers in bf16, both against transformers in f32."""
    found = []
    for dtype in ("float32", "bfloat16"):
        model = load(args.model, args.adapter, dtype)
        values = [value for turn in turns for value in differences(model, turn, args.temperature)]
        found.append(library("torch").tensor(values))
    ours, theirs = (float(e.square().mean().sqrt()) for e in (found[0], found[1] - found[0]))
    return ours, theirs


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("transcripts", type=Path, help="from mage eval --transcripts")
    parser.add_argument("model", help="a Hugging Face folder or id")
    parser.add_argument("--adapter", metavar="DIR", help="a PEFT adapter to put on the model")
    parser.add_argument("--base", metavar="MODEL", help="the untrained model, which must differ")
    parser.add_argument("--temperature", type=float, default=1.0, help="that of the evaluation")
    parser.add_argument("--thinking", action="store_true", help="the template's thinking switch")
    parser.add_argument("--half", action="store_true", help="the transcript was made in 16 bits")
    args = parser.parse_args()
    try:
        turns = read_turns(args.transcripts)
        drawn = sum(support != "Forced" for turn in turns for support in turn["supports"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        parser.error(f"cannot read turns from {args.transcripts}: {error!r}")
    if not drawn:
        parser.error(f"{args.transcripts} holds no drawn token")

    tokenizer = library("transformers").AutoTokenizer.from_pretrained(args.model)
    if args.adapter and (template := Path(args.adapter, "chat_template.jinja")).exists():
        tokenizer.chat_template = template.read_text(encoding="utf-8")
    same = sum(prompt_ids(tokenizer, turn, args.thinking) == turn["prompt_ids"] for turn in turns)
    print(f"prompts with the same token ids: {same} of {len(turns)}")
    if args.half:
        ours, theirs = half_errors(args, turns)
        print(f"error over {drawn} drawn tokens: {ours:.2e}; transformers in bf16: {theirs:.2e}")
        passed = same == len(turns) and ours <= 2 * theirs
    else:
        gap = largest_difference(load(args.model, args.adapter), turns, args.temperature)
        print(f"largest log-prob difference over {drawn} drawn tokens: {gap:.2e}")
        passed = same == len(turns) and gap <= TOLERANCE
    if args.base:
        base_gap = largest_difference(load(args.base), turns, args.temperature)
        print(f"largest difference from the base model: {base_gap:.2e}")
        passed = passed and base_gap > TOLERANCE
    print("passed" if passed else "FAILED")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
