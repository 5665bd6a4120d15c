"""Running one side of a comparison, and summing up its rounds."""

import functools
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

THREADS = 2
BASELINE = Path(__file__).with_name("baseline.py")


def last_line(output: bytes) -> dict[str, Any]:
    """The JSON that ends a program's output."""
    return dict(json.loads(output.splitlines()[-1]))


def measure(
    command: list[Any], threads: int = THREADS, read: Callable[[bytes], dict[str, Any]] = last_line
) -> dict[str, Any]:
    """Runs one side. The report that `read` makes of its output gains the median time, and the
    process's peak memory."""
    env = os.environ | {name: str(threads) for name in ("RAYON_NUM_THREADS", "OMP_NUM_THREADS")}
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, env=env) as child:
        assert child.stdout is not None
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"failed: {command}")
    report = read(output)
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    return report | {"time": statistics.median(report["seconds"]), "memory": megabytes}


@functools.cache
def bf16_is_faster() -> bool:
    """Whether PyTorch multiplies large matrices faster in bf16 than in f32 on this processor."""
    matmul = [sys.executable, BASELINE, "matmul", "."]
    return bool(measure([*matmul, "--bf16"])["time"] < measure(matmul)["time"])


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
