"""TextArena's single-player games as mage environments."""

from __future__ import annotations

import argparse
import difflib
import random
import sys
from typing import Any

from mage_bridge import InputError, Opening, Reset, Step, serve

SPLITS = ("train", "validation", "test")


def make_game(name: str) -> Any:
    """The game without its wrappers, which repeat the whole history in every observation."""
    try:
        import textarena
        from textarena.envs.registration import ENV_REGISTRY
    except ImportError as error:
        raise InputError(
            f"{sys.executable} cannot import TextArena ({error}); run `pip install textarena`"
        ) from error
    if name not in ENV_REGISTRY:
        near = difflib.get_close_matches(name, list(ENV_REGISTRY), n=1)
        hint = f"; did you mean `{near[0]}`?" if near else ""
        raise InputError(f"unknown TextArena game `{name}`{hint}")
    game = textarena.make(name)
    while isinstance(game, textarena.Wrapper):
        game = game.env
    return game


class TextArena:
    def __init__(self, name: str, turns: int) -> None:
        self.name, self.turns = name, turns

    def reset(self, request: Reset) -> Opening:
        seed = SPLITS.index(request.split) << 31 | request.task
        # Some games draw as they are built, before they take the seed.
        random.seed(seed)
        self.game = make_game(self.name)
        try:
            self.game.reset(num_players=1, seed=seed)
        except (AssertionError, ValueError) as error:
            raise InputError(f"`{self.name}` cannot be played by one player: {error}") from error
        # The games draw from the global generator, so each instance keeps its own state of it.
        self.random = random.getstate()
        # An invalid move uses up a turn here, where TextArena would end the game at the second.
        self.game.state.error_allowance = self.turns + 1
        self.turn = 0
        messages = self.news()
        rules = "\n".join(text for kind, text in messages if kind == "PROMPT")
        rest = "\n".join(text for kind, text in messages if kind != "PROMPT")
        return Opening(rules, rest or "Your move.")

    def step(self, action: str) -> Step:
        self.turn += 1
        state = self.game.state
        errors = state.error_count
        random.setstate(self.random)
        # Every game reads its move from between square brackets.
        done, _ = self.game.step(action if "[" in action else f"[{action}]")
        self.random = random.getstate()
        valid = state.error_count <= errors
        text = "\n".join(text for _, text in self.news())
        if not done and self.turn < self.turns:
            return Step(text or "Your move.", valid=valid)
        rewards, info = self.game.close() if done else (None, {0: {"reason": "Out of turns."}})
        reward = float(rewards[0]) if rewards else 0.0
        reason = info[0].get("reason") or "The game is over."
        return Step(
            f"{text}\n{reason}".strip(),
            reward,
            done=True,
            outcome="win" if reward >= 1 else "loss",
            valid=valid,
            summary=reason,
        )

    def news(self) -> list[tuple[str, str]]:
        """The kind and text of each unread message, less the echo of the agent's own move."""
        _, messages = self.game.get_observation()
        return [(kind.name, text) for _, text, kind in messages if kind.name != "PLAYER_ACTION"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--game", required=True)
    parser.add_argument("--turns", type=int, required=True)
    settings = parser.parse_args()
    serve(lambda: TextArena(settings.game, settings.turns))


if __name__ == "__main__":
    main()
