"""How many updates a new task needs from a trained run, and how many from nothing.

Usage: head_start.py MAGE RUN SEED TASK.toml... [-- KEY=VALUE...]

Each task needs its exact values. Both runs have its own settings, and are stopped at the first
validation that takes 90% of the room. Any KEY=VALUE holds for the one from RUN alone. The warm
start of the other is not counted. Prints a JSON object for each task, with null for never.
"""

import json
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ENOUGH = 0.9
SETTINGS = ["eval.every=5", "eval.validation_tasks=300", "eval.tasks=0"]


def reached(run: Path) -> int | None:
    """The first update whose validation has taken enough of the room."""
    start, metrics = run / "start.json", run / "metrics.jsonl"
    if not start.exists():
        return None
    # The last piece is empty, or a line that is still being written.
    lines = [json.loads(line) for line in metrics.read_text().split("\n")[:-1]]
    rooms = [(0, json.loads(start.read_text())["room"])]
    rooms += [
        (line["update"], line["validation"]["room"]) for line in lines if "validation" in line
    ]
    return next((update for update, room in rooms if room >= ENOUGH), None)


def updates_needed(mage: str, task: str, settings: list[str]) -> int | None:
    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder) / "run"
        command = [mage, "train", task, "--out", str(run)]
        command += [word for setting in SETTINGS + settings for word in ("--set", setting)]
        with (Path(folder) / "log").open("w+") as log:
            child = subprocess.Popen(command, stdout=log, stderr=log)
            while child.poll() is None and reached(run) is None:
                time.sleep(0.5)
            child.send_signal(signal.SIGINT)
            if child.wait() not in (0, 130):
                log.seek(0)
                sys.exit(log.read())
        return reached(run)


def main() -> None:
    words = sys.argv[1:]
    split = words.index("--") if "--" in words else len(words)
    if split < 4:
        sys.exit(__doc__)
    mage, run, seed, *tasks = words[:split]
    head_start = [f"train.init_from={run}", *words[split + 1 :]]
    for task in tasks:
        needed = {
            name: updates_needed(mage, task, [f"seed={seed}", *settings])
            for name, settings in (("from_nothing", []), ("from_run", head_start))
        }
        print(json.dumps({"task": Path(task).stem, **needed}), flush=True)


if __name__ == "__main__":
    main()
