"""Counts what Qwen3-4B's shape asks of a simulated CUDA device, which computes nothing.

    cargo build --release --workspace --bins --example device --features mage-cli/cuda
    python3 benches/simulated.py target/release/mage [cost | streams | memory | published]...

Its last line has all its figures as JSON. They say nothing of a real kernel's speed. Times on
an H100 are estimates, by roofline.py. Only the host's time is measured, so nothing else should run
beside `cost`. `memory` needs 25 GB of disk.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from roofline import MULTIPROCESSORS, Figures, Launch, by_kernel, totals

SIMULATOR = Path(__file__).parent.parent / "tests" / "cuda-sim"
SHAPE = SIMULATOR / "qwen3-4b-shape.toml"
UNITS = {"kB": 1e3, "MB": 1e6, "GB": 1e9}


@dataclass
class Step:
    """What lies between two reads."""

    launches: list[Launch] = field(default_factory=list)
    uploads: int = 0
    seconds: float = 0.0

    def draws(self) -> int:
        """The tokens that it samples."""
        return sum(launch.blocks for launch in self.launches if launch.kernel == "mage_sample")


@dataclass(frozen=True)
class Run:
    """One simulated `mage train`."""

    announced: float
    peak: float
    steps: list[Step]

    def memory(self) -> Figures:
        """The two figures."""
        return {"announced_gb": self.announced / 1e9, "taken_gb": self.peak / 1e9}


def read_steps(trace: Path, costs: Path) -> list[Step]:
    """Joins the simulator's trace to the engine's costs, and cuts it at its reads."""
    steps, step, last = [], Step(), 0.0
    with trace.open() as lines, costs.open() as counted:
        for kind, name, *rest in map(str.split, lines):
            if kind == "launch":
                kernel, cost = json.loads(next(counted))
                if not name.startswith(kernel):
                    sys.exit(f"the engine counted {kernel}, where the device was given {name}")
                blocks, threads, shared = map(int, rest[:3])
                step.launches.append(Launch(kernel, blocks, threads, shared, rest[3], **cost))
            elif kind == "write":
                step.uploads += 1
            else:
                step.seconds, last = float(rest[0]) - last, float(rest[0])
                steps.append(step)
                step = Step()
    return steps


def simulate(
    args: argparse.Namespace, command: Callable[[Path], list[Any]], is_counted: bool = True
) -> tuple[str, float, list[Step]]:
    """A command's messages, peak memory and steps, which have launches if it `is_counted`."""
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        simulated = {"COUNT": 1, "REPORT": work / "report", "CACHE": args.cache}
        env = os.environ | {f"CUDA_SIM_{name}": str(value) for name, value in simulated.items()}
        if is_counted:
            env |= {"CUDA_SIM_TRACE": f"{work}/trace", "MAGE_KERNEL_COSTS": f"{work}/costs"}
        words = [str(word) for word in (SIMULATOR / "run", *command(work / "run"))]
        done = subprocess.run(words, env=env, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
        peak = json.loads((work / "report").read_text())["peak_bytes"]
        return done.stderr, peak, read_steps(work / "trace", work / "costs") if is_counted else []


def train(args: argparse.Namespace, *settings: str, is_counted: bool = True) -> Run:
    """Runs `qwen3-4b-shape.toml` with `settings`."""
    sets = [f"--set={setting}" for setting in (*settings, *args.set)]
    command = [args.mage, "train", SHAPE, "--backend=cuda", *sets]
    messages, peak, steps = simulate(args, lambda out: [*command, "--out", out], is_counted)
    size = re.search(r"needs up to ([\d.]+) (\w+)", messages)
    if not size:
        sys.exit(messages)
    return Run(float(size[1]) * UNITS[size[2]], peak, steps)


def registers(args: argparse.Namespace, launches: list[Launch]) -> dict[str, int]:
    """Those of each kernel on an H100, or none without a toolkit."""
    if not args.toolkit:
        return {}
    sys.path.append(str(SIMULATOR))
    from nvrtc import Compiler

    names = {launch.source for launch in launches}
    sources = [path for path in Path(args.cache).glob("*/kernels/*.cu") if path.stem in names]
    compiled = zip(sources, Compiler(args.toolkit, "sm_90a").compile_all(sources), strict=True)
    return {path.stem: own.registers for path, own in compiled if not isinstance(own, str)}


def cache_read_ratio(steps: list[Step]) -> float:
    """The bytes of the cache that attention reads, over the distinct ones."""
    launches = [launch for step in steps for launch in step.launches]
    return sum(own.cache_read for own in launches) / sum(own.cache_distinct for own in launches)


def cost(args: argparse.Namespace) -> dict[str, Any]:
    """The decoding of 128 responses of 104 tokens, and then the pass that learns from them."""
    run = train(args, "policy.action_tokens=104", "loss.action.kl=0", "loss.note.kl=0")
    drawing = [place for place, step in enumerate(run.steps) if step.draws()]
    # The first of a turn's steps computes the prompts.
    steps = [run.steps[place] for place in drawing[1:104]]
    later = [launch for step in run.steps[drawing[-1] + 1 :] for launch in step.launches]
    training = later[: [launch.kernel for launch in later].index("mage_squares")]
    middle = steps[len(steps) // 2].launches
    known = registers(args, middle + training)
    kernels = {"decoding": by_kernel(middle, known), "training": by_kernel(training, known)}
    for name, rows in kernels.items():
        print(f"{name}: {', '.join(rows[0])}")
        for row in rows:
            cells = (
                f"{x:10.3g}" if isinstance(x, float | int) else f"{x or '':28}"
                for x in row.values()
            )
            print(*cells)
        print()
    matmuls = [launch for step in steps for launch in step.launches if launch.rows]
    quartiles = statistics.quantiles(1e3 * step.seconds for step in steps)
    return {
        "launches": max(len(step.launches) for step in steps),
        "uploads": max(step.uploads for step in steps),
        "cache_read_ratio": cache_read_ratio(steps),
        "cache_read_ratio_first_step": cache_read_ratio(steps[:1]),
        "cache_read_ratio_last_step": cache_read_ratio(steps[-1:]),
        "matmuls_off_tensor_cores": sum(not launch.tensor_operations for launch in matmuls),
        "least_matmul_blocks": min(launch.blocks for launch in matmuls if launch.blocks),
        "multiprocessors": MULTIPROCESSORS,
        "tensor_core_share": totals(training)["tensor_core_share"],
        "decoding_step": totals(middle),
        "training_pass": totals(training),
        "training_uploads": sum(step.uploads for step in run.steps[drawing[-1] + 1 :]),
        "host_ms_quartiles": quartiles,
        "kernels": kernels,
        **run.memory(),
    }


def streams(args: argparse.Namespace) -> dict[str, Any]:
    """How many of the 128 streams decode together, where each writes 1,000 tokens."""
    run = train(args, "policy.action_tokens=1000", "loss.action.kl=0", "loss.action.weight=0")
    steps = [step for step in run.steps if step.draws()][:1000]
    whole = sum(step.draws() == 128 for step in steps)
    ratio = cache_read_ratio(steps[1:])
    return {"streams": {"steps_with_all_128": whole, "cache_read_ratio": ratio, **run.memory()}}


def memory(args: argparse.Namespace) -> dict[str, Any]:
    """Backward passes of sequences that fill their context, at two depths and from those at 36."""
    # A second step, so that the moments are held beside a backward pass.
    small = ["train.tasks=1", "train.group=2", "train.minibatch=1", "policy.cache_tokens=1"]
    longest = ["prompt.max_tokens=288", "policy.action_tokens=12000"]
    shorter = ["prompt.max_tokens=288", "policy.action_tokens=3680", "policy.note_tokens=8"]
    cases = {
        "every weight": [*longest, "policy.lora_rank=0"],
        "LoRA": longest,
        "LoRA on int4, in a context of 4,096": [*shorter, "policy.precision=int4"],
    }
    figures = {}
    for name, settings in cases.items():
        depths = (f"policy.tiny.layers={layers}" for layers in (2, 4))
        shallow, deep = (train(args, *small, *settings, own, is_counted=False) for own in depths)
        announced = deep.announced + 16 * (deep.announced - shallow.announced)
        whole = Run(announced, deep.peak + 16 * (deep.peak - shallow.peak), [])
        runs = {"2 layers": shallow, "4 layers": deep, "36, extrapolated": whole}
        figures[name] = {layers: run.memory() for layers, run in runs.items()}
    return {"memory": figures}


def published(args: argparse.Namespace) -> dict[str, Any]:
    """The most tokens a second that the launches allow, at the two shapes of `benches/gpu.sh`."""
    sizes = tomllib.loads(SHAPE.read_text())["policy"]["tiny"]
    model = [f"policy.tiny.{key}={json.dumps(value)}" for key, value in sizes.items()]

    def steps(*work: object) -> list[Step]:
        device = args.mage.parent / "examples/device"
        return simulate(args, lambda out: [device, "cuda", out, *work, *model, *args.set])[2]

    def figures(tokens: int, own: list[Step]) -> dict[str, Any]:
        launches = [launch for step in own for launch in step.launches]
        whole = sum(launch.seconds() for launch in launches)
        kernels = by_kernel(launches, {})[:6]
        shares = {
            row["kernel"]: float(row["estimated_least_ms"] or 0) / 1e3 / whole for row in kernels
        }
        return {"most_tokens_a_second": tokens / whole, "shares": shares, **totals(launches)}

    # The last steps are of the timed call, and lie evenly about the mean length.
    decoding = [step for step in steps("decoding", 256, 900) if step.draws()][-63:]
    training = steps("training", 2, 16384, "policy.lora_rank=16", "policy.recompute=true")
    # It makes two passes. The launches that load the weights are next to nothing beside them.
    return {
        "published_decoding": figures(sum(step.draws() for step in decoding), decoding),
        "published_training": figures(2 * 2 * 16384, training),
    }


def main() -> None:
    """Prints each part's figures as it ends, and then them all."""
    parts = {"cost": cost, "streams": streams, "memory": memory, "published": published}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mage", type=Path, help="built with --features cuda")
    parser.add_argument("parts", nargs="*", help=f"{', '.join(parts)} (default: cost)")
    parser.add_argument("--toolkit", type=Path, help="for registers: see tests/cuda-sim/README.md")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()
    if not set(args.parts) <= set(parts):
        parser.error(f"a part is one of {', '.join(parts)}")
    figures: dict[str, Any] = {"device": "simulated H100", "times_are": "estimates"}
    with tempfile.TemporaryDirectory() as args.cache:
        for name in args.parts or ["cost"]:
            own = parts[name](args)
            print(*(f"{key}: {value}" for key, value in own.items() if key != "kernels"), sep="\n")
            figures |= own
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
