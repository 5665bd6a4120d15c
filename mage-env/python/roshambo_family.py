"""The opponent `family` in rock, paper, scissors: a bot with a random rule for each task.

A throw is 0, 1 or 2, and each beats the one before it.
"""

from __future__ import annotations

import random
from collections.abc import Callable

#: The bot's throws so far, and then its opponent's.
History = tuple[list[int], list[int]]
#: Gives the next throw, or None where the history is too short for the rule.
Rule = Callable[[History, random.Random], "int | None"]


def echo(rng: random.Random) -> Rule:
    """A recent throw of either player's, shifted."""
    player, shift = rng.choices([0, 1], [1, 2])[0], rng.randrange(3)
    lag = rng.choices([1, 2, 3], [6, 2, 1])[0]
    return lambda seen, _: seen[player][-lag] + shift if len(seen[player]) >= lag else None


def table(rng: random.Random) -> Rule:
    """Its last throw, shifted by an amount that depends on who won with it."""
    shifts = [rng.randrange(3) for _ in range(3)]
    return lambda seen, _: (
        seen[0][-1] + shifts[(seen[0][-1] - seen[1][-1]) % 3] if seen[0] else None
    )


def cycle(rng: random.Random) -> Rule:
    """A short sequence, over and over."""
    throws = [rng.randrange(3) for _ in range(rng.randint(1, 5))]
    return lambda seen, _: throws[len(seen[0]) % len(throws)]


def biased(rng: random.Random) -> Rule:
    """Uneven chances for each throw, or for each shift from a player's last throw."""
    weights, player = [rng.random() ** 3 for _ in range(3)], rng.choice([None, 0, 1])

    def throw(seen: History, draws: random.Random) -> int:
        last = seen[player][-1] if player is not None and seen[0] else 0
        return last + draws.choices(range(3), weights)[0]

    return throw


def counter(rng: random.Random) -> Rule:
    """The opponent's most or least frequent throw, shifted. It may count only the throws that
    followed the latest one or two, of either player's or of both."""
    order, players = rng.choices([0, 1, 2], [2, 4, 1])[0], rng.choice([[1], [1], [1], [0], [0, 1]])
    extreme, shift = rng.choices([max, min], [5, 1])[0], rng.choices(range(3), [1, 6, 1])[0]
    favourites = rng.choice([None, rng.sample(range(3), 3)])

    def throw(seen: History, draws: random.Random) -> int:
        def context(end: int) -> list[list[int]]:
            return [seen[player][end - order : end] for player in players]

        now, counts = len(seen[0]), [0, 0, 0]
        latest = context(now)
        for then in range(order, now):
            counts[seen[1][then]] += context(then) == latest
        tied = [own for own in favourites or range(3) if counts[own] == extreme(counts)]
        return (tied[0] if favourites else draws.choice(tied)) + shift

    return throw


class GeneratedBot:
    """Follows one rule, or two by turns. A third also throw at random some of the time."""

    def __init__(self, task: str, seed: str) -> None:
        rng = random.Random(task)
        kinds = rng.choices([echo, table, cycle, biased, counter], [2, 1, 1, 2, 8], k=2)
        self.rules = [kind(rng) for kind in kinds[: rng.choices([1, 2], [6, 1])[0]]]
        self.noise = rng.choice([0.0, 0.0, rng.uniform(0.0, 0.5)])
        self.draws = random.Random(seed)
        self.seen: History = ([], [])
        self.throw: int | None = None

    def choose(self) -> int:
        if self.throw is None:
            ruled = self.rules[len(self.seen[0]) % len(self.rules)](self.seen, self.draws)
            if ruled is None or self.draws.random() < self.noise:
                ruled = self.draws.randrange(3)
            self.throw = ruled % 3
        return self.throw

    def see(self, own: int, other: int) -> None:
        self.seen[0].append(own)
        self.seen[1].append(other)
        self.throw = None
