"""Times one MAGE update in mage and in PyTorch, in turn, and checks that they compute the same."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import decoding
import job
from cases import CASES, COMMON, Case
from timing import BASELINE, THREADS, bf16_is_faster, measure, ratio, typical

#: The most that the two sides' losses, or their gradients as a share of the norm, may differ.
TOLERANCE = 2e-3


def prepare(mage: Path, case: Case, work: Path) -> None:
    """Trains the case's weights briefly, and exports them for the baseline."""
    sets = [word for item in [*COMMON, *case.overrides] for word in ("--set", item)]
    commands = [["train", case.preset, "--backend", "cpu", "--out", str(work / "run"), *sets]]
    for name in ("last", "start"):
        export = ["export", str(work / "run"), "--checkpoint", name, "--out", str(work / name)]
        commands.append(export if case.is_tiny else [*export, "--adapter"])
    for command in commands:
        subprocess.run([mage, *command], check=True, stdout=subprocess.DEVNULL)


def agree(what: str, difference: float) -> None:
    """Ends the benchmark if the two sides did different work."""
    if not abs(difference) <= TOLERANCE:
        sys.exit(f"{what} differs between mage and the baseline by {difference:.1e}")


def run(
    build: Path, case: Case, work: Path, rounds: int
) -> tuple[dict[str, str], dict[str, float]]:
    """One case's column of the table, and its ratios."""
    prepare(build / "mage", case, work)

    def ours(mode: str, size: int, *more: str, threads: int = THREADS) -> dict[str, Any]:
        repeats = passes if mode == "unshared" else case.repeats
        peer = [build / "examples/peer", mode, work / "run", work, repeats]
        return measure([*peer, size, *case.timed, *more], threads)

    def theirs(mode: str, *more: str, threads: int = THREADS) -> dict[str, Any]:
        repeats = passes if mode == "unshared" else case.repeats
        script = [sys.executable, BASELINE, mode, work, "--repeats", repeats]
        return measure([*script, "--budget", case.budget, *more], threads)

    def checked(report: dict[str, Any]) -> dict[str, Any]:
        agree(f"{case.name}: the loss", report["loss"] - exact["loss"])
        agree(f"{case.name}: the gradient", report["gradient_error"])
        return report

    passes = 9 if case.is_tiny else 3
    exact = ours("check", case.free_tokens)
    mages, plains, bests, singles, modules = [], [], [], [], []
    # PyTorch's best is whichever does a few turns fastest.
    types = [(), ("--bf16",)] if bf16_is_faster() else [()]
    variants = [(*given, *compiled) for given in types for compiled in ((), ("--compile",))]
    fastest = min(variants, key=lambda flags: theirs("probe", *flags)["time"])
    for _ in range(rounds):
        mages.append(ours("update", case.free_tokens))
        plains.append(checked(theirs("update")))
        bests.append(theirs("update", *fastest) if fastest else plains[-1])
        singles.append(ours("update", case.free_tokens, threads=1))
        modules.append(ours("update", case.free_tokens, "policy.portable=true"))
    mage, plain, best, module = map(typical, (mages, plains, bests, modules))
    # A probe can mislead.
    if plain["time"] < best["time"]:
        fastest, bests, best = (), plains, plain
    merged = theirs("update", "--merge", *(flag for flag in fastest if flag != "--compile"))
    in_f32 = [plain] if "--bf16" in fastest else [plain, checked(best), checked(merged)]
    loss = max(abs(other["loss"] - exact["loss"]) for other in in_f32)
    gradient = max(other["gradient_error"] for other in in_f32)

    speed_up, module_speed_up = ratio(bests, mages), ratio(plains, modules)
    ratios = {case.headline or case.name: speed_up[0], "burn-module": module_speed_up[0]}
    column = {
        "Tokens": f"{mage['metrics']['tokens']:,}",
        "Distinct tokens": f"{mage['metrics']['distinct_tokens']:,}",
        "Tokens drawn a turn": f"{plain['drawn_per_turn']:.1f}",
        "PyTorch's best": ", ".join(flag.lstrip("-") for flag in fastest) or "f32",
        "mage, s": f"{mage['time']:.3g}",
        "PyTorch's best, s": f"{best['time']:.3g}",
        "PyTorch in f32, s": f"{plain['time']:.3g}",
        "Speed-up over the best": speed_up[1],
        "Speed-up over merging": f"{merged['time'] / mage['time']:.1f}",
        "Two threads against one": ratio(singles, mages)[1],
        "Peak memory, mage / PyTorch, MB": f"{mage['memory']:.0f} / {best['memory']:.0f}",
        "Difference in f32: loss / gradient": f"{loss:.0e} / {gradient:.0e}",
        "Burn module: speed-up over f32": module_speed_up[1],
        "Burn module: tokens": f"{module['metrics']['tokens']:,}",
        "Burn module: peak memory, MB": f"{module['memory']:.0f}",
    }
    if case.headline:
        ratios["memory"] = best["memory"] / mage["memory"]
    else:
        groups = len(json.loads((work / "batch.json").read_text())["groups"])
        large = ours("update", 0, f"train.tasks={10 * groups}")
        column["Ten times the groups: time ratio"] = f"{large['time'] / mage['time']:.1f}"
        column["Ten times the groups: peak memory, MB"] = f"{large['memory']:.0f}"
    if case.unshared_rows:
        mages, plains = [], []
        for _ in range(rounds):
            mages.append(ours("unshared", case.unshared_rows, "policy.precision=f32"))
            plains.append(theirs("unshared"))
        mage, plain = typical(mages), typical(plains)
        agree(f"{case.name}: the unshared loss", mage["loss"] / plain["loss"] - 1)
        ratios["no-sharing"] = ratio(plains, mages)[0]
        tokens, (weights, trained) = 128 * case.unshared_rows, mage["parameters"]
        # Two operations a weight forward, two backward, and two more if it trains.
        rate = tokens * (4 * weights + 2 * trained) / mage["time"]
        speeds = [f"{tokens / side['time']:,.0f}" for side in (mage, plain)]
        column["Nothing shared: tokens/s, mage / PyTorch"] = " / ".join(speeds)
        column["Nothing shared, in f32: ratio"] = ratio(plains, mages)[1]
        column["Nothing shared: GFLOP/s, mage / a large `torch.mm`"] = (
            f"{rate / 1e9:.0f} / {plain['product_rate'] / 1e9:.0f}"
        )
    return column, ratios


