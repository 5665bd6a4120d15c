"""Trains `kuhn-long`, and tests it against opponents that it never met, and that change."""

from __future__ import annotations

import itertools
from statistics import fmean

from chips import CFR, STRANGERS, Strategy, best_reply, matches
from recording import Agent, Json, interval, parser, save, train


def share(played: list[list[float]], last: int, them: Strategy) -> dict[str, float]:
    """The share of a best reply's chips that is won in the ten hands up to `last`."""
    return interval([fmean(own[last - 10 : last]) / best_reply(them) for own in played])


def test(agent: Agent) -> Json:
    figures: Json = {"hands 21-30": {}, "hands 291-300": {}, "blank, hands 21-30": {}}
    for name, them in STRANGERS.items():
        figures["hands 21-30"][name] = share(matches(agent, name, [them] * 30, 300), 30, them)
        figures["hands 291-300"][name] = share(matches(agent, name, [them] * 300, 60), 300, them)
        blank = matches(agent, name, [them] * 30, 300, "--memory-control", "blank")
        figures["blank, hands 21-30"][name] = share(blank, 30, them)
    against_cfr = matches(agent, "cfr", [CFR] * 300, 60)
    figures["chips against cfr"] = {
        f"hands {last - 9}-{last}": interval([fmean(own[last - 10 : last]) for own in against_cfr])
        for last in (30, 300)
    }
    figures["after a change, hands 51-60"] = changes = {}
    for (old, before), (new, after) in itertools.permutations(STRANGERS.items(), 2):
        played = matches(agent, f"{old}-then-{new}-from-31", [before] * 30 + [after] * 30, 100)
        changes[f"{old} to {new}"] = share(played, 60, after)
    # Every other opponent that never randomises. Some leave nothing to win, so they are added up.
    others = [own for own in itertools.product([0, 1], repeat=6) if own not in STRANGERS.values()]
    each = [matches(agent, "odds-" + ",".join(map(str, own)), [own] * 30, 30) for own in others]
    best = fmean(map(best_reply, others))
    by_task = [fmean(fmean(own[20:]) for own in played) / best for played in zip(*each)]
    figures["57 other pure strategies, hands 21-30"] = interval(by_task)
    return figures


if __name__ == "__main__":
    options = parser(__doc__).parse_args()
    for seed in options.seeds:
        agent, minutes = train(options, "kuhn-long", "kuhn-long", seed, {})
        save("strangers", {"seed": seed}, {"cpu_minutes": minutes, **test(agent)})
