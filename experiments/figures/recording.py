"""What these experiments share: running `mage`, and keeping each figure with how it was made."""

from __future__ import annotations

import argparse
import json
import os
import platform
import statistics
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Json = dict[str, Any]
HERE = Path(__file__).resolve().parent
#: One thread makes a seed repeat. The allocator keeps what is freed, because fresh pages are so
#: slow on some virtual machines that they would swamp the times.
VARIABLES = {**os.environ, "RAYON_NUM_THREADS": "1", "MIMALLOC_PURGE_DELAY": "-1"}


def parser(description: str | None, seeds: bool = True) -> argparse.ArgumentParser:
    own = argparse.ArgumentParser(description=description)
    own.add_argument("--mage", default="mage", help="the program")
    own.add_argument("--runs", type=Path, default=Path("runs"), help="the folder for runs")
    if seeds:
        own.add_argument("--seeds", type=int, nargs="+", default=[2, 3, 4])
    return own


def flags(settings: Json) -> list[str]:
    pairs = (f"{key}={json.dumps(value)}" for key, value in settings.items())
    return [word for pair in pairs for word in ("--set", pair)]


@dataclass
class Agent:
    """A run, or a preset in which a script plays."""

    mage: str
    source: str | Path

    def call(self, command: str, *words: str | Path) -> str:
        line = [self.mage, command, self.source, *words]
        return subprocess.check_output(line, env=VARIABLES, text=True)

    def evaluate(self, settings: Json, *words: str) -> Json:
        return dict(json.loads(self.call("eval", "--json", *flags(settings), *words)))

    def transcripts(self, settings: Json, *words: str) -> Iterator[Json]:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "transcripts.jsonl")
            self.call("eval", "--transcripts", path, *flags(settings), *words)
            with path.open(encoding="utf-8") as lines:
                yield from map(json.loads, lines)


def train(
    options: argparse.Namespace, source: str | Path, name: str, seed: int, settings: Json
) -> tuple[Agent, float | None]:
    """The trained agent and its CPU-minutes, which are unknown if its run was already there."""
    run = options.runs / f"{name}-{seed}"
    if run.exists():
        subprocess.check_call([options.mage, "train", "--resume", run], env=VARIABLES)
        return Agent(options.mage, run), None
    before = os.times()
    Agent(options.mage, source).call("train", "--seed", str(seed), "--out", run, *flags(settings))
    after = os.times()
    seconds = sum(after[2:4]) - sum(before[2:4])
    return Agent(options.mage, run), round(seconds / 60, 1)


def interval(values: Sequence[float]) -> dict[str, float]:
    """The mean of many independent values, and half the width of its 95% interval."""
    margin = 1.96 * statistics.stdev(values) / len(values) ** 0.5
    return {"mean": round(statistics.fmean(values), 4), "ci95": round(margin, 4)}


def rounded(figure: Json) -> dict[str, float]:
    return {key: round(value, 4) for key, value in figure.items()}


def processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    fields = {key.strip(): value.strip() for key, _, value in (own.partition(":") for own in lines)}
    if "cpu family" not in fields:
        return platform.processor()
    return f"{fields['model name']}, family {fields['cpu family']}, model {fields['model']}"


COMMIT = subprocess.run(
    ["git", "rev-parse", "--short", "HEAD"], cwd=HERE, capture_output=True, text=True
).stdout.strip()


def load(experiment: str) -> list[Json]:
    path = HERE / f"{experiment}.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def save(experiment: str, key: Json, figures: Json) -> None:
    """Puts a line in the experiment's file, in place of any that has the same `key`."""
    row = {**key, "commit": COMMIT, "processor": processor(), **figures}
    rows = [own for own in load(experiment) if not key.items() <= own.items()]
    lines = sorted(json.dumps(own) + "\n" for own in [*rows, row])
    (HERE / f"{experiment}.jsonl").write_text("".join(lines))
    print(json.dumps(row))
