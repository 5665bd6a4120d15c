"""Times the plain job in mage and in TRL's GRPOTrainer, in turn: prompts, and a reward function.

Each side draws its own prompts and answers, so a step's time is the mean over several.
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

from timing import bf16_is_faster, measure, ratio, typical

JOB = Path(__file__).parents[2] / "experiments/words/sums.toml"
PROMPTS, ANSWERS = 6, 8
#: Each headline's limit on an answer's tokens, and the steps that are timed after the first.
LIMITS = {"trl": (24, 3), "trl-uncut": (512, 2)}


def ours(build: Path, tokens: int, steps: int) -> dict[str, Any]:
    """A run of `mage train`, with the job's defaults but for its sizes."""
    sizes = {"tasks": PROMPTS, "group": ANSWERS, "token_budget": 0, "updates": steps + 1}
    settings = [f"train.{key}={value}" for key, value in sizes.items()]
    settings += [f"policy.action_tokens={tokens}", "eval.every=0", "eval.tasks=0"]
    with tempfile.TemporaryDirectory() as work:
        command = [build / "mage", "train", JOB, "--backend=cpu", f"--out={work}/run"]

        def report(_: bytes) -> dict[str, Any]:
            lines = Path(work, "run/metrics.jsonl").read_text().splitlines()[1:]
            return {"seconds": [statistics.mean(json.loads(line)["seconds"] for line in lines)]}

        return measure([*command, *(f"--set={setting}" for setting in settings)], read=report)


def theirs(tokens: int, steps: int) -> dict[str, Any]:
    """The same in TRL."""
    script = [sys.executable, Path(__file__).with_name("trl_job.py"), JOB.parent]
    return measure([*script, PROMPTS, ANSWERS, tokens, steps + 1, int(bf16_is_faster())])


def compare(build: Path, rounds: int) -> dict[str, float]:
    """Prints a Markdown table, and returns its ratios."""
    print("| Tokens at most | mage, s | TRL, s | Ratio | Peak memory, mage / TRL, MB |")
    print("|---" * 5 + "|")
    ratios = {}
    for name, sizes in LIMITS.items():
        turns = [(ours(build, *sizes), theirs(*sizes)) for _ in range(rounds)]
        mages, trls = (list(side) for side in zip(*turns, strict=True))
        (median, shown), mage, trl = ratio(trls, mages), typical(mages), typical(trls)
        times = f"{mage['time']:.3g} | {trl['time']:.3g}"
        memory = f"{mage['memory']:.0f} / {trl['memory']:.0f}"
        print(f"| {sizes[0]} | {times} | {shown} | {memory} |", flush=True)
        ratios[name] = round(median, 2)
    return ratios
