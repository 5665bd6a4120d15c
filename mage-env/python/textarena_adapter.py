"""TextArena's single-player games as mage environments."""

from __future__ import annotations

import argparse
import difflib
import enum
import numbers
import random
import sys
from typing import Any

from mage_bridge import InputError, Opening, Reset, Step, serve

SPLITS = ("train", "validation", "test")
#: Minesweeper reports a mine as an invalid move, and counts on those to end the game.
FATAL = "You hit a mine"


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
    try:
        game = textarena.make(name)
    except Exception as error:
        # Some need word lists, an API key, more packages or a newer Python.
        raise InputError(f"TextArena cannot load `{name}` here: {error}") from error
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
        if self.game.state.num_players != 1:
            raise InputError(f"`{self.name}` cannot be played by one player")
        # The games draw from the global generator, so each instance keeps its own state of it.
        self.random = random.getstate()
        # An invalid move uses up a turn here, where TextArena would end the game at the second.
        self.game.state.error_allowance = self.turns + 2
        self.refuse = self.game.state.set_invalid_move
        self.game.state.set_invalid_move = self.on_invalid_move
        self.turn = 0
        messages = self.news()
        rules = "\n".join(text for kind, text in messages if kind == "PROMPT")
        rest = "\n".join(text for kind, text in messages if kind != "PROMPT")
        return Opening(rules, rest or "Your move.")

    def step(self, action: str) -> Step:
        self.turn += 1
        # Every game reads its move from between square brackets.
        done = self.play(action if "[" in action else f"[{action}]")
        valid = self.credit is None
        text = "\n".join(text for _, text in self.news())
        if not done and self.turn < self.turns:
            return Step(text or "Your move.", valid=valid)
        if done:
            rewards, info = self.game.close()
            reward = float(rewards[0]) if rewards else 0.0
            reason = info[0].get("reason") or "The game is over."
        else:
            # A game tells what its progress is worth when it refuses a move.
            self.play("")
            reward, reason = self.credit or 0.0, "Out of turns."
        return Step(
            f"{text}\n{reason}".strip(),
            reward,
            done=True,
            outcome="win" if done and reward >= 1 else "loss",
            valid=valid,
            summary=reason,
            truncated=not done,
        )

    def play(self, move: str) -> bool:
        """Whether `move` ends the game. If it is invalid, `credit` is the progress so far."""
        self.credit: float | None = None
        random.setstate(self.random)
        done, _ = self.game.step(move)
        self.random = random.getstate()
        return bool(done)

    def on_invalid_move(self, *ordered: Any, **named: Any) -> None:
        # Some games give the reason first, and some the reward.
        given = [*ordered, *named.values()]
        reason = next((value for value in given if isinstance(value, str)), "")
        credit = next((value for value in given if isinstance(value, numbers.Real)), 0.0)
        if reason.startswith(FATAL):
            self.game.state.set_outcome(reward=credit, reason=reason)
        else:
            self.credit = float(credit)
            self.refuse(reason=reason)

    def news(self) -> list[tuple[str, str]]:
        """The kind and text of each unread message, less the echo of the agent's own move."""
        _, messages = self.game.get_observation()
        # Some games put the parts of that echo in the wrong order, so that it has no kind.
        known = [(kind.name, text) for _, text, kind in messages if isinstance(kind, enum.Enum)]
        return [(kind, text) for kind, text in known if kind != "PLAYER_ACTION"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--game", required=True)
    parser.add_argument("--turns", type=int, required=True)
    settings = parser.parse_args()
    serve(lambda: TextArena(settings.game, settings.turns))


if __name__ == "__main__":
    main()
