"""`trl_job.py FOLDER PROMPTS ANSWERS TOKENS STEPS BF16`: the plain job in TRL. `job.py` runs it.

It has mage's adapter, temperature and lack of a KL term. Gradient checkpointing is off, and the
micro-batches are small, so that little is padded.
"""

import itertools
import json
import runpy
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import datasets
import peft
import torch
import transformers
import trl

from decoding import MODEL

RANK, ALPHA, LAYERS = 16, 32, 14


def main() -> None:
    """Prints the mean time of a step, but for the first, as JSON."""
    folder = Path(sys.argv[1])
    prompts, answers, tokens, steps, bf16 = map(int, sys.argv[2:])
    score = runpy.run_path(str(folder / "sums.py"))["reward"]
    rows = [json.loads(line) for line in (folder / "sums.jsonl").read_text().splitlines()]
    chats = [row | {"prompt": [{"role": "user", "content": row["prompt"]}]} for row in rows]

    def reward(completions: list[Any], answer: list[int], **_: object) -> list[float]:
        return [score(c[0]["content"], a) for c, a in zip(completions, answer, strict=True)]

    dtype = torch.bfloat16 if bf16 else torch.float32
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=dtype)
    depth = model.config.num_hidden_layers
    layers = "|".join(map(str, range(depth - LAYERS, depth)))
    modules = rf".*\.layers\.({layers})\..*(_proj|_linear)"
    ends: list[float] = []

    class Clock(transformers.TrainerCallback):  # type: ignore[misc]
        def on_step_end(self, *_: object, **__: object) -> None:
            ends.append(time.perf_counter())

    with tempfile.TemporaryDirectory() as out:
        settings = trl.GRPOConfig(
            out,
            use_cpu=True,
            bf16=bool(bf16),
            gradient_checkpointing=False,
            num_generations=answers,
            per_device_train_batch_size=answers,
            gradient_accumulation_steps=prompts,
            max_completion_length=tokens,
            max_steps=steps,
            temperature=0.8,
            beta=0.0,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        trl.GRPOTrainer(
            model,
            reward,
            settings,
            datasets.Dataset.from_list(chats),
            callbacks=[Clock()],
            peft_config=peft.LoraConfig(r=RANK, lora_alpha=ALPHA, target_modules=modules),
        ).train()
    seconds = statistics.mean(end - start for start, end in itertools.pairwise(ends))
    print(json.dumps({"seconds": [seconds]}))


if __name__ == "__main__":
    main()
