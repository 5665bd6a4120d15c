"""Checks that a run survives `kill -9` and a full disk, and that its memory stays flat.

    python3 benches/endurance.py target/release/mage [kills] [disk] [memory]

It needs Linux. `disk` mounts a small tmpfs in a namespace of its own, with `unshare`.
"""

import json
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

KILLS = 50
SMALL = ["train.tasks=2", "warm_start.tasks=4", "eval.validation_tasks=20", "eval.tasks=0"]
SMALL += ["train.group=8", "train.muon=false"]


def train(mage: str, run: Path, *settings: str) -> list[str]:
    """The command that starts `run`, or resumes it."""
    sets = [word for setting in (*SMALL, *settings) for word in ("--set", setting)]
    where = ["--resume", str(run)] if (run / "config.toml").exists() else ["--out", str(run), *sets]
    return [mage, "train", "--backend", "cpu", *where]


def start(command: list[str]) -> subprocess.Popen[bytes]:
    """Starts `command` with its output thrown away."""
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def newest(run: Path) -> tuple[bool, int]:
    """The newest checkpoint: whether it is past the warm start, and its number."""
    names = [path.name.split("-") for path in run.glob("checkpoints/[uw]*")]
    return max(((kind == "update", int(number)) for kind, number in names), default=(False, 0))


def outcome(run: Path) -> tuple[dict[str, bytes], list[dict[str, object]]]:
    """Every file of the last checkpoint, and the metrics without their timings."""
    last = run / f"checkpoints/update-{newest(run)[1]:06}"
    lines = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    metrics = [{key: line[key] for key in line if "seconds" not in key} for line in lines]
    return {path.name: path.read_bytes() for path in last.iterdir()}, metrics


def check(holds: bool, what: str) -> None:
    """Ends the script unless `holds`."""
    if not holds:
        sys.exit(f"failed: {what}")


def kills(mage: str, work: Path) -> str:
    """Kills at random moments. Every third kill then waits for a save to be under way."""
    settings = ["warm_start.steps=100", "train.updates=500", "train.checkpoint_every=2"]
    settings.append("population.sampling=prioritised")
    began = time.monotonic()
    check(start(train(mage, work / "whole", *settings)).wait() == 0, "the unbroken run")
    pause = (time.monotonic() - began) / KILLS
    run, rng, warm, saving = work / "killed", random.Random(0), 0, 0
    partial = run / "checkpoints/.partial"
    for kill in range(KILLS):
        before, child = newest(run), start(train(mage, run, *settings))
        time.sleep(rng.uniform(0, 1.5 * pause))
        while kill % 3 == 2 and not partial.exists() and child.poll() is None:
            time.sleep(0.0002)
        child.kill()
        check(child.wait() == -9, f"the run ended before kill {kill + 1}")
        check(newest(run) >= before, "a checkpoint was lost")
        warm, saving = warm + (not newest(run)[0]), saving + partial.exists()
    check(start(train(mage, run)).wait() == 0, "the last resume")
    check(outcome(run) == outcome(work / "whole"), "the killed run differs from the unbroken one")
    return f"{KILLS} kills, {warm} in the warm start, {saving} with a save unfinished: same bits"


def disk(mage: str, work: Path) -> str:
    """Fills a disk part-way through a run, which then goes on elsewhere."""
    settings = ["warm_start.steps=5", "train.updates=12", "train.checkpoint_every=1"]
    settings.append("train.keep=100")
    small = work / "small"
    small.mkdir()
    script = 'mount -t tmpfs -o size=8m none small && { "$@"; cp -r small/run moved; }'
    unshare = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    command = [*unshare, *train(mage, small / "run", *settings)]
    error = subprocess.run(command, cwd=work, capture_output=True, text=True).stderr
    check("No space left" in error and "panicked" not in error, f"no clear error: {error}")
    reached = newest(work / "moved")[1]
    for run in ("moved", "whole"):
        check(start(train(mage, work / run, *settings)).wait() == 0, f"the {run} run")
    check(outcome(work / "moved") == outcome(work / "whole"), "the moved run differs")
    return f"{error.splitlines()[-1]}\nresumed from update {reached}: same bits"


def memory(mage: str, work: Path) -> str:
    """The most resident memory in each thousand of 5,000 updates."""
    metrics, peaks = work / "run/metrics.jsonl", [0] * 5
    child = start(train(mage, work / "run", "train.updates=5000"))
    while child.poll() is None:
        done = metrics.read_bytes().count(b"\n") if metrics.exists() else 0
        if 0 < done < 5000:
            pages = int(Path(f"/proc/{child.pid}/statm").read_text().split()[1])
            peaks[done // 1000] = max(peaks[done // 1000], pages * 4096 // 10**6)
        time.sleep(0.2)
    check(child.returncode == 0 and peaks[-1] <= 1.1 * peaks[0], f"memory grew: {peaks} MB")
    return f"MB in each 1,000 updates: {peaks}"


def main() -> None:
    """Runs the checks that are named, or all."""
    checks = {"kills": kills, "disk": disk, "memory": memory}
    mage = shutil.which(sys.argv[1]) if sys.argv[1:] else None
    if mage is None or not set(sys.argv[2:]) <= set(checks):
        sys.exit(__doc__)
    for name in sys.argv[2:] or checks:
        with tempfile.TemporaryDirectory() as work:
            print(f"{name}: {checks[name](str(Path(mage).resolve()), Path(work))}", flush=True)


if __name__ == "__main__":
    main()
