"""OpenSpiel's two-player games as mage games, with its bots as opponents."""

from __future__ import annotations

import argparse
import ctypes
import difflib
import functools
import importlib
import random
import re
import sys
from collections.abc import Sequence
from typing import Any, Literal

from mage_bridge import SEATS, InputError, Position, Reset, View, serve
from roshambo_family import GeneratedBot

Outcome = Literal["win", "draw", "loss"]

#: Invalid actions in a row that lose a game.
FORFEIT = 3
#: CFR walks the whole tree in each iteration.
MOST_NODES = 100_000


@functools.cache
def spiel() -> Any:
    try:
        import pyspiel
    except ImportError as error:
        raise InputError(
            f"{sys.executable} cannot import OpenSpiel ({error}); run `pip install open_spiel`"
        ) from error
    return pyspiel


def unknown(kind: str, name: str, known: Sequence[str]) -> InputError:
    near = difflib.get_close_matches(name, known, n=1)
    hint = f"; did you mean `{near[0]}`?" if near else ""
    return InputError(f"unknown {kind} `{name}`{hint} (known: {', '.join(known)})")


@functools.cache
def load(name: str) -> Any:
    """The game, with moves made at once turned into hidden turns."""
    base, names = name.partition("(")[0], spiel().registered_names()
    if base not in names:
        # This registers the games that are written in Python, and is slow.
        importlib.import_module("open_spiel.python.games")
        names = spiel().registered_names()
    if base not in names:
        raise unknown("OpenSpiel game", base, [*names, "roshambo"])
    try:
        game = spiel().load_game(name)
        if game.get_type().dynamics == spiel().GameType.Dynamics.SIMULTANEOUS:
            game = spiel().convert_to_turn_based(game)
    except Exception as error:
        raise InputError(f"OpenSpiel cannot load `{name}`: {error}") from error
    kind = game.get_type()
    if game.num_players() != 2:
        raise InputError(f"`{name}` is not for two players, but for {game.num_players()}")
    if not (kind.provides_observation_string or kind.provides_information_state_string):
        raise InputError(f"`{name}` does not say in words what a player sees")
    if kind.chance_mode == kind.ChanceMode.SAMPLED_STOCHASTIC:
        raise InputError(f"`{name}` draws its own chance, so its games cannot be replayed")
    return game


@functools.cache
def equilibrium(name: str, iterations: int) -> tuple[Any, Any]:
    """CFR+'s average policy, and the solver that it points into."""
    game, nodes = load(name), 0
    waiting = [game.new_initial_state()]
    while waiting:
        state, nodes = waiting.pop(), nodes + 1
        waiting.extend(map(state.child, state.legal_actions()))
        if nodes > MOST_NODES or not game.get_type().provides_information_state_string:
            raise InputError(f"`cfr` is for small games with information states, and not `{name}`")
    solver = spiel().CFRPlusSolver(game)
    for _ in range(iterations):
        solver.evaluate_and_update_policy()
    return solver.average_policy(), solver


def draw(chances: Sequence[tuple[int, float]], rng: random.Random) -> int:
    actions, weights = zip(*chances)
    return int(rng.choices(actions, weights)[0])


def outcome(lead: float) -> Outcome:
    return "win" if lead > 0 else "loss" if lead < 0 else "draw"


