"""Tables of the results in long matches."""

from __future__ import annotations

from itertools import groupby
from operator import itemgetter

from figures import Table, interval, load, mean, number, pooled, seeds, worst


def strangers() -> Table:
    rows = load("strangers")
    heading = ["Hands 21 to 30", "Worst seed", "Blank memory", "Hands 291 to 300"]
    heading += ["After a change", "After its worst change"]
    table = [[f"Opponent ({seeds(rows)})", *heading]]
    for name in rows[0]["hands 21-30"]:
        early, blank, late = (
            [row[test][name] for row in rows]
            for test in ("hands 21-30", "blank, hands 21-30", "hands 291-300")
        )
        changes = [row["after a change, hands 51-60"] for row in rows]
        pairs = [pair for pair in changes[0] if pair.endswith(f" to {name}")]
        changed = (pooled([seed[pair] for pair in pairs]) for seed in changes)
        hardest = worst(pooled([seed[pair] for seed in changes]) for pair in pairs)
        cells = [interval(early), worst(early), mean(blank), interval(late)]
        cells += [interval(changed), hardest]
        table.append([f"`{name}`", *cells])
    others = [row["57 other pure strategies, hands 21-30"] for row in rows]
    table.append(["The 57 other pure strategies", interval(others), worst(others), "", "", "", ""])
    early, late = (
        [row["chips against cfr"][hands] for row in rows]
        for hands in ("hands 21-30", "hands 291-300")
    )
    return [
        *table,
        ["`cfr`, in chips", interval(early, 3), worst(early, 3), "", interval(late, 3), "", ""],
    ]


def memories() -> Table:
    table = [["Task", "Memory", "Tokens", "Episodes 21 to 30", "Worst seed", "51 to 60", "From"]]
    arm = itemgetter("task", "memory", "tokens")
    for (task, memory, tokens), group in groupby(sorted(load("memories"), key=arm), arm):
        rows = list(group)
        middle, last = ([row["spans"][span] for row in rows] for span in (2, 5))
        size = str(tokens or f"{number(rows[0]['tokens_an_episode'], 0)} an episode")
        cells = [interval(middle, 3), worst(middle, 3), interval(last, 3), seeds(rows)]
        table.append([f"`{task}`", f"`{memory}`", size, *cells])
    return table


def scaling() -> Table:
    cost = {(row["memory"], row["episodes"]): row for row in load("scaling")}
    lengths = sorted({episodes for _, episodes in cost})

    def cell(memory: str, episodes: int) -> str:
        row = cost.get((memory, episodes))
        return f"{number(row['seconds'], 1)} s, {row['mb']:,} MB" if row else ""

    rows = ([f"`{name}`", *(cell(name, n) for n in lengths)] for name in ("rewrite", "history"))
    return [["Episodes", *(f"{episodes:,}" for episodes in lengths)], *rows]


def roshambo() -> Table:
    rows = load("roshambo")
    players = {"trained": "The agent", "blank": "With a blank memory", "greenberg": "`greenberg`"}
    table = [[f"Player ({seeds(rows)})", "Throws 21 to 30", "Worst seed"]]
    for key, name in players.items():
        scores = [row[key] for row in rows]
        table.append([name, interval(scores), worst(scores)])
    return table


def tables() -> dict[str, Table]:
    return {table.__name__: table() for table in (strangers, memories, scaling, roshambo)}
