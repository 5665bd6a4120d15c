"""`check`, `train`, `evaluate` and `compare`."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal

import pandas as pd

from mage_rl import _frames
from mage_rl._dataset import Dataset
from mage_rl._engine import BadInput, Command, OnUpdate
from mage_rl._parts import Advantage, MakeEnv, Objective, Parts
from mage_rl._run import Run, trained
from mage_rl._settings import Place, Settings, flags, overrides, toml
from mage_standards.dataset import Reward
from mage_standards.prompts import Rows


def check(
    env: MakeEnv | Place,
    *,
    tasks: int | None = None,
    settings: Settings | None = None,
    preset: Place | None = None,
) -> None:
    """Raises `Error` at the first rule of `mage check` that `env` breaks."""
    make, source = split(env, preset)
    Command(Parts(make)).run("check", *flags(tasks=tasks), *overrides(settings), "--", source)


def train(
    env: MakeEnv | Place | None = None,
    *,
    dataset: Rows | None = None,
    reward: Reward | None = None,
    model: Place | None = None,
    out: Place | None = None,
    settings: Settings | None = None,
    preset: Place | None = None,
    seed: int | None = None,
    on_update: OnUpdate | None = None,
    advantage: Advantage | None = None,
    objective: Objective | None = None,
    backend: str | None = None,
    progress: bool = True,
    check: bool = True,
) -> Run:
    """Trains an agent, and tests it. An interrupt saves the run and returns it.

    `env` is a class with `reset` and `step`, or whatever else makes an instance, and then plays in
    this process with the settings of `preset`. It may also be a preset's name or a TOML file.
    Unless `check` is off, a class is refused if its episodes do not repeat, or disturb each other.
    In its place, `dataset` and `reward` make a `Dataset`. With none of them, it plays Kuhn poker.
    """
    if dataset is not None or reward is not None:
        if dataset is None or reward is None or env is not None:
            raise BadInput("give both `dataset` and `reward`, and no `env` beside them")
        env = Dataset(dataset, reward)
    make, source = split("kuhn" if env is None else env, preset)
    command = Command(Parts(make, advantage, objective), on_update, progress, check)
    given = flags(out=out, seed=seed, backend=backend)
    return trained(command, *given, *overrides(settings, model), "--", source)


def evaluate(
    run: Run | Place | None = None,
    *,
    env: MakeEnv | Place | None = None,
    model: Place | None = None,
    tasks: int | None = None,
    settings: Settings | None = None,
    checkpoint: str | int | None = None,
    control: Literal["blank", "shuffled", "untrained"] | None = None,
    validation: bool = False,
    backend: str | None = None,
    progress: bool = True,
    trust: bool = False,
    check: bool = True,
) -> pd.DataFrame:
    """Tests a run's agent, or else a `model` as it is. `attrs["report"]` has every figure.

    In another `env` than its own, a run is tested with all its controls.
    """
    make, source = (None, None) if env is None else split(env, None)
    on = None
    if run is not None:
        run = run if isinstance(run, Run) else Run(run)
        # For a class, mage then goes by how it plays, if that can be told.
        is_own = make is not None and make is run.parts.environment
        make = run.parts.environment if env is None else make
        on, source = None if is_own else source, os.fspath(run)
    if source is None:
        raise BadInput("give a run, or an env to test a model in")
    given = flags(on=on, tasks=tasks, checkpoint=checkpoint, memory_control=control, json=True)
    given += flags(validation=validation, backend=backend, trust=trust)
    command = Command(Parts(make), None, progress, check and env is not None)
    report = json.loads(command.run("eval", *given, *overrides(settings, model), "--", source))
    frame = _frames.of_results({**report, control or ("trained" if run else "start"): report})
    frame.attrs["report"] = report
    return frame


def compare(
    variants: Mapping[str, Settings] | Place,
    *,
    env: MakeEnv | str | None = None,
    seeds: Iterable[int] = (0, 1, 2),
    model: Place | None = None,
    settings: Settings | None = None,
    out: Place | None = None,
    backend: str | None = None,
    progress: bool = True,
    check: bool = True,
) -> pd.DataFrame:
    """Trains and tests each variant with each seed, in a class or a preset.

    `variants` has each one's settings by its name, or is an experiment's file with its own seeds.
    Runs that are already in `out` are used again. By default it is a new folder, `attrs["out"]`.
    """
    make, preset = split("kuhn" if env is None else env, None)
    if out is None:
        os.makedirs("runs", exist_ok=True)
        out = tempfile.mkdtemp(prefix="compare-", dir="runs")
    with tempfile.TemporaryDirectory() as folder:
        if isinstance(variants, Mapping):
            file = Path(folder, "comparison.toml")
            keys = {"preset": preset, "seeds": seeds, "variants": variants}
            file.write_text("".join(f"{key} = {toml(v)}\n" for key, v in keys.items()), "utf-8")
        elif isinstance(env, str):
            raise BadInput("an experiment's file names its own preset")
        else:
            file = Path(variants)
        given = [*flags(out=out, backend=backend, json=True), *overrides(settings, model)]
        command = Command(Parts(make), None, progress, check)
        table = command.run("compare", *given, "--", str(file))
    frame = _frames.of_comparison(json.loads(table))
    frame.attrs["out"] = os.fspath(out)
    return frame


def split(env: MakeEnv | Place, preset: Place | None) -> tuple[MakeEnv | None, str]:
    """What makes an instance here, if anything does, and the preset or file of its settings."""
    if not isinstance(env, (str, os.PathLike)):
        return env, os.fspath(preset or ("dataset" if isinstance(env, Dataset) else "process"))
    if preset is not None:
        raise BadInput("`preset` is for an env that is a class")
    return None, os.fspath(env)
