"""The chips that the first player of Kuhn poker earns, with the luck of the cards taken out.

A hand counts as the best reply's value, less what each of the agent's choices is expected to lose
against the best one. That has the same mean as the chips won, and far less noise.
"""

from __future__ import annotations

from collections.abc import Sequence

from recording import Agent, Json

#: The chances of betting with a jack, a queen and a king after a check, and then of calling.
Strategy = Sequence[float]

STRANGERS: dict[str, Strategy] = {
    "conservative": (0, 0, 1, 0, 0, 1),
    "aggressive": (1, 1, 1, 0, 1, 1),
    "intermediate": (0, 1, 1, 0, 0, 1),
    "maniac": (1, 1, 1, 1, 1, 1),
    "station": (0, 0, 0, 1, 1, 1),
    "folder": (0, 0, 0, 0, 0, 0),
    "bluffer": (1, 0, 1, 0, 0, 1),
}
CFR: Strategy = (1 / 3, 0, 1, 0, 1 / 3, 1)
CARDS = ("jack", "queen", "king")


def values(them: Strategy, card: int) -> dict[str, float]:
    """The value of each action with `card`. Those of `call` and `fold` are given a bet."""
    others = [(other, 1 if card > other else -1) for other in range(3) if other != card]
    bets = sum(them[other] for other, _ in others) / 2
    call = sum(them[other] * lead for other, lead in others) / bets if bets else 0.0
    unbet = sum((1 - them[other]) * lead for other, lead in others) / 2
    bet = sum(1 + them[3 + other] * (2 * lead - 1) for other, lead in others) / 2
    return {"bet": bet, "check": unbet + bets * max(call, -1), "call": call, "fold": -1}


def best_reply(them: Strategy) -> float:
    return sum(max(own["bet"], own["check"]) for own in (values(them, c) for c in range(3))) / 3


def by_hand(played: Json, strategies: Sequence[Strategy]) -> list[float]:
    """The chips in each hand of a transcript, whose opponent played these `strategies`."""
    chips = [best_reply(them) for them in strategies]
    for turn in played["turns"]:
        if turn["kind"] == "act":
            hand, action = turn["episode"] - 1, turn["action"]
            dealt = played["episodes"][hand]["observations"][0]
            worth = values(strategies[hand], [card in dealt for card in CARDS].index(True))
            choices = ("bet", "check") if action in ("bet", "check") else ("call", "fold")
            chips[hand] -= max(worth[choice] for choice in choices) - worth[action]
    return chips


def matches(
    agent: Agent, opponent: str, strategies: Sequence[Strategy], tasks: int, *words: str
) -> list[list[float]]:
    """The chips by hand in each of `tasks` matches against `opponent`."""
    settings = {"meta.episodes": len(strategies), "eval.tasks": tasks, "prompt.max_tokens": 8192}
    played = agent.transcripts(settings, "--opponent", opponent, *words)
    return [by_hand(own, strategies) for own in played]
