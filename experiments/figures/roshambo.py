"""Trains `roshambo-unseen`, and has `greenberg` play the same test. Needs open_spiel."""

from __future__ import annotations

import json
import sys
from pathlib import Path

from recording import Agent, Json, parser, save, train


def last_throws(report: Json) -> Json:
    def score(figures: Json) -> dict[str, float]:
        last = figures["episodes"][-1]
        return {"mean": round(last["reward"], 3), "ci95": round(last["reward_ci95"], 3)}

    bots = {name.split("/")[0]: score(own)["mean"] for name, own in report["by_opponent"].items()}
    return {**score(report), "by_bot": bots}


if __name__ == "__main__":
    options = parser(__doc__).parse_args()
    python = {"env.python": sys.executable}
    for seed in options.seeds:
        agent, minutes = train(options, "roshambo-unseen", "roshambo-unseen", seed, python)
        tests = json.loads(Path(agent.source, "results.json").read_text())
        figures = {name: last_throws(tests[name]) for name in ("trained", "blank", "shuffled")}
        bot = Agent(options.mage, "roshambo-unseen")
        played = bot.evaluate({**python, "seed": seed}, "--player", "greenberg")
        figures["greenberg"] = last_throws(played)
        save("roshambo", {"seed": seed}, {"cpu_minutes": minutes, **figures})
