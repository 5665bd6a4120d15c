"""GEM's environments. They draw from the global generators, so each instance keeps their state."""

from __future__ import annotations

import contextlib
import difflib
import random
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from mage_bridge import InputError, Opening, Reset, Step
from mage_standards import TURNS, Settings, limited, luck_seed, needing, run, task_seed


class Adapter:
    def __init__(self, env: Any, give_back: Callable[[Any], None], turns: int) -> None:
        self.env, self.give_back, self.turns = env, give_back, turns

    def reset(self, request: Reset) -> Opening:
        import numpy
        from gem.utils.seeding import set_seed

        # Some draw before they take the seed, and some never take it.
        set_seed(task_seed(request))
        rules, info = self.env.reset(seed=task_seed(request))
        set_seed(luck_seed(request))
        self.luck = random.getstate(), numpy.random.get_state()
        self.turns_left = self.turns or getattr(self.env, "max_turns", None) or TURNS
        return Opening(rules.strip(), framed("", info) or "Your answer?")

    def step(self, action: str) -> Step:
        from gem.utils.constants import TERMINAL_STATE, LanguageGameReward

        self.turns_left -= 1
        with self.own_luck():
            text, reward, is_over, is_cut, info = self.env.step(boxed(action))
        text, reward = "The episode is over." if text == TERMINAL_STATE else text, float(reward)
        valid = reward != LanguageGameReward.format_error_reward
        if is_cut:
            return Step(text, reward, done=True, valid=valid, truncated=True)
        if not is_over:
            return limited(Step(framed(text, info), reward, valid=valid), self.turns_left)
        # GEM names no outcome. A win's reward may come in parts, and a loss may earn some.
        is_won = reward >= 1 or text.startswith("Congratulations")
        return Step(text, reward, done=True, valid=valid, outcome="win" if is_won else "loss")

    @contextlib.contextmanager
    def own_luck(self) -> Iterator[None]:
        import numpy

        random.setstate(self.luck[0])
        numpy.random.set_state(self.luck[1])
        yield
        self.luck = random.getstate(), numpy.random.get_state()

    def close(self) -> None:
        self.give_back(self.env)


def boxed(action: str) -> str:
    """Every environment reads its answer from a box."""
    return action if "\\boxed{" in action else f"\\boxed{{{action}}}"


def framed(text: str, info: Mapping[str, Any]) -> str:
    parts = (info.get("prefix", ""), text, info.get("suffix", ""))
    return "\n".join(part.strip() for part in parts if part.strip())


def prepare(settings: Settings) -> Callable[[], Adapter]:
    with needing("gem-llm"):
        import gem
        from gem.envs.registration import ENV_REGISTRY
    if settings.target not in ENV_REGISTRY:
        near = difflib.get_close_matches(settings.target, list(ENV_REGISTRY), n=1)
        hint = f"; did you mean `{near[0]}`?" if near else ""
        raise InputError(f"unknown GEM environment `{settings.target}`{hint}")

    def make() -> Any:
        try:
            return gem.make(settings.target, **settings.options)
        except Exception as error:
            # Some need word lists, data sets or more packages.
            raise InputError(f"GEM cannot load `{settings.target}` here: {error}") from error

    idle: list[Any] = []
    return lambda: Adapter(idle.pop() if idle else make(), idle.append, settings.turns)


if __name__ == "__main__":
    run(prepare)
