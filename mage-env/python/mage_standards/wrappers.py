"""What a Gymnasium environment's wrappers change, found by watching the game beneath them."""

from __future__ import annotations

import contextlib
import copy
import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

#: Gymnasium's own wrappers that change no action, observation or reward.
TRANSPARENT = ("TimeLimit", "OrderEnforcing", "PassiveEnvChecker")
#: The random episodes that a probe plays, and the most turns in each.
EPISODES, TURNS = 4, 32


def layers(env: Any) -> Iterator[Any]:
    """Each wrapper from the outermost in, and then the game."""
    yield env
    if env is not env.unwrapped:
        yield from layers(env.env)


def owner(env: Any, name: str) -> Any:
    """The outermost layer that has the attribute `name`, or None."""
    return next((own for own in layers(env) if name in vars(own) or hasattr(type(own), name)), None)


def is_wrapped(env: Any) -> bool:
    """Whether any wrapper may change how it plays."""
    kinds = [type(layer) for layer in layers(env)][:-1]
    return not all(
        kind.__name__ in TRANSPARENT and kind.__module__.startswith("gymnasium.") for kind in kinds
    )


def are_equal(one: Any, other: Any) -> bool:
    from gymnasium.utils.env_checker import data_equivalence

    return bool(data_equivalence(one, other, exact=True))


class Watch:
    """The latest action that `game` got, and what it gave, before any wrapper changed those."""

    action: Any = None
    observation: Any = None
    info: Any = None
    reward, is_over = 0.0, False

    def __init__(self, game: Any) -> None:
        self.game = game
        game.reset, game.step = self.reset, self.step

    def reset(self, **arguments: Any) -> Any:
        result = type(self.game).reset(self.game, **arguments)
        self.observation, self.info = copy.deepcopy(result[0]), dict(result[1])
        return result

    def step(self, action: Any) -> Any:
        result = type(self.game).step(self.game, action)
        self.action, self.reward, self.is_over = action, float(result[1]), bool(result[2])
        self.observation, self.info = copy.deepcopy(result[0]), dict(result[4])
        return result


@dataclass(frozen=True)
class Kept:
    """What passes through the wrappers unchanged."""

    actions: bool = True
    observations: bool = True


def probe(env: Any) -> Kept:
    """Plays `env` at random, which leaves it unfit for anything else."""
    from gymnasium import spaces

    watch, space, rng = Watch(env.unwrapped), env.action_space, random.Random(0)
    actions, observations = space == env.unwrapped.action_space, True
    for seed in range(EPISODES):
        observations &= are_equal(env.reset(seed=seed)[0], watch.observation)
        # An environment may raise at an action that its mask forbids, which only ends the episode.
        with contextlib.suppress(Exception):
            for _ in range(TURNS if isinstance(space, spaces.Discrete) else 0):
                action = int(space.start) + rng.randrange(space.n)
                observation, _, is_over, is_cut, _ = env.step(action)
                actions = actions and bool(watch.action == action)
                observations &= are_equal(observation, watch.observation)
                if is_over or is_cut:
                    break
    return Kept(actions, observations)
