"""Adapters for the environment standards, and what they share."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import random
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from mage_bridge import Env, InputError, Reset, Step, serve

#: The turns in an episode where neither the user nor the environment sets a limit.
TURNS = 50


@dataclass(frozen=True)
class Settings:
    """`target` is an id or an address. `turns` is 0 where the environment's own limit holds."""

    target: str
    options: dict[str, Any] = field(default_factory=dict)
    turns: int = 0
    teacher: bool = False


def run(prepare: Callable[[Settings], Callable[[], Env]]) -> None:
    """Serves what `prepare` makes of the command line. The first request hears if that fails."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--target", required=True)
    parser.add_argument("--options", type=json.loads, default={})
    parser.add_argument("--turns", type=int, default=0)
    parser.add_argument("--teacher", action="store_true")
    settings = Settings(**vars(parser.parse_args()))
    # Last, so that the user's own modules are found and shadow nothing.
    sys.path.append(os.getcwd())
    prepared: list[Callable[[], Env]] = []

    def make() -> Env:
        if not prepared:
            prepared.append(prepare(settings))
        return prepared[0]()

    serve(make)


@contextlib.contextmanager
def needing(package: str) -> Iterator[None]:
    """Says what to install if an import fails."""
    try:
        yield
    except ImportError as error:
        cause = f"{sys.executable} cannot import {package} ({error})"
        raise InputError(f"{cause}; run `pip install {package}`, or set env.python") from error


def task_seed(request: Reset) -> int:
    """Below 2³², which is all that NumPy's global generator takes. No two splits share one."""
    if request.split == "train":
        return request.task
    return (2 if request.split == "validation" else 3) << 30 | request.task % (1 << 30)


def luck_seed(request: Reset) -> int:
    return request.episode_rng().getrandbits(32)


class OwnLuck:
    """One instance's state of Python's and NumPy's global generators, in force while entered."""

    def __init__(self, seed: int) -> None:
        import numpy

        self.state = random.Random(seed).getstate(), numpy.random.RandomState(seed).get_state()

    def __enter__(self) -> None:
        import numpy

        others = random.getstate(), numpy.random.get_state()
        random.setstate(self.state[0])
        numpy.random.set_state(self.state[1])
        self.state = others

    def __exit__(self, *_: object) -> None:
        self.__enter__()


def limited(step: Step, turns_left: int) -> Step:
    """`step`, which ends its episode if it took the last turn."""
    if step.done or turns_left > 0:
        return step
    text = f"{step.observation} You are out of turns."
    return replace(step, observation=text, done=True, truncated=True)
