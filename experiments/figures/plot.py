"""Draws docs/memories.png from memories.jsonl. Needs the package matplotlib."""

from __future__ import annotations

from statistics import fmean
from typing import Any

from chips import STRANGERS, best_reply
from matplotlib import pyplot
from recording import HERE, Json, load

COLOURS = {"rewrite": "#0072b2", "window": "#d55e00", "history": "#444444"}
#: Each task's title, and the most that a player who knew everything would win.
TASKS = {
    "kuhn": ("Kuhn poker, chips a hand", fmean(map(best_reply, STRANGERS.values()))),
    "regulars": ("Regulars, share served right", 1.0),
}
#: The span that is set against the size of the memory: episodes 21 to 30.
SPAN = 2


def over_seeds(rows: list[Json], span: int) -> tuple[float, float, float]:
    """The mean, the lowest and the highest of the seeds."""
    means = [row["spans"][span]["mean"] for row in rows]
    return fmean(means), min(means), max(means)


def draw(task: str, by_size: Any, by_length: Any) -> None:
    rows = [row for row in load("memories") if row["task"] == task]
    for memory, colour in COLOURS.items():
        points = []
        sizes = sorted({row["tokens"] for row in rows if row["memory"] == memory})
        for size in sizes:
            own = [row for row in rows if (row["memory"], row["tokens"]) == (memory, size)]
            # In the middle of the span, the whole history holds this many episodes.
            tokens = size or own[0]["tokens_an_episode"] * (10 * SPAN + 4.5)
            points.append((tokens, *over_seeds(own, SPAN)))
            spans = range(len(own[0]["spans"]))
            middles = [10 * span + 5.5 for span in spans]
            mean, low, high = zip(*(over_seeds(own, span) for span in spans))
            style = "-" if size == sizes[-1] else "--"
            label = f"{memory}, {size} tokens" if size else "whole history"
            by_length.plot(middles, mean, style, color=colour, label=label)
            by_length.fill_between(middles, low, high, color=colour, alpha=0.15, linewidth=0)
        tokens, mean, low, high = zip(*points)
        by_size.plot(tokens, mean, "o-", color=colour)
        by_size.vlines(tokens, low, high, color=colour)
    title, best = TASKS[task]
    by_size.set(xscale="log", xlabel="Tokens of memory, in episodes 21 to 30", ylabel=title)
    by_length.set(xlabel="Episode")
    for axes in (by_size, by_length):
        axes.axhline(best, color="#999999", linestyle=":", label="knowing everything")
        axes.spines[["top", "right"]].set_visible(False)
    by_length.legend(fontsize="small", frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))


if __name__ == "__main__":
    figure, grid = pyplot.subplots(2, 2, figsize=(10, 6.5), sharey="row", layout="constrained")
    for task, (by_size, by_length) in zip(TASKS, grid):
        draw(task, by_size, by_length)
    figure.savefig(HERE.parents[1] / "docs" / "memories.png", dpi=100)