class Game:
    """Any game, in OpenSpiel's own words."""

    bots: Sequence[str] = ("random", "mcts-100", "cfr", "cfr-200")

    def __init__(self, name: str) -> None:
        self.name, self.game = name, load(name)
        kind = self.game.get_type()
        self.is_open = kind.information == kind.Information.PERFECT_INFORMATION
        # Where anything is hidden, only the information state is sure to recall all that was seen.
        self.recalls = kind.provides_information_state_string and not (
            self.is_open and kind.provides_observation_string
        )

    def reset(self, request: Reset) -> Position:
        # A group shares its deals, and each member's opponent has draws of its own.
        self.deck = random.Random(f"{request.split} {request.task} {request.episode} deal")
        self.rng, self.state = request.episode_rng(), self.game.new_initial_state()
        self.won, self.mistakes = [0.0, 0.0], 0
        self.deal()
        position = self.position(self.state.returns())
        for player, view in enumerate(position.seats):
            view.instructions = self.rules(player)
        return position

    def step(self, action: str) -> Position:
        player = self.state.current_player()
        if action.strip() in self.legal:
            self.play(action.strip())
            self.mistakes = 0
            return self.position(self.state.returns())
        self.mistakes += 1
        if self.mistakes < FORFEIT:
            position = self.position(self.won)
            position.seats[player].observation = f"Invalid action. {self.tell(player)}"
        else:
            position = self.position(self.forfeited(player), forfeiter=player)
        position.valid = False
        return position

    def forfeited(self, player: int) -> list[float]:
        """The returns once `player` has forfeited. The other gains only if they are rivals."""
        kind, least = self.game.get_type(), self.game.min_utility()
        if kind.utility == kind.Utility.IDENTICAL:
            return [least, least]
        returns = list(self.won)
        if kind.utility != kind.Utility.GENERAL_SUM:
            returns[1 - player] = self.game.utility_sum() - least
        returns[player] = least
        return returns

    def choose(self, name: str) -> str:
        action = self.pick(name.lower())
        return next(text for text, legal in self.legal.items() if legal == action)

    def pick(self, name: str) -> int:
        if name == "random":
            return int(self.rng.choice(self.state.legal_actions()))
        sized = re.fullmatch(r"(mcts|cfr)(?:-([1-9]\d{0,6}))?", name)
        if not sized:
            raise unknown("OpenSpiel bot", name, self.bots)
        if sized[1] == "cfr":
            policy, _ = equilibrium(self.name, int(sized[2] or 200))
            return draw(policy.get_state_policy(self.state), self.rng)
        if not self.is_open:
            raise InputError(f"`{name}` would see what is hidden in `{self.name}`")
        seed, simulations = self.rng.getrandbits(31), max(2, int(sized[2] or 100))
        rollouts = spiel().RandomRolloutEvaluator(1, seed)
        bot = spiel().MCTSBot(self.game, rollouts, 2.0, simulations, 1000, True, seed, False)
        return int(bot.step(self.state))

    def play(self, action: str) -> None:
        self.state.apply_action(self.legal[action])
        self.deal()

    def deal(self) -> None:
        while self.state.is_chance_node():
            self.state.apply_action(draw(self.state.chance_outcomes(), self.deck))

    def position(self, returns: Sequence[float], forfeiter: int | None = None) -> Position:
        views = [View(reward=now - before) for now, before in zip(returns, self.won)]
        self.won = list(returns)
        if forfeiter is None and not self.state.is_terminal():
            player, self.legal = self.state.current_player(), self.actions()
            view = views[player]
            view.observation, view.actions = self.tell(player), list(self.legal)
            view.anchor = self.anchor(player)
            return Position(SEATS[player], views)
        for player, view in enumerate(views):
            view.outcome, ending = self.result(returns, player, forfeiter)
            view.observation = f"{self.tell(player)}\n{ending}".strip()
            view.summary = self.summary(player)
        return Position(None, views)

    def result(
        self, returns: Sequence[float], player: int, forfeiter: int | None
    ) -> tuple[Outcome, str]:
        """How the game ended for `player`, and the words for that."""
        kind, own = self.game.get_type(), returns[player]
        if kind.utility == kind.Utility.ZERO_SUM:
            ended = outcome(own - returns[1 - player])
            return ended, f"You {ended.replace('loss', 'lose')} {abs(own):g}."
        if kind.utility == kind.Utility.CONSTANT_SUM:
            ended = outcome(own - returns[1 - player])
        elif own >= self.game.max_utility():
            # Without a rival to beat, only the most that the game can pay is a win.
            ended = "win"
        else:
            ended = "loss" if player == forfeiter or own <= self.game.min_utility() else "draw"
        return ended, f"You get {own:g}."

    def actions(self) -> dict[str, int]:
        legal = self.state.legal_actions()
        names = [" ".join(self.state.action_to_string(action).split()) for action in legal]
        if len(set(names)) < len(names) or not all(names):
            names = [f"{name} #{action}".strip() for name, action in zip(names, legal)]
        return dict(zip(names, legal))

    def rules(self, player: int) -> str:
        title = self.game.get_type().long_name.removeprefix("Turn-based ")
        return f"{title}. You are player {player}, of players 0 and 1."

    def tell(self, player: int) -> str:
        state = self.state
        told = state.information_state_string if self.recalls else state.observation_string
        return str(told(player)).strip()

    def anchor(self, player: int) -> str:
        return self.tell(player)

    def summary(self, player: int) -> str | None:
        return None


