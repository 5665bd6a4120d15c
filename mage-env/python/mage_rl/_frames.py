"""mage's JSON as data frames."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import pandas as pd

AGENTS = ("trained", "shuffled", "blank", "untrained", "start")
TURN = ("episode", "kind", "prompt", "response", "action", "note", "valid", "reward")


def of_results(results: dict[str, Any]) -> pd.DataFrame:
    """A row for each agent and episode and, in a mix, environment."""
    tested = [(agent, results[agent]) for agent in AGENTS if results.get(agent)]
    frame = pd.DataFrame([{"agent": agent, **row} for agent, own in tested for row in rows(own)])
    frame.attrs["verdict"] = results.get("verdict")
    return frame


def rows(report: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for name, own in report.get("by_environment", {}).items():
        yield from ({"environment": name, **row} for row in rows(own))
    for place, figures in enumerate(report["episodes"]):
        metrics = {f"env/{name}": means[place] for name, means in report.get("metrics", {}).items()}
        yield {**figures, **metrics}


def of_transcripts(updates: list[dict[str, Any]]) -> pd.DataFrame:
    """A row for each turn."""
    about = ("environment", "task", "opponent", "seat")
    turns = [
        [kept["update"], sample, *map(played.get, about), *map(turn.get, TURN)]
        for kept in updates
        for sample, played in enumerate(kept["played"])
        for turn in played["turns"]
    ]
    return pd.DataFrame(turns, columns=["update", "sample", *about, *TURN])


def of_comparison(table: dict[str, Any]) -> pd.DataFrame:
    """A row for each variant, test and episode, with means over the seeds and their intervals."""

    def figures(episode: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        for name in ("reward", "pass", "shuffled", "blank"):
            estimate = episode[name] or {}
            yield from ((name, estimate.get("mean")), (f"{name}_ci95", estimate.get("ci95")))

    return pd.DataFrame(
        {
            "variant": row["variant"],
            "test": row["test"],
            "seeds": len(row["runs"]),
            "episode": episode["episode"],
            **dict(figures(episode)),
        }
        for row in table["rows"]
        for episode in row["episodes"]
    )
