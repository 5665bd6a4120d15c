"""Prompts and a reward function, as an environment whose episodes have one turn."""

from __future__ import annotations

import argparse
import asyncio
import functools
import importlib.util
import inspect
import math
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

from mage_bridge import InputError, Opening, Reset, Step, serve
from mage_standards.prompts import Row, Rows, deal, read

#: Given `completion`, `prompt` and any columns by name, it gives a number. If it takes
#: `completions` instead, it is given a list of each, and gives a list.
Reward = Callable[..., Any]
#: A batch is whole once no answer has come for this many seconds.
QUIET = 0.005


class Dataset:
    """Prompts with a function that scores answers. It stands wherever an `env` can."""

    def __init__(self, rows: Rows, reward: Reward) -> None:
        everything = read(rows)
        self.splits = deal(everything)
        self.scorer = Scorer(reward, everything)

    def __call__(self) -> Question:
        return Question(self)


class Question:
    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset

    async def reset(self, request: Reset) -> Opening:
        rows = self.dataset.splits[request.split]
        self.row = rows[request.task % len(rows)]
        *earlier, last = self.row.messages
        return Opening("", last["content"], tasks=len(rows), messages=earlier or None)

    async def step(self, action: str) -> Step:
        return Step("", await self.dataset.scorer.score(self.row, action), done=True)


class Scorer:
    """Calls a reward function with the arguments that it names."""

    def __init__(self, reward: Reward, rows: Sequence[Row]) -> None:
        if not callable(reward):
            raise InputError(f"the reward must be a function, and is a {type(reward).__name__}")
        self.reward = reward
        parameters = inspect.signature(reward).parameters.values()
        named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        self.is_batched = any(p.name == "completions" for p in named)
        self.fixed = ("prompts", "completions") if self.is_batched else ("prompt", "completion")
        columns = list(dict.fromkeys(name for row in rows for name in row.columns))
        offered = [*self.fixed, *(name for name in columns if name not in ("prompt", *self.fixed))]
        for name in (p.name for p in named if p.default is p.empty):
            if name not in offered:
                cause = f"the reward function takes `{name}`, which is none of {', '.join(offered)}"
                raise InputError(cause)
            lacking = (row for row in rows if name not in self.fixed and name not in row.columns)
            if row := next(lacking, None):
                raise InputError(
                    f'{row.place}: it has no "{name}", which the reward function takes'
                )
        takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters)
        self.names = offered if takes_all else [p.name for p in named if p.name in offered]
        if self.fixed[1] not in self.names:
            raise InputError(
                "the reward function must take `completion`, or `completions` for a batch"
            )
        self.waiting: list[tuple[Row, str]] = []
        self.batch: asyncio.Future[list[Any]] | None = None

    async def score(self, row: Row, completion: str) -> float:
        if self.is_batched:
            self.batch = self.batch or asyncio.ensure_future(self.score_batch())
            index = len(self.waiting)
            self.waiting.append((row, completion))
            reward = (await self.batch)[index]
        else:
            given = self.arguments(row, completion)
            reward = await self.call({name: given[name] for name in self.names if name in given})
        if not hasattr(reward, "__float__") or not math.isfinite(reward):
            raise InputError(
                f"{row.place}: the reward function gave {reward!r}, not a finite number"
            )
        return float(reward)

    async def score_batch(self) -> list[Any]:
        count = 0
        while count < len(self.waiting):
            count = len(self.waiting)
            await asyncio.sleep(QUIET)
        given = [self.arguments(*pair) for pair in self.waiting]
        self.waiting, self.batch = [], None
        rewards = await self.call({name: [one.get(name) for one in given] for name in self.names})
        if not hasattr(rewards, "__len__") or len(rewards) != count:
            cause = f"was given {count} completions, and must give a list of as many numbers"
            raise InputError(f"the reward function {cause}")
        return list(rewards)

    def arguments(self, row: Row, completion: str) -> dict[str, Any]:
        prompt = row.columns["prompt"]
        # TRL's functions, which take batches, expect a chat's completion to be a chat.
        is_chat = self.is_batched and not isinstance(prompt, str)
        answer = [{"role": "assistant", "content": completion}] if is_chat else completion
        return {**row.columns, **dict(zip(self.fixed, (prompt, answer)))}

    async def call(self, arguments: dict[str, Any]) -> Any:
        result = self.reward(**arguments)
        return await result if inspect.isawaitable(result) else result


def load_reward(place: str) -> Reward:
    """The function that `FILE` calls `reward`, or the one that `FILE:NAME` names."""
    path, colon, name = place.rpartition(":")
    if not (colon and name.isidentifier()):
        path, name = place, "reward"
    spec = importlib.util.spec_from_file_location("mage_reward", path)
    if not (os.path.isfile(path) and spec and spec.loader):
        raise InputError(f"env.reward: {path} is not a Python file")
    # Last, so that the modules beside it are found and shadow nothing.
    sys.path.append(os.path.dirname(path))
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if not hasattr(module, name):
        raise InputError(f"env.reward: {path} has no function `{name}`")
    reward: Reward = getattr(module, name)
    return reward


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--data", required=True)
    parser.add_argument("--reward", required=True)
    args = parser.parse_args()
    # Loaded for the first request, which then hears of any failure.
    dataset = functools.cache(lambda: Dataset(args.data, load_reward(args.reward)))
    serve(lambda: dataset()())


if __name__ == "__main__":
    main()
