"""What a program brings of its own: an environment, and functions in the method's place."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mage_bridge import Env, Game, InputError
from mage_standards import Settings
from mage_standards.gymnasium import adapters


@dataclass(frozen=True)
class Group:
    """The turns of the meta-episodes that share a task. Each array has an item for each turn."""

    #: Which meta-episode it is of, from 0, and which of its episodes, from 1.
    member: NDArray[np.int64]
    episode: NDArray[np.int64]
    is_note: NDArray[np.bool_]
    valid: NDArray[np.bool_]
    #: The state that an action was taken in.
    anchor: NDArray[np.str_]
    #: In the environment's units. The rest are scaled.
    reward: NDArray[np.float64]
    #: Its episode's score, less its own penalty.
    score: NDArray[np.float64]
    #: Its discounted return, and the part of that which it can change.
    returns: NDArray[np.float64]
    causal: NDArray[np.float64]
    penalty: NDArray[np.float64]


@dataclass(frozen=True)
class Turn:
    """One response. Each array has an item for each token that was drawn."""

    episode: int
    is_note: bool
    advantage: float
    #: The log-probs under the present weights, when they were drawn, and as RL began.
    logprobs: NDArray[np.float64]
    old: NDArray[np.float64]
    reference: NDArray[np.float64]


#: Makes an instance: a class with `reset` and `step`, or one of Gymnasium's.
MakeEnv = Callable[[], Any]
#: Gives each turn's advantage.
Advantage = Callable[[Group], ArrayLike]
#: Gives each token's loss, and the derivative of their sum in each token's log-prob.
Objective = Callable[[Turn], tuple[ArrayLike, ArrayLike]]


@dataclass(frozen=True)
class Parts:
    environment: MakeEnv | None = None
    advantage: Advantage | None = None
    objective: Objective | None = None

    def names(self) -> dict[str, str]:
        return {role: name_of(part) for role, part in vars(self).items() if part is not None}

    def advantages(self, turns: list[dict[str, Any]]) -> list[float]:
        assert self.advantage is not None
        group = Group(**{name: np.array([turn[name] for turn in turns]) for name in turns[0]})
        return numbers(self.advantage(group), len(turns), "advantages")

    def terms(self, scored: dict[str, Any]) -> list[list[float]]:
        assert self.objective is not None
        arrays = {name: np.array(scored[name], float) for name in ("logprobs", "old", "reference")}
        turn = Turn(scored["episode"], scored["is_note"], scored["advantage"], **arrays)
        losses, slopes = self.objective(turn)
        count = len(scored["logprobs"])
        return [numbers(losses, count, "losses"), numbers(slopes, count, "derivatives")]


class Maker:
    """Makes instances for the bridge. One of Gymnasium's goes in an adapter."""

    def __init__(self, make: MakeEnv | None) -> None:
        self.make, self.is_known = make, False

    def __call__(self) -> Env | Game:
        assert self.make is not None
        env: Any = self.make()
        gymnasium = sys.modules.get("gymnasium")
        if not self.is_known and gymnasium and isinstance(env, gymnasium.Env):
            if self.make().unwrapped is env.unwrapped:
                raise InputError("every instance is the same object: make a new one each time")
            self.make = adapters(self.make, env, Settings(""))
            env = self.make()
        self.is_known = True
        made: Env | Game = env
        return made


def name_of(part: object) -> str:
    if not callable(part):
        raise TypeError(f"expected a class or a function, and got a {type(part).__name__}")
    # A partial has its function's name.
    return str(getattr(getattr(part, "func", part), "__name__", type(part).__name__))


def numbers(given: ArrayLike, count: int, what: str) -> list[float]:
    array = np.asarray(given, float)
    if array.shape != (count,):
        raise ValueError(f"expected {count} {what}, and got an array of shape {array.shape}")
    if not np.isfinite(array).all():
        raise ValueError(f"the {what} are not all finite")
    plain: list[float] = array.tolist()
    return plain
