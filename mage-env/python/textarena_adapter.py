"""TextArena's games for one or two players as mage environments."""

from __future__ import annotations

import argparse
import copy
import difflib
import enum
import numbers
import random
import sys
from typing import Any

from mage_bridge import SEATS, InputError, Opening, Position, Reset, Step, View, serve

SPLITS = ("train", "validation", "test")
#: Minesweeper reports a mine as an invalid move, and counts on those to end the game.
FATAL = "You hit a mine"
#: Invalid moves in a row that lose a game for two.
FORFEIT = 3
CELLS = range(16)
#: For each game that `random` plays, all its moves, each spelled once. The games list none.
MOVES: dict[str, list[str]] = {
    "ConnectFour": [f"[col {column}]" for column in CELLS],
    "IteratedMatchingPennies": ["[heads]", "[tails]"],
    "IteratedRockPaperScissors": ["[rock]", "[paper]", "[scissors]"],
    "KuhnPoker": ["[check]", "[bet]", "[call]", "[fold]"],
    "Nim": [f"[{pile} {count}]" for pile in range(8) for count in range(1, 16)],
    "Othello": [f"[{row}, {column}]" for row in CELLS for column in CELLS],
    "PigDice": ["[roll]", "[hold]"],
    "SimpleTak": [f"[{cell}]" for cell in range(64)],
    "TicTacToe": [f"[{cell}]" for cell in range(9)],
    "UltimateTicTacToe": [f"[{board} {cell}]" for board in range(9) for cell in range(9)],
    "WildTicTacToe": [f"[{mark} {cell}]" for mark in "XO" for cell in range(9)],
}
#: Games whose players are partners, so that neither gains by the other's forfeit.
COOPERATIVE = ("Hanabi",)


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


def told(messages: list[tuple[Any, Any, Any]], player: int, move: str) -> list[tuple[str, str]]:
    """The kind and text of each message to `player`, less the echo of its own last `move`."""
    lines = []
    for sender, text, kind in messages:
        if not isinstance(kind, enum.Enum):
            # Some games give the parts of a message in the wrong order.
            text = next((part for part in (text, kind, sender) if isinstance(part, str)), "")
        name = getattr(kind, "name", "")
        is_move = name == "PLAYER_ACTION" and sender in (0, 1)
        if not (is_move and sender == player) and (is_move or text != move):
            lines.append((name, f"Player {sender}: {text}" if is_move else text))
    return lines


def reason_among(*ordered: Any, **named: Any) -> str:
    """Of the arguments of `set_invalid_move`, which games give in either order."""
    return next((value for value in [*ordered, *named.values()] if isinstance(value, str)), "")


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
        messages = self.news("")
        rules = "\n".join(text for kind, text in messages if kind == "PROMPT")
        rest = "\n".join(text for kind, text in messages if kind != "PROMPT")
        return Opening(rules, rest or "Your move.")

    def step(self, action: str) -> Step:
        self.turn += 1
        done = self.play(bracketed(action))
        valid = self.credit is None
        text = "\n".join(text for _, text in self.news(bracketed(action)))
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
        given, reason = [*ordered, *named.values()], reason_among(*ordered, **named)
        credit = next((value for value in given if isinstance(value, numbers.Real)), 0.0)
        if reason.startswith(FATAL):
            self.game.state.set_outcome(reward=credit, reason=reason)
        else:
            self.credit = float(credit)
            self.refuse(reason=reason)

    def news(self, move: str) -> list[tuple[str, str]]:
        return told(self.game.get_observation()[1], 0, move)


