"""The questions of GEM's one-turn tasks. Each belongs to one split, by a hash of its text."""

from __future__ import annotations

import copy
import functools
import hashlib
from typing import Any, Protocol

from mage_bridge import InputError, Reset
from mage_standards import OwnLuck

#: Each question falls in one of these places.
SPLITS = ("test", "validation", *["train"] * 8)
#: The generated questions that are tried for one of the wanted split.
TRIES = 400


class Questions(Protocol):
    def pose(self, env: Any, request: Reset) -> int | None:
        """Leaves `env` only the task's question. Gives the size of the split, if it has an end."""


def digest(text: object) -> int:
    return int.from_bytes(hashlib.sha256(str(text).encode()).digest()[:8], "big")


class Generated:
    """Those of Reasoning Gym, whose item depends on its data set's seed plus its index."""

    def __init__(self, env: Any) -> None:
        self.name, self.source = env.name, copy.copy(env.ds)
        self.first_seed: int = env.seed
        self.item = functools.lru_cache(maxsize=4096)(self.find)

    def pose(self, env: Any, request: Reset) -> None:
        env.ds, env.idx = [self.item(request.split, request.task)], 0

    def find(self, split: str, task: int) -> Any:
        for attempt in range(TRIES):
            number = digest((self.first_seed, split, task, attempt)) >> 33
            index = number % len(self.source)
            self.source.seed = number - index
            with OwnLuck(number):
                item = self.source[index]
            if SPLITS[digest(item["question"]) % len(SPLITS)] == split:
                return item
        raise InputError(f"`{self.name}` has too few questions to set some aside for `{split}`")


class Listed:
    """Those of a data set. A question that stands twice counts once."""

    def __init__(self, env: Any) -> None:
        self.source = env.dataset
        rows = {digest(text): row for row, text in enumerate(self.source[env.question_key])}
        if len(rows) < 3:
            raise InputError("the data set needs at least three questions, one for each split")
        self.rows: dict[str, list[int]] = {split: [] for split in SPLITS}
        for place, key in enumerate(sorted(rows)):
            self.rows[SPLITS[place % len(SPLITS)]].append(rows[key])

    def pose(self, env: Any, request: Reset) -> int:
        rows = self.rows[request.split]
        env.dataset = [self.source[rows[request.task % len(rows)]]]
        return len(rows)


def questions_of(env: Any) -> Questions | None:
    if hasattr(env, "ds"):
        return Generated(env)
    return Listed(env) if hasattr(env, "dataset") and hasattr(env, "question_key") else None
