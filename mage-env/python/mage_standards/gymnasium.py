"""Gymnasium's environments, MiniGrid and BabyAI among them.

Gymnasium has one seed for the task and the luck. Here the task's seed makes whatever `reset`
draws, and the generator is then seeded again for the episode's own luck. Every wrapper is played.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import itertools
import numbers
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from mage_bridge import InputError, Opening, Reset, Step
from mage_standards import TURNS, OwnLuck, Settings, limited, luck_seed, needing, run, task_seed
from mage_standards.minigrid import MiniGrid
from mage_standards.toy_text import WORDS
from mage_standards.words import Words
from mage_standards.wrappers import Kept, Watch, are_equal, is_wrapped, layers, owner, probe

#: These have a new map for each task. Any other id is played as it was registered.
LAKES = ("FrozenLake-v1", "FrozenLake8x8-v1")


class Adapter:
    """Plays what `make` gives for a task's seed. `release` is given that once it is done with.

    `kept` is None where there are no wrappers to speak of. Our words for a game are used only for
    what its wrappers leave unchanged.
    """

    def __init__(
        self,
        make: Callable[[int], Any],
        release: Callable[[Any], object],
        kept: Kept | None = None,
        turns: int = 0,
        has_teacher: bool = False,
    ) -> None:
        self.make, self.release, self.kept = make, release, kept or Kept()
        self.is_wrapped, self.turns = kept is not None, turns
        self.has_teacher = has_teacher and self.kept.actions
        self.env: Any = None

    def reset(self, request: Reset) -> Opening:
        import numpy

        self.close()
        self.env = env = self.make(task_seed(request))
        self.words, self.plain = words_for(env), Words(env)
        self.watch = Watch(env.unwrapped) if self.is_wrapped else None
        seed = luck_seed(request) if self.words.is_dealt else task_seed(request)
        with self.global_luck(seed):
            observation, info = env.reset(seed=seed)
        if not self.words.is_dealt:
            env.unwrapped.np_random = numpy.random.default_rng(luck_seed(request))
        for layer in layers(env) if self.is_wrapped else ():
            layer.action_space.seed(luck_seed(request))
        self.luck = self.global_luck(luck_seed(request))
        self.turns_left = limit_turns(env, self.turns)
        self.named = self.name_actions()
        self.seen, self.info = self.teller(observation).see(observation), info
        self.look(observation, None)
        return Opening(self.rules(), self.seen, self.legal, teacher=self.advice)

    def step(self, action: str) -> Step:
        self.turns_left -= 1
        if action not in (self.env.action_space if self.legal is None else self.legal):
            text = f"That is no legal action. {self.seen}"
            step = Step(
                text, actions=self.legal, valid=False, anchor=self.seen, teacher=self.advice
            )
            return self.judged(limited(step, self.turns_left))
        value = None if self.named is None else self.named[action]
        with self.luck:
            result = self.env.step(action if value is None else value)
        observation, paid, ended, is_cut, self.info = result
        reward, is_over = float(paid), bool(ended)
        # A win is the game's own, whatever a wrapper pays for it.
        own_reward = self.watch.reward if self.watch else reward
        has_result = is_over and (self.watch is None or self.watch.is_over)
        teller = self.teller(observation)
        if type(teller) is Words:
            told = teller.tell(observation, reward, is_over)
        else:
            told = teller.tell(observation, own_reward, has_result)
            told += f"\nThat earns {reward:g}." if self.watch and reward and not is_over else ""
        self.seen = teller.see(observation)
        step = Step(told, reward, is_over, anchor=self.seen)
        step.outcome = self.words.outcome(own_reward) if has_result else None
        if not (is_over or is_cut):
            self.look(observation, value)
            step.actions, step.teacher = self.legal, self.advice
        return self.judged(limited(step, 0 if is_cut else self.turns_left))

    def judged(self, step: Step) -> Step:
        """`step` with its outcome, where the environment's info or its wrappers decide that."""
        if step.done and "is_success" in self.info:
            step.outcome = "win" if self.info["is_success"] else "loss"
            step.truncated &= step.outcome != "win"
        elif step.done and not step.outcome and self.is_wrapped and type(self.words) is not Words:
            # Without an outcome, a wrapper's bonus of 1 would count as a win.
            step.outcome = "loss"
        return step

    def global_luck(self, seed: int) -> contextlib.AbstractContextManager[None]:
        """Wrappers often draw from the global generators."""
        return OwnLuck(seed) if self.is_wrapped else contextlib.nullcontext()

    def teller(self, observation: Any) -> Words:
        is_own = self.watch is None or are_equal(observation, self.watch.observation)
        return self.words if is_own and self.kept.observations else self.plain

    def rules(self) -> str:
        own = getattr(owner(self.env, "instructions"), "instructions", None)
        if isinstance(own, str):
            return own
        words = self.words if self.kept.observations else self.plain
        return words.rules(with_rewards=not self.is_wrapped)

    def stated(self, method: str) -> Any:
        """What the outermost layer that has `method` says of the actions, if it still holds."""
        layer = owner(self.env, method)
        is_outdated = layer is self.env.unwrapped and not self.kept.actions
        return None if layer is None or is_outdated else getattr(layer, method)()

    def name_actions(self) -> dict[str, int] | None:
        """Each action by its name, or None where an action is any text."""
        values = self.plain.action_values()
        if values is None:
            return None
        names = self.stated("get_action_meanings")
        if names is not None and not len(names) == len(set(map(str, names))) == len(values):
            raise InputError("get_action_meanings must give each action a name of its own")
        if names is None and self.kept.actions and len(self.words.names) >= len(values):
            names = self.words.names
        return {str(name): value for name, value in zip(values if names is None else names, values)}

    def masks(self, observation: Any) -> Iterator[Any]:
        """Every mask that still holds for the actions that the agent is offered."""
        yield self.stated("action_masks")
        games = (self.watch.info, self.watch.observation) if self.watch else (None, None)
        for given, own in zip((self.info, observation), games):
            mask = given.get("action_mask") if isinstance(given, Mapping) else None
            is_games = isinstance(own, Mapping) and are_equal(mask, own.get("action_mask"))
            yield mask if self.kept.actions or not is_games else None

    def look(self, observation: Any, last_action: int | None) -> None:
        """Finds the legal actions, and a teacher's choice among them."""
        self.legal: list[str] | None = None
        self.advice: str | None = None
        if self.named is None:
            return
        masks = [mask for mask in self.masks(observation) if mask is not None]
        for mask in masks:
            if len(mask) != len(self.named):
                raise InputError(
                    f"the action mask has {len(mask)} places for {len(self.named)} actions"
                )
        self.legal = [name for at, name in enumerate(self.named) if all(m[at] for m in masks)]
        if self.has_teacher:
            advised = self.words.teach(last_action)
            self.advice = next((n for n, value in self.named.items() if value == advised), None)

    def close(self) -> None:
        if self.env is not None:
            self.release(self.env)
        self.env = None


