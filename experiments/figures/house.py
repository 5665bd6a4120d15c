"""Trains `alfworld-house`, and counts its steps in unseen rooms, with its memory and without."""

from __future__ import annotations

from pathlib import Path
from statistics import fmean

from recording import Agent, Json, interval, parser, save, train


def last_four(agent: Agent, settings: Json, *words: str) -> tuple[list[float], float]:
    """Each room's mean steps on its last four goals, and the share of those that were reached."""
    rooms = [played["episodes"][4:] for played in agent.transcripts(settings, *words)]
    steps = [fmean(episode["metrics"]["steps"] for episode in room) for room in rooms]
    return steps, fmean(episode["reward"] > 0 for room in rooms for episode in room)


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--data", type=Path, required=True, help="alfworld-download's folder")
    options = arguments.parse_args()
    settings = {"env.data": str(options.data.resolve())}
    for seed in options.seeds:
        agent, minutes = train(options, "alfworld-house", "alfworld-house", seed, settings)
        tests = {"own": last_four(agent, {})}
        for control in ("blank", "shuffled"):
            tests[control] = last_four(agent, {}, "--memory-control", control)
        tests["teacher"] = last_four(agent, {}, "--player", "teacher")
        figures = {
            name: {"steps": interval(steps), "reached": round(reached, 3)}
            for name, (steps, reached) in tests.items()
        }
        own, blank = tests["own"][0], tests["blank"][0]
        # The share saved is a ratio of means, so its interval is by the delta method.
        ratio = fmean(own) / fmean(blank)
        saved = [1 - ratio - (a - ratio * b) / fmean(blank) for a, b in zip(own, blank)]
        save("house", {"seed": seed}, {"cpu_minutes": minutes, "saved": interval(saved), **figures})
