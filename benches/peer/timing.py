"""Running one side of a comparison, and summing up its rounds."""

import json
import os
import statistics
import subprocess
import sys
from typing import Any

THREADS = 2


def measure(command: list[Any], threads: int = THREADS) -> dict[str, Any]:
    """Runs one side. Its report gains the median time and the process's peak memory."""
    env = os.environ | {name: str(threads) for name in ("RAYON_NUM_THREADS", "OMP_NUM_THREADS")}
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, env=env) as child:
        assert child.stdout is not None
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"failed: {command}")
    report: dict[str, Any] = json.loads(output.splitlines()[-1])
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    return report | {"time": statistics.median(report["seconds"]), "memory": megabytes}


def typical(turns: list[dict[str, Any]]) -> dict[str, Any]:
    """One side's report, with the median time of its turns."""
    return turns[0] | {"time": statistics.median(turn["time"] for turn in turns)}


def ratio(slow: list[dict[str, Any]], fast: list[dict[str, Any]]) -> tuple[float, str]:
    """The median over rounds of one side's time over the other's, and that with its range."""
    return spread([a["time"] / b["time"] for a, b in zip(slow, fast, strict=True)])


def spread(values: list[float]) -> tuple[float, str]:
    """The median, and that with the range."""
    median = statistics.median(values)
    return median, f"{median:.3g} ({min(values):.3g} to {max(values):.3g})"
