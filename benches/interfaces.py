"""Times everything but training's own arithmetic that users call, on a small and a large input.

    pip install . && python3 benches/interfaces.py target/release/mage [--model ID] [--only NAME]...

The small input is a short run of the tiny model. The large one is a pretrained model where the
work is the model's, and otherwise a run of many updates, many variants or many tasks. A figure is
the median of three runs. The Python package runs the `mage` that was installed with it.
"""

import argparse
import contextlib
import functools
import http.client
import json
import os
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import mage_rl
from mage_bridge import Agent, Opening, Reset, Step

RUNS = 3
SHORT = ["train.updates=2", "warm_start.steps=20", "eval.every=0", "eval.tasks=0"]
DOORS = ["red", "green", "blue"]
OPENING = Opening("One door pays.", "Which door?", DOORS)


class Doors:
    """A class whose own work is next to nothing."""

    def reset(self, request: Reset) -> Opening:
        self.paying = request.task_rng().choice(DOORS)
        return OPENING

    def step(self, action: str) -> Step:
        return Step(f"It was {self.paying}.", float(action == self.paying), done=True)


class Bench:
    """The runs that are timed. Each is made when it is first needed."""

    def __init__(self, mage: Path, model: str, work: Path) -> None:
        self.mage, self.model, self.work, self.peak, self.count = mage, model, work, 0.0, 0

    def fresh(self) -> Path:
        self.count += 1
        return self.work / f"out-{self.count}"

    def command(self, *words: object) -> float:
        """The seconds that a command takes."""
        start = time.perf_counter()
        quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        with subprocess.Popen([self.mage, *map(str, words)], **quiet) as child:
            assert child.stderr
            complaint = child.stderr.read().decode()
            _, status, usage = os.wait4(child.pid, 0)
        if status:
            sys.exit(complaint)
        # A child's peak is never less than that of the process that it was forked from.
        if usage.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss:
            self.peak = max(self.peak, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 977))
        return time.perf_counter() - start

    def train(self, preset: str, *settings: str) -> Path:
        out = self.fresh()
        self.command("train", preset, "--out", out, *(f"--set={key}" for key in settings))
        return out

    @functools.cached_property
    def tiny(self) -> Path:
        return self.train("kuhn", *SHORT)

    @functools.cached_property
    def pretrained(self) -> Path:
        sizes = ["train.updates=1", "train.tasks=1", "train.group=4", "warm_start.steps=0"]
        return self.train("kuhn", f"policy.model={self.model}", *SHORT, *sizes)

    @functools.cached_property
    def long(self) -> Path:
        sizes = ["train.updates=2000", "train.tasks=1", "train.group=2", "eval.validation_tasks=8"]
        return self.train("kuhn", *SHORT, *sizes, "eval.every=10", "eval.tasks=100")

    def export(self, run: Path, *flags: str) -> float:
        with tempfile.TemporaryDirectory(dir=self.work) as out:
            return self.command("export", run, "--out", out, *flags)

    def compare(self, variants: int) -> float:
        """A comparison whose runs are all there already, so that only its own work is timed."""
        file, out = self.work / f"{variants}.toml", self.work / f"compared-{variants}"
        tables = [f"[variants.v{n}]\ncredit.gamma_traj = {n / variants}" for n in range(variants)]
        sizes = ["train.updates=1", "train.tasks=1", "warm_start.steps=1", "eval.tasks=20"]
        words = ["compare", file, "--out", out, *(f"--set={key}" for key in [*SHORT, *sizes])]
        if not file.exists():
            file.write_text("\n".join(['preset = "kuhn"', "seeds = [0, 1, 2]", *tables]))
            self.command(*words)
        self.peak = 0
        return self.command(*words)

    def lines(self, run: Path, tasks: int) -> float:
        """The seconds for an action and a note."""
        with Agent(run, mage=str(self.mage)) as agent:
            agent.recall()
            start = time.perf_counter()
            for task in range(tasks):
                agent.start(Opening(OPENING.instructions, f"Room {task}. Which door?", DOORS))
                agent.step(Step("It was blue.", 0, done=True))
                agent.forget()
            return (time.perf_counter() - start) / tasks

    @contextlib.contextmanager
    def server(self, run: Path) -> Iterator[http.client.HTTPConnection]:
        command = [str(self.mage), "serve-agent", str(run), "--http", "0"]
        merged: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(command, text=True, **merged) as child:
            assert child.stdout
            try:
                found = filter(
                    None, (re.search(r"http://([\d.:]+)", line) for line in child.stdout)
                )
                with contextlib.closing(http.client.HTTPConnection(next(found)[1])) as connection:
                    yield connection
            finally:
                child.terminate()

    def http(self, run: Path, requests: int) -> float:
        """The seconds for a request of up to 32 tokens."""
        with self.server(run) as connection:
            start = time.perf_counter()
            for number in range(requests):
                messages = [{"role": "user", "content": f"Tell me about the number {number}."}]
                body = json.dumps({"messages": messages, "max_tokens": 32, "seed": number})
                headers = {"Content-Type": "application/json"}
                connection.request("POST", "/v1/chat/completions", body, headers)
                if "choices" not in (reply := json.load(connection.getresponse())):
                    sys.exit(f"the server replied {reply}")
            return (time.perf_counter() - start) / requests

    def python(self, tasks: int) -> float:
        """An untrained tiny model's test, in a class."""
        start = time.perf_counter()
        mage_rl.evaluate(
            env=Doors, tasks=tasks, settings={"meta.memory": "history"}, progress=False
        )
        return time.perf_counter() - start


