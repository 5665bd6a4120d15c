"""Trains an agent as a user would, and records the test that ends its run."""

from __future__ import annotations

import json
from pathlib import Path

from recording import HERE, Json, parser, rounded, save, train

GRANITE = {"policy.model": "ibm-granite/granite-4.0-350m"}
REGULARS = HERE.parent / "long/regulars.toml"
#: Each run's preset or file, and the keys that it changes.
RUNS: dict[str, tuple[str | Path, Json]] = {
    "regulars": (REGULARS, {}),
    "regulars-granite": (REGULARS, {**GRANITE, "meta.episodes": 8}),
}


def score(report: Json) -> dict[str, float]:
    """What a verdict goes by: the last span, the last episode, or the share of tasks ever won."""
    last, name = report["episodes"][-1], "pass" if report.get("stop_on_win") else "reward"
    figure = {"mean": last[name], "ci95": last[f"{name}_ci95"]}
    return rounded(report["spans"][-1]["reward"] if "spans" in report else figure)


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("names", nargs="+", choices=RUNS)
    options = arguments.parse_args()
    for name in options.names:
        for seed in options.seeds:
            agent, minutes = train(options, RUNS[name][0], name, seed, RUNS[name][1])
            tests = json.loads(Path(agent.source, "results.json").read_text())
            figures = {"cpu_minutes": minutes, "tasks": tests["trained"]["tasks"]}
            for test in ("trained", "shuffled", "blank", "untrained", "start"):
                figures.update({test: score(tests[test])} if tests.get(test) else {})
            figures.update(finding=tests["verdict"]["finding"], exact=tests["trained"].get("exact"))
            save("adapting", {"run": name, "seed": seed}, figures)
