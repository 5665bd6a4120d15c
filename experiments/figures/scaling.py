"""Times a run's evaluation in matches of growing length, under each kind of memory."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys

from recording import flags, save

MATCHES = 16


def cost(line: list[str]) -> dict[str, float]:
    """The CPU time and the peak resident memory of a command, on Linux."""
    # Not `VARIABLES`, whose allocator setting would raise the peak.
    variables = {**os.environ, "RAYON_NUM_THREADS": "1"}
    child = subprocess.Popen(line, stdout=subprocess.DEVNULL, env=variables)
    _, status, used = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{line} failed")
    return {"seconds": round(used.ru_utime + used.ru_stime, 2), "mb": used.ru_maxrss // 1024}


if __name__ == "__main__":
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("run", help="a run of kuhn-long")
    arguments.add_argument("--mage", default="mage", help="the program")
    options = arguments.parse_args()
    for memory, lengths in [("rewrite", [125, 250, 500, 1000, 2000]), ("history", [125, 250])]:
        for episodes in lengths:
            settings = {"meta.memory": memory, "meta.episodes": episodes, "eval.tasks": MATCHES}
            settings["prompt.max_tokens"] = 16_384
            line = [options.mage, "eval", options.run, *flags(settings)]
            save("scaling", {"memory": memory, "episodes": episodes}, cost(line))