def cases(b: Bench) -> dict[str, dict[str, Callable[[], float]]]:
    """Each interface's inputs, and what gives their seconds."""
    return {
        "start": {
            "--version": lambda: b.command("--version"),
            "config --all generalist": lambda: b.command("config", "--all", "generalist"),
        },
        "load": {
            "tiny": lambda: b.command("eval", b.tiny, "--tasks", 1, "--set=meta.episodes=1"),
            "pretrained": lambda: b.command(
                "eval", b.pretrained, "--tasks", 1, "--set=meta.episodes=1"
            ),
        },
        "eval": {
            "tiny, 5,000 tasks": lambda: b.command("eval", b.tiny, "--tasks", 5000),
            "pretrained, 20 tasks": lambda: b.command("eval", b.pretrained, "--tasks", 20),
        },
        "export": {
            "tiny": lambda: b.export(b.tiny),
            "pretrained": lambda: b.export(b.pretrained),
            "its adapter": lambda: b.export(b.pretrained, "--adapter"),
        },
        "report": {
            "2 updates": lambda: b.command("report", b.tiny, "--out", f"{b.fresh()}.html"),
            "2,000 updates": lambda: b.command("report", b.long, "--out", f"{b.fresh()}.html"),
        },
        "compare": {"6 runs": lambda: b.compare(2), "60 runs": lambda: b.compare(20)},
        "lines": {
            "tiny, an action and a note": lambda: b.lines(b.tiny, 200),
            "pretrained, the same": lambda: b.lines(b.pretrained, 5),
        },
        "http": {
            "tiny, a request": lambda: b.http(b.tiny, 100),
            "pretrained, the same": lambda: b.http(b.pretrained, 5),
        },
        "python": {"10 tasks": lambda: b.python(10), "20,000 tasks": lambda: b.python(20_000)},
    }


def main() -> None:
    """Prints a Markdown table, and then its seconds as one JSON object."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mage", type=Path)
    parser.add_argument("--model", default="ibm-granite/granite-4.0-350m")
    parser.add_argument("--only", action="append", metavar="NAME", help="a row's first word")
    args = parser.parse_args()
    figures = {}
    print("| | Input | Seconds | Peak memory, MB |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as work:
        bench = Bench(args.mage.absolute(), args.model, Path(work))
        for name, inputs in cases(bench).items():
            for given, timed in inputs.items() if name in (args.only or [name]) else ():
                # The first time also makes the run.
                timed()
                bench.peak = 0
                seconds = figures[f"{name}: {given}"] = statistics.median(
                    timed() for _ in range(RUNS)
                )
                memory = f"{bench.peak:.0f}" if bench.peak else ""
                print(f"| {name} | {given} | {seconds:.3g} | {memory} |", flush=True)
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
