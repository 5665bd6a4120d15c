"""GEM's environments. They draw from the global generators, so each instance keeps their state."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Mapping
from typing import Any

from mage_bridge import InputError, Opening, Reset, Step
from mage_standards import TURNS, OwnLuck, Settings, limited, luck_seed, needing, run, task_seed
from mage_standards.questions import Questions, questions_of


class Adapter:
    """`questions` is None for a game."""

    def __init__(
        self, env: Any, give_back: Callable[[Any], None], turns: int, questions: Questions | None
    ) -> None:
        self.env, self.give_back, self.turns, self.questions = env, give_back, turns, questions

    def reset(self, request: Reset) -> Opening:
        tasks = self.questions.pose(self.env, request) if self.questions else None
        # Some draw before they take the seed, and some never take it.
        with OwnLuck(task_seed(request)):
            rules, info = self.env.reset(seed=task_seed(request))
        if not isinstance(rules, str):
            raise InputError("this environment of GEM's shows more than text")
        self.luck = OwnLuck(luck_seed(request))
        self.turns_left = self.turns or getattr(self.env, "max_turns", None) or TURNS
        return Opening(rules.strip(), framed("", info) or "Your answer?", tasks=tasks)

    def step(self, action: str) -> Step:
        from gem.utils.constants import TERMINAL_STATE, LanguageGameReward

        self.turns_left -= 1
        with self.luck:
            text, reward, is_over, is_cut, info = self.env.step(marked(action, self.env))
        # A question sets both flags on every answer. A game sets both at its limit.
        is_answered = is_over and (self.questions is not None or text == TERMINAL_STATE)
        text, reward = "The episode is over." if text == TERMINAL_STATE else text, float(reward)
        valid = reward != LanguageGameReward.format_error_reward
        is_praised = text.startswith("Congratulations")
        if is_cut and not (is_answered or is_praised):
            return Step(text, reward, done=True, valid=valid, truncated=True)
        if not (is_over or is_cut):
            return limited(Step(framed(text, info), reward, valid=valid), self.turns_left)
        # GEM names no outcome. A win's reward may come in parts, and a loss may earn some.
        is_won = reward >= 1 or is_praised
        return Step(text, reward, done=True, valid=valid, outcome="win" if is_won else "loss")

    def close(self) -> None:
        self.give_back(self.env)


def marked(action: str, env: Any) -> str:
    """`action` within the marks that `env` reads an answer from, unless it has them."""
    opening, closing = "\\boxed{", "}"
    if hasattr(env, "test_key"):
        return action if "```" in action else f"```python\n{action}\n```"
    if "tagged" in getattr(getattr(env, "extractor", None), "__name__", ""):
        opening, closing = "<answer>", "</answer>"
    return action if opening in action else opening + action + closing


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

    idle = [make()]
    questions = questions_of(idle[0])
    return lambda: Adapter(idle.pop() if idle else make(), idle.append, settings.turns, questions)


if __name__ == "__main__":
    run(prepare)
