"""TextArena's games for one or two players as mage environments."""

from __future__ import annotations

import argparse
import copy
import difflib
import enum
import numbers
import random
import re
import sys
from typing import Any

from mage_bridge import SEATS, InputError, Opening, Position, Reset, Step, View, serve

SPLITS = ("train", "validation", "test")
#: Minesweeper reports a mine as an invalid move, and counts on those to end the game.
FATAL = "You hit a mine"
#: Invalid moves in a row that lose a game for two.
FORFEIT = 3
#: Moves that `random` tries on a copy of the game, to find a legal one.
TRIES = 200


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


def start(name: str, players: int, seed: int) -> Any:
    # Some games draw as they are built, before they take the seed.
    random.seed(seed)
    game = make_game(name)
    refusal = f"`{name}` cannot be played by " + (
        "one player, and a game for two needs population.opponents"
        if players == 1
        else "two players, so it takes no opponents"
    )
    try:
        game.reset(num_players=players, seed=seed)
    except (AssertionError, ValueError) as error:
        raise InputError(f"{refusal}: {error}") from error
    if game.state.num_players != players:
        raise InputError(refusal)
    return game


def bracketed(action: str) -> str:
    """Every game reads its move from between square brackets."""
    return action if "[" in action else f"[{action}]"


class Solo:
    def __init__(self, name: str, turns: int) -> None:
        self.name, self.turns = name, turns

    def reset(self, request: Reset) -> Opening:
        self.game = start(self.name, 1, SPLITS.index(request.split) << 31 | request.task)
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
        done = self.play(bracketed(action))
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


class Duel:
    def __init__(self, name: str, turns: int) -> None:
        self.name, self.turns = name, turns

    def reset(self, request: Reset) -> Position:
        # Each episode is dealt afresh, and a group shares its deals.
        seed = (request.episode << 2 | SPLITS.index(request.split)) << 31 | request.task
        self.game = start(self.name, 2, seed)
        self.random, self.rng = random.getstate(), request.episode_rng()
        state = self.game.state
        state.error_allowance, self.refuse = FORFEIT - 1, state.set_invalid_move
        state.set_invalid_move = self.on_invalid_move
        self.valid, self.left, self.offers = True, 2 * self.turns, [""] * 2
        self.rules = [self.read(player, prompts=True) for player in (0, 1)]
        position = self.position()
        for view, rules in zip(position.seats, self.rules):
            view.instructions = rules
        return position

    def step(self, action: str) -> Position:
        self.valid, self.left = True, self.left - 1
        inbox, other = self.game.state.observations, 1 - self.game.state.current_player_id
        unread = len(inbox[other])
        random.setstate(self.random)
        done, _ = self.game.step(bracketed(action))
        self.random = random.getstate()
        if not self.valid:
            # The other player is not shown a move that was never made.
            del inbox[other][unread:]
        if not done and self.left > 0:
            return self.position()
        rewards, info = self.game.close()
        won, views = [float((rewards or {}).get(player, 0)) for player in (0, 1)], []
        for player in (0, 1):
            reason = info[player].get("reason") or (
                "The game is over." if done else "Out of turns."
            )
            lead = won[player] - won[1 - player]
            view = View(f"{self.read(player)}\n{reason}".strip(), None, won[player], summary=reason)
            view.outcome = "win" if lead > 0 else "loss" if lead < 0 else "draw"
            views.append(view)
        return Position(None, views, valid=self.valid, truncated=not done)

    def choose(self, name: str) -> str:
        """`random` tries what it has been shown in brackets, as it is or with other digits."""
        if name.lower() != "random":
            raise InputError(f"TextArena has no bot `{name}`, but only `random`")
        player, move = self.game.state.current_player_id, ""
        shown = re.findall(r"\[[^\[\]\n]+\]", f"{self.rules[player]}\n{self.offers[player]}")
        for attempt in range(TRIES):
            move = self.rng.choice(shown or ["[0]"])
            if attempt % 2:
                move = re.sub(r"\d", lambda _: str(self.rng.randrange(10)), move)
            trial = copy.deepcopy(self)
            if trial.step(move).valid:
                break
        return move

    def position(self) -> Position:
        player, views = self.game.state.current_player_id, [View(), View()]
        views[player].observation = self.read(player) or "Your move."
        if self.valid:
            self.offers[player] = views[player].observation
        # A refusal leaves the state as it was.
        views[player].anchor = self.offers[player]
        return Position(SEATS[player], views, valid=self.valid)

    def on_invalid_move(self, *ordered: Any, **named: Any) -> Any:
        self.valid = False
        return self.refuse(*ordered, **named)

    def read(self, player: int, prompts: bool = False) -> str:
        """Takes `player`'s unread rules or its other messages, less the echo of its own moves."""
        inbox, lines = self.game.state.observations, []
        messages, inbox[player] = inbox[player], []
        for sender, text, kind in messages:
            name = getattr(kind, "name", "")
            if prompts and name != "PROMPT":
                inbox[player].append((sender, text, kind))
            elif name and not (name == "PLAYER_ACTION" and sender == player):
                lines.append(f"Player {sender}: {text}" if name == "PLAYER_ACTION" else text)
        return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--game", required=True)
    parser.add_argument("--turns", type=int, required=True)
    parser.add_argument("--two-players", action="store_true")
    settings = parser.parse_args()
    serve(lambda: (Duel if settings.two_players else Solo)(settings.game, settings.turns))


if __name__ == "__main__":
    main()