class Duel:
    """A move is tried on a copy of the game, so that an invalid one changes nothing at all."""

    def __init__(self, name: str, turns: int) -> None:
        self.name, self.turns = name, turns
        self.family = name.partition("-")[0]

    def reset(self, request: Reset) -> Position:
        # Each episode is dealt afresh, and a group shares its deals.
        seed = (request.episode << 2 | SPLITS.index(request.split)) << 31 | request.task
        self.game = start(self.name, 2, seed)
        self.random, self.rng = random.getstate(), request.episode_rng()
        self.left, self.mistakes, self.moves = 2 * self.turns, 0, ["", ""]
        rules = [self.take_rules(player) for player in (0, 1)]
        position = self.position()
        for view, own in zip(position.seats, rules):
            view.instructions = own
        return position

    def step(self, action: str) -> Position:
        player, move = self.game.state.current_player_id, bracketed(action)
        self.left -= 1
        game, done, refusal = self.attempt(move)
        if refusal is not None:
            return self.refuse(player, refusal)
        self.game, self.random = game, random.getstate()
        self.mistakes, self.moves[player] = 0, move
        if not done:
            return self.position() if self.left > 0 else self.out_of_turns()
        rewards, info = self.game.close()
        won = [float((rewards or {}).get(own, 0)) for own in (0, 1)]
        return self.ending(won, [info[own].get("reason") or "The game is over." for own in (0, 1)])

    def choose(self, name: str) -> str:
        if name.lower() != "random":
            raise InputError(f"TextArena has no bot `{name}`, but only `random`")
        moves = MOVES.get(self.family, [])
        for move in self.rng.sample(moves, len(moves)):
            if self.attempt(move)[2] is None:
                return move
        raise InputError(
            f"`random` is not supported in `{self.name}`, whose legal moves it cannot tell: put an "
            "agent in its place, in population.opponents or eval.opponents. "
            f"It plays {', '.join(MOVES)}"
        )

    def attempt(self, move: str) -> tuple[Any, bool, str | None]:
        """The game after `move`, whether it is over, and why it refused the move if it did."""
        game = copy.deepcopy(self.game)
        refusals: list[str] = []

        def on_invalid_move(*ordered: Any, **named: Any) -> Any:
            refusals.append(reason_among(*ordered, **named))
            return type(game.state).set_invalid_move(game.state, *ordered, **named)

        game.state.set_invalid_move = on_invalid_move
        random.setstate(self.random)
        done, _ = game.step(move)
        del game.state.set_invalid_move
        return game, bool(done), refusals[0] if refusals else None

    def refuse(self, player: int, reason: str) -> Position:
        self.mistakes += 1
        if self.mistakes >= FORFEIT:
            won = [-1.0 if self.family in COOPERATIVE else 1.0] * 2
            won[player] = -1.0
            reasons = [f"The other player forfeits by {FORFEIT} invalid moves."] * 2
            reasons[player] = f"Invalid move. {reason} You forfeit."
            position = self.ending(won, reasons)
        elif self.left > 0:
            views = [View(), View()]
            views[player] = View(f"Invalid move. {reason}".strip(), anchor=self.seen)
            position = Position(SEATS[player], views)
        else:
            position = self.out_of_turns()
        position.valid = False
        return position

    def position(self) -> Position:
        player, views = self.game.state.current_player_id, [View(), View()]
        # A few games add to what the mover is told as they hand it over.
        news = told(self.game.get_observation()[1], player, self.moves[player])
        self.seen = "\n".join(text for _, text in news) or "Your move."
        views[player] = View(self.seen, anchor=self.seen)
        return Position(SEATS[player], views)

    def out_of_turns(self) -> Position:
        position = self.ending([0.0, 0.0], ["Out of turns."] * 2)
        position.truncated = True
        return position

    def ending(self, won: list[float], reasons: list[str]) -> Position:
        views = []
        for player, (reward, reason) in enumerate(zip(won, reasons)):
            view = View(f"{self.read(player)}\n{reason}".strip(), None, reward, summary=reason)
            view.outcome = "win" if reward > 0 else "loss" if reward < 0 else "draw"
            views.append(view)
        return Position(None, views)

    def take_rules(self, player: int) -> str:
        inbox = self.game.state.observations
        rules = [sent for sent in inbox[player] if getattr(sent[2], "name", "") == "PROMPT"]
        inbox[player] = [sent for sent in inbox[player] if sent not in rules]
        return "\n".join(text for _, text, _ in rules)

    def read(self, player: int) -> str:
        """Takes `player`'s unread messages."""
        inbox = self.game.state.observations
        messages, inbox[player] = inbox[player], []
        return "\n".join(text for _, text in told(messages, player, self.moves[player]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--game", required=True)
    parser.add_argument("--turns", type=int, required=True)
    parser.add_argument("--two-players", action="store_true")
    settings = parser.parse_args()
    serve(lambda: (Duel if settings.two_players else Solo)(settings.game, settings.turns))


if __name__ == "__main__":
    main()
