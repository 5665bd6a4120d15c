"""Runs the comparisons that test the paper's claims, and records each one's last episode."""

from __future__ import annotations

import json

from recording import HERE, Agent, parser, rounded, save

EXPERIMENTS = ["methods", "memory", "population", "witness", "price"]

if __name__ == "__main__":
    arguments = parser(__doc__, seeds=False)
    arguments.add_argument("--experiments", nargs="+", choices=EXPERIMENTS, default=EXPERIMENTS)
    options = arguments.parse_args()
    for name in options.experiments:
        file = Agent(options.mage, HERE.parent / f"{name}.toml")
        printed = file.call("compare", "--json", "--out", options.runs / "compare")
        for row in json.loads(printed)["rows"]:
            last = {run["seed"]: run["report"]["episodes"][-1]["reward"] for run in row["runs"]}
            figures = {
                "tasks": row["runs"][0]["report"]["tasks"],
                "by_seed": rounded(last),
                "last": rounded(row["episodes"][-1]["reward"]),
                "lead": row.get("lead") and rounded(row["lead"]),
                "total": rounded(row["total"]),
            }
            save("claims", {"experiment": name, "variant": row["variant"]}, figures)
