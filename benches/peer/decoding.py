"""Times prefill and free decoding of Granite in mage and in llama.cpp's Q8_0, in turn."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from timing import THREADS, spread

MODEL = "ibm-granite/granite-4.0-350m"
PROMPT, TOKENS = 32, 32
#: mage's name for each rate, and llama.cpp's.
PHASES = {"prefill": "speed_pp", "decoding": "speed_tg"}


def rates(command: list[Any]) -> dict[str, float]:
    """The last JSON line that `command` prints."""
    env = os.environ | {"RAYON_NUM_THREADS": str(THREADS)}
    ran = subprocess.run(list(map(str, command)), env=env, capture_output=True, text=True)
    if ran.returncode:
        raise SystemExit(f"failed: {command}\n{ran.stderr[-2000:]}")
    lines = [line for line in ran.stdout.splitlines() if line.startswith("{")]
    found: dict[str, float] = json.loads(lines[-1])
    return found


def at_streams(build: Path, programs: Path, model: Path, streams: int, rounds: int) -> float:
    """Prints a row for each phase, and returns the lesser ratio.

    In each phase llama.cpp keeps the better of flash attention on and off.
    """
    mage = [build / "examples/peer", "decode", MODEL, "auto", streams, PROMPT, TOKENS]
    llama = [programs / "llama-batched-bench", "-m", model, "-t", THREADS, "-tb", THREADS]
    llama += ["-npp", PROMPT, "-ntg", TOKENS, "-npl", streams, "-c", 256 * streams]
    llama += ["--output-format", "jsonl"]
    turns = [
        (rates(mage), [rates([*llama, "-fa", flash]) for flash in ("on", "off")])
        for _ in range(rounds)
    ]
    medians = []
    for phase, key in PHASES.items():
        ours = [own[phase] for own, _ in turns]
        theirs = [max(run[key] for run in both) for _, both in turns]
        median, shown = spread([a / b for a, b in zip(ours, theirs, strict=True)])
        cells = " | ".join(f"{spread(side)[0]:.0f}" for side in (ours, theirs))
        print(f"| {phase} | {streams} | {cells} | {shown} |", flush=True)
        medians.append(median)
    return min(medians)


def compare(build: Path, programs: Path, rounds: int) -> float:
    """Prints a Markdown table, and returns the least of its ratios."""
    print("| | Streams | mage, tokens/s | llama.cpp | Ratio |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as work:
        model = Path(work) / "q8_0.gguf"
        converter = Path(__file__).with_name("to_gguf.py")
        subprocess.run([sys.executable, converter, MODEL, model], check=True)
        return min(at_streams(build, programs, model, streams, rounds) for streams in (8, 64))
