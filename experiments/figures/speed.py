"""Runs benches/peer/run, and records its tables. Nothing else may run on the machine meanwhile."""

from __future__ import annotations

import argparse
import json
import subprocess

from recording import HERE, save

CASES = ["tiny-tictactoe", "granite-free", "granite-long", "trl", "llama"]

if __name__ == "__main__":
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    arguments.add_argument("--rounds", type=int, default=3, help="the turns that each side takes")
    options = arguments.parse_args()
    for case in options.cases:
        line = [
            str(HERE.parents[1] / "benches/peer/run"),
            "--case",
            case,
            f"--rounds={options.rounds}",
        ]
        *printed, ratios = subprocess.check_output(line, text=True).splitlines()
        # Each case's table is the last one, and has a heading above its rule.
        rule = max(i for i, row in enumerate(printed) if row.startswith("|---"))
        rows = [printed[rule - 1], *printed[rule + 1 :]]
        table = [[cell.strip() for cell in row.split("|")[1:-1]] for row in rows]
        figures = {"rounds": options.rounds, "ratios": json.loads(ratios), "table": table}
        save("speed", {"case": case}, figures)