class Leduc(Game):
    """Leduc poker in plain words, with opponents of four styles."""

    STYLES = ("station", "maniac", "rock", "folder")
    bots = (*Game.bots, *STYLES)
    FOLD, CALL, RAISE = range(3)

    def reset(self, request: Reset) -> Position:
        #: Each move's player and name, and None with the board's card.
        self.events: list[tuple[int | None, str]] = []
        return super().reset(request)

    def rules(self, player: int) -> str:
        return (
            "Leduc poker, with two jacks, queens and kings. Each antes 1 and holds a card. After a "
            "round of bets of 2, a card is shown, and bets are 4. A pair wins, then the high card."
        )

    def card(self, player: int | None) -> str:
        number = self.state.public_card() if player is None else self.state.private_card(player)
        return str(("jack", "queen", "king")[number // 2]) if number >= 0 else ""

    def actions(self) -> dict[str, int]:
        legal = self.state.legal_actions()
        names = ("fold", "call", "raise") if self.FOLD in legal else ("", "check", "bet")
        return {names[action]: action for action in legal}

    def play(self, action: str) -> None:
        board = self.card(None)
        self.events.append((self.state.current_player(), action))
        super().play(action)
        if self.card(None) != board:
            self.events.append((None, self.card(None)))

    def pick(self, name: str) -> int:
        if name not in self.STYLES:
            return super().pick(name)
        legal, card = self.state.legal_actions(), self.card(self.state.current_player())
        if name == "maniac" or (name == "rock" and card in ("king", self.card(None))):
            return int(legal[-1])
        return self.CALL if name == "station" else int(legal[0])

    def shown(self, player: int) -> list[str]:
        """The other player's card, after a showdown."""
        showdown = self.state.is_terminal() and self.events[-1][1] != "fold"
        return [self.card(1 - player)] if showdown else []

    def tell(self, player: int) -> str:
        own = [n for n, (who, _) in enumerate(self.events) if who == player]
        news = [] if own else [f"You hold a {self.card(player)}."]
        for who, what in self.events[own[-1] + 1 if own else 0 :]:
            news.append(f"The board shows a {what}." if who is None else f"They {what}.")
        return " ".join(news + [f"They show a {card}." for card in self.shown(player)])

    def anchor(self, player: int) -> str:
        return " ".join([self.card(player), *(what for _, what in self.events)])

    def summary(self, player: int) -> str:
        moves = ", ".join(what for who, what in self.events if who == 1 - player)
        return (
            f"They play {moves or 'nothing'}{''.join(f' with a {c}' for c in self.shown(player))}."
        )


THROWS = ("rock", "paper", "scissors")


class Bot:
    """An entry of the RoShamBo competitions. It always sits second at a table of its own."""

    def __init__(self, name: str, seed: str) -> None:
        names = {known.lower(): known for known in spiel().roshambo_bot_names()}
        if name.lower() not in names:
            raise unknown("RoShamBo bot", name, [*names.values(), "random", "family"])
        self.rng = random.Random(seed)
        self.reseed()
        # Some crash if they are told of a match shorter than the competition's.
        self.bot = spiel().make_roshambo_bot(1, names[name.lower()])
        self.state = self.match().new_initial_state()
        self.throw: int | None = None

    @staticmethod
    @functools.cache
    def match() -> Any:
        throws = spiel().ROSHAMBO_NUM_THROWS
        return spiel().load_game(f"repeated_game(stage_game=matrix_rps(),num_repetitions={throws})")

    @staticmethod
    @functools.cache
    def libc() -> Any:
        return ctypes.CDLL(None)

    def reseed(self) -> None:
        """The bots all draw from C's one generator."""
        self.libc().srandom(self.rng.getrandbits(31))

    def choose(self) -> int:
        if self.state.is_terminal():
            raise InputError(f"a RoShamBo bot plays at most {spiel().ROSHAMBO_NUM_THROWS} throws")
        if self.throw is None:
            self.reseed()
            self.throw = int(self.bot.step(self.state))
        return self.throw

    def see(self, own: int, other: int) -> None:
        self.state.apply_actions([other, own])
        self.throw = None


class Roshambo:
    """Rock, paper, scissors. A bot keeps its state from each episode to the next."""

    def __init__(self, throws: int) -> None:
        self.length = throws
        self.next: tuple[object, ...] = ()

    def reset(self, request: Reset) -> Position:
        self.task = f"{request.split} {request.task}"
        self.seed = f"{self.task} {request.meta_seed}"
        match = (self.seed, request.opponent, request.player, request.seat)
        if self.next != (*match, request.episode):
            self.bots: dict[int, Bot | GeneratedBot] = {}
        self.next, self.rng = (*match, request.episode + 1), request.episode_rng()
        self.throws: list[int] = []
        self.mistakes = 0
        position = self.position()
        position.instructions = (
            f"Rock, paper, scissors, for {self.length} throws an episode against one opponent. A "
            "win is 1 and a loss is -1. After each of your throws comes theirs."
        )
        return position

    def choose(self, name: str) -> str:
        if name.lower() == "random":
            return self.rng.choice(THROWS)
        player = len(self.throws) % 2
        if player not in self.bots:
            # Without the seat, so that a bot draws alike from either.
            seed = f"{self.seed} {name}"
            is_generated = name.lower() == "family"
            self.bots[player] = GeneratedBot(self.task, seed) if is_generated else Bot(name, seed)
        return THROWS[self.bots[player].choose()]

    def step(self, action: str) -> Position:
        player = len(self.throws) % 2
        if action.strip() not in THROWS:
            return self.refuse(player)
        self.throws.append(THROWS.index(action.strip()))
        self.mistakes = 0
        position = self.position()
        if player == 1:
            pair = self.throws[-2:]
            for own, view in enumerate(position.seats):
                view.reward = (pair[own] - pair[1 - own] + 1) % 3 - 1
            for own, bot in self.bots.items():
                bot.see(pair[own], pair[1 - own])
        return position

    def refuse(self, player: int) -> Position:
        self.mistakes += 1
        position = self.position()
        position.valid, position.seats[player].observation = False, "Invalid action."
        if self.mistakes >= FORFEIT:
            position.turn, left = None, self.length - len(self.throws) // 2
            for own, view in enumerate(position.seats):
                view.reward = -left if own == player else left
                view.outcome = outcome(view.reward)
        return position

    def position(self) -> Position:
        done = len(self.throws) // 2
        if done < self.length:
            # The number of the throw alone, so that a group's members are compared at each.
            seen = [THROWS[throw] for throw in self.throws[2 * done - 2 : 2 * done]][::-1]
            views = [View(text, THROWS, anchor=str(done)) for text in seen or ["Throw."] * 2]
            return Position(SEATS[len(self.throws) % 2], views)
        views, sides = [], [self.throws[0::2], self.throws[1::2]]
        for own, other in (sides, sides[::-1]):
            lead = sum((mine - theirs + 1) % 3 - 1 for mine, theirs in zip(own, other))
            summary = f"They threw {' '.join(THROWS[throw] for throw in other)}."
            views.append(View(THROWS[other[-1]], outcome=outcome(lead), summary=summary))
        return Position(None, views)


def make(name: str, turns: int) -> Game | Roshambo:
    if name == "roshambo":
        spiel()
        return Roshambo(turns)
    return Leduc(name) if name == "leduc_poker" else Game(name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--game", required=True)
    parser.add_argument("--turns", type=int, required=True)
    settings = parser.parse_args()
    serve(lambda: make(settings.game, settings.turns))


if __name__ == "__main__":
    main()
