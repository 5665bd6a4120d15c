"""Reads the recorded runs in experiments/figures, and sums up their seeds."""

from __future__ import annotations

import json
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

Json = dict[str, Any]
Table = list[list[str]]
FOLDER = Path(__file__).resolve().parents[2] / "experiments/figures"
#: Student's t for a 95% interval, by the number of seeds.
STUDENT = {2: 12.706, 3: 4.303, 4: 3.182, 5: 2.776, 6: 2.571, 7: 2.447, 8: 2.365}


def load(experiment: str) -> list[Json]:
    lines = (FOLDER / f"{experiment}.jsonl").read_text(encoding="utf-8").splitlines()
    return list(map(json.loads, lines))


def number(value: float, places: int = 2) -> str:
    return f"{round(value, places) + 0.0:,.{places}f}".replace("-", "\N{MINUS SIGN}")


def mean(seeds: Iterable[Json], places: int = 2) -> str:
    return number(fmean(seed["mean"] for seed in seeds), places)


def worst(seeds: Iterable[Json], places: int = 2) -> str:
    return number(min(seed["mean"] for seed in seeds), places)


def interval(seeds: Iterable[Json], places: int = 2) -> str:
    """The mean, with an interval for both the seeds and the test tasks that they share."""
    seeds = list(seeds)
    means, count = [seed["mean"] for seed in seeds], len(seeds)
    of_seeds = STUDENT[count] * stdev(means) / count**0.5 if count > 1 else 0.0
    of_tasks = pooled(seeds)["ci95"]
    return f"{mean(seeds, places)} ± {number((of_seeds**2 + of_tasks**2) ** 0.5, places)}"


def pooled(figures: list[Json]) -> Json:
    """The mean of some figures. Its interval is their mean one, which holds however they covary."""
    return {key: fmean(figure[key] for figure in figures) for key in ("mean", "ci95")}


def seeds(rows: list[Json]) -> str:
    found = sorted({row["seed"] for row in rows})
    return ("seeds " if len(found) > 1 else "seed ") + ", ".join(map(str, found))