def main() -> None:
    """Prints a Markdown table, and then the headline ratios as one JSON object."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="Cargo's release folder")
    parser.add_argument("--llama", type=Path, help="llama.cpp's programs, for the case `llama`")
    names = [case.name for case in CASES] + ["trl", "llama"]
    parser.add_argument("--case", action="append", choices=names)
    parser.add_argument("--rounds", type=int, help="in place of each case's own")
    args = parser.parse_args()
    chosen = args.case or names
    if "llama" in chosen and not args.llama:
        print("Without --llama, decoding is not compared.", file=sys.stderr)
    columns: dict[str, dict[str, str]] = {}
    headline: dict[str, float] = {}
    for case in (case for case in CASES if case.name in chosen):
        with tempfile.TemporaryDirectory() as work:
            columns[case.name], ratios = run(
                args.build, case, Path(work), args.rounds or case.rounds
            )
        print(case.name, columns[case.name], file=sys.stderr)
        for name, value in ratios.items():
            headline[name] = min(round(value, 2), headline.get(name, float("inf")))
    print("| |", " | ".join(f"`{name}`" for name in columns), "|")
    print("|---" * (len(columns) + 1) + "|")
    for row in dict.fromkeys(row for column in columns.values() for row in column):
        print(f"| {row} |", " | ".join(column.get(row, "") for column in columns.values()), "|")
    if "trl" in chosen:
        print()
        headline |= job.compare(args.build, args.rounds or 3)
    if "llama" in chosen and args.llama:
        print()
        headline["llama-q8"] = round(decoding.compare(args.build, args.llama, args.rounds or 3), 2)
    print(json.dumps(headline))


if __name__ == "__main__":
    main()