def limit_turns(env: Any, turns: int) -> int:
    """The turns of the episode that `env` has begun. `turns`, if it is set, replaces its limits."""
    names = ("_max_episode_steps", "max_steps")
    limits = []
    for layer, name in itertools.product(layers(env), names):
        limit = getattr(layer, name, None)
        if isinstance(limit, numbers.Integral) and limit:
            limits.append(int(limit))
            if int(limit) < turns:
                setattr(layer, name, turns)
    return turns or min(limits, default=TURNS)


def adapters(make: Callable[[], Any], first: Any, settings: Settings) -> Callable[[], Adapter]:
    """Makes instances of the environment that `make` gives, of which `first` is one."""
    if is_wrapped(first):
        # A wrapper may count or average across episodes, so each episode gets a new one.
        with contextlib.closing(first), OwnLuck(0):
            kept = probe(first)
        return lambda: Adapter(
            lambda _: make(), lambda env: env.close(), kept, settings.turns, settings.teacher
        )
    idle = [first]
    return lambda: Adapter(
        lambda _: idle.pop() if idle else make(),
        idle.append,
        None,
        settings.turns,
        settings.teacher,
    )


def words_for(env: Any) -> Words:
    classes = [f"{kind.__module__}.{kind.__name__}" for kind in type(env.unwrapped).__mro__]
    if "minigrid.minigrid_env.MiniGridEnv" in classes:
        return MiniGrid(env)
    return WORDS.get(classes[0], Words)(env)


def prepare(settings: Settings) -> Callable[[], Adapter]:
    with needing("gymnasium"):
        import gymnasium
    if settings.target.startswith(("MiniGrid-", "BabyAI-")):
        with needing("minigrid"):
            import minigrid  # noqa: F401

    def make(**more: Any) -> Any:
        try:
            options = {"disable_env_checker": True, **settings.options, **more}
            return gymnasium.make(settings.target, **options)
        except (gymnasium.error.Error, ImportError, TypeError, ValueError, KeyError) as error:
            raise InputError(f"Gymnasium cannot make `{settings.target}`: {error}") from error

    first = make()
    kind = type(first.unwrapped)
    if is_wrapped(first) or f"{kind.__module__}.{kind.__name__}" not in WORDS:
        return adapters(make, first, settings)

    # Without a map or a map's name, the lake would draw one that no seed decides.
    arguments = {"map_name": "4x4", **first.spec.kwargs}
    is_unnamed = arguments.get("desc") is None and arguments["map_name"] is None
    is_standard = first.spec.id in LAKES and not settings.options.keys() & {"desc", "map_name"}

    @functools.lru_cache(maxsize=1024)
    def original(seed: int) -> Any:
        from gymnasium.envs.toy_text.frozen_lake import generate_random_map

        if not (is_standard or is_unnamed):
            return first.unwrapped
        return make(desc=generate_random_map(first.unwrapped.nrow, seed=seed)).unwrapped

    # These spend far longer on their tables than on an episode, and never change them.
    turns = limit_turns(first, settings.turns)
    return lambda: Adapter(lambda seed: copy.copy(original(seed)), lambda _: None, None, turns)


if __name__ == "__main__":
    run(prepare)
