"""Plays runs of `kuhn` or `kuhn-wide` on every deal of three hands, so that no luck is left.

The agent takes its likeliest response, since its own draws would be luck too.

Usage: kuhn_deals.py MAGE kuhn|kuhn-wide RUN...
"""

import itertools
import json
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

POOL = {"conservative": 0.3, "aggressive": 0.3, "intermediate": 0.4}
HANDS = (1, 2, 3)
#: Both parameters of the Beta distribution that `wide` draws its chances from.
SHAPE = 0.3
DEALS = 6 ** len(HANDS)


class Server:
    """`mage serve-env` or `mage serve-agent`, with one instance."""

    def __init__(self, *command: str) -> None:
        pipe = subprocess.PIPE
        self.child = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)

    def ask(self, kind: str, **fields: Any) -> Any:
        assert self.child.stdin and self.child.stdout
        print(json.dumps({**fields, "type": kind, "id": 0}), file=self.child.stdin, flush=True)
        return json.loads(self.child.stdout.readline())


def deal(env: Server, task: int, hand: int, opponent: str) -> Any:
    return env.ask(
        "reset", split="test", task=task, episode=hand, seed=0, opponent=opponent, seat="first"
    )


def one_task_for_each_deal(env: Server) -> dict[tuple[str, ...], int]:
    """`maniac` calls every bet, and so shows its card."""

    def cards(task: int, hand: int) -> Any:
        deal(env, task, hand, "maniac")
        return env.ask("step", action="bet")["summary"]

    found: dict[tuple[str, ...], int] = {}
    tasks = itertools.count()
    while len(found) < DEALS:
        task = next(tasks)
        found.setdefault(tuple(cards(task, hand) for hand in HANDS), task)
    return found


def play(env: Server, agent: Server, task: int, hand: int, opponent: str) -> tuple[str, float]:
    """The agent's first action, and its chips."""
    reply = agent.ask("start", task=task, **deal(env, task, hand, opponent))
    first = reply["action"]
    while True:
        step = env.ask("step", action=reply["action"])
        reply = agent.ask("step", **step)
        if step["done"]:
            return first, float(step["reward"])


def against_pool(env: Server, agent: Server, task: int, _: object) -> Iterator[tuple[int, float]]:
    """Each hand's chips, weighted by their probability."""
    for opponent, weight in POOL.items():
        for hand in HANDS:
            yield hand, weight * play(env, agent, task, hand, opponent)[1]
        agent.ask("close")


def against_wide(
    env: Server, agent: Server, task: int, cards: tuple[str, ...]
) -> Iterator[tuple[int, float]]:
    """The second seat makes one choice a hand: `maniac` stakes a chip, and `folder` does not."""
    for choices in itertools.product(("maniac", "folder"), repeat=len(HANDS)):
        hands = [
            play(env, agent, task, hand, name) for hand, name in zip(HANDS, choices, strict=True)
        ]
        agent.ask("close")
        situations = [
            (shown.split()[-1], first) for shown, (first, _) in zip(cards, hands, strict=True)
        ]
        # Each choice's probability follows from the earlier ones in its situation: Pólya's urn.
        made, weight = list(zip(situations, choices, strict=True)), 1.0
        for n, situation in enumerate(situations):
            alike, all_ = made[:n].count(made[n]), situations[:n].count(situation)
            weight *= (SHAPE + alike) / (2 * SHAPE + all_)
        yield from ((hand, weight * chips) for hand, (_, chips) in zip(HANDS, hands, strict=True))


def main(mage: str, preset: str, *runs: str) -> None:
    env = Server(mage, "serve-env", "kuhn")
    tasks = one_task_for_each_deal(env)
    against = against_wide if preset == "kuhn-wide" else against_pool
    for run in runs:
        agent = Server(mage, "serve-agent", run, "--set", "eval.temperature=0.001")
        chips = dict.fromkeys(HANDS, 0.0)
        for cards, task in tasks.items():
            for hand, won in against(env, agent, task, cards):
                chips[hand] += won / DEALS
        agent.child.communicate()
        print(run, *(f"{mean:.4f}" for mean in chips.values()))


if __name__ == "__main__":
    if len(sys.argv) < 4 or sys.argv[2] not in ("kuhn", "kuhn-wide"):
        sys.exit(__doc__)
    main(*sys.argv[1:])
