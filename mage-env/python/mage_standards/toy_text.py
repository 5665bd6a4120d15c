"""Words for Gymnasium's toy-text environments."""

from __future__ import annotations

from typing import Any, Literal

from mage_standards.words import Words

CELLS = (
    "A cell is named by its column's letter, from a at the left, and its row, from 1 at the top."
)
SLIPS = " You may slip to either side."


def cell(row: int, column: int) -> str:
    letters = chr(ord("a") + column % 26) * (1 + column // 26)
    return f"{letters}{row + 1}"


def is_slippery(game: Any, state: int) -> bool:
    return len(game.P[state][0]) > 1


def letters(number: int) -> str:
    """As a spreadsheet names its columns, from 0."""
    return (letters(number // 26 - 1) if number >= 26 else "") + chr(ord("A") + number % 26)


class FrozenLake(Words):
    """A cell's name is one word, which a small model can look up in its notes."""

    here = ""
    names = ("left", "down", "right", "up")

    def rules(self, with_rewards: bool) -> str:
        cells = enumerate(self.game.desc.flat)
        goals = ", ".join(letters(state) for state, kind in cells if kind == b"G")
        slips = SLIPS if is_slippery(self.game, self.game.s) else ""
        names = f"Its cells are lettered from the top left, in rows of {self.game.ncol}."
        return f"Cross the ice to {goals}. It has holes that you cannot see.{slips} {names}"

    def see(self, observation: Any) -> str:
        self.here = letters(int(observation))
        return f"You are at {self.here}."

    def tell(self, observation: Any, reward: float, is_over: bool) -> str:
        if not is_over:
            return self.see(observation)
        move = self.names[self.game.lastaction]
        ending = "reach the goal" if self.outcome(reward) == "win" else "fall through"
        return f"From {self.here} you go {move} and {ending} at {letters(int(observation))}."

    def outcome(self, reward: float) -> Literal["win", "loss"]:
        return "win" if self.game.desc.flat[self.game.s] == b"G" else "loss"


class CliffWalking(Words):
    names = ("up", "right", "down", "left")

    def rules(self, with_rewards: bool) -> str:
        slips = SLIPS if is_slippery(self.game, self.game.s) else ""
        step, fall = (" Each step costs 1.", "costs 100 and ") if with_rewards else ("", "")
        return (
            f"Walk from a4 to l4.{step} The cells between those two are a cliff, "
            f"which {fall}puts you back at a4.{slips} {CELLS}"
        )

    def see(self, observation: Any) -> str:
        return f"You are at {cell(*divmod(int(observation), self.game.shape[1]))}."

    def tell(self, observation: Any, reward: float, is_over: bool) -> str:
        return ("You fall off the cliff. " if reward <= -100 else "") + self.see(observation)

    def outcome(self, reward: float) -> Literal["win"]:
        return "win"


class Taxi(Words):
    names = ("south", "north", "east", "west", "pick up", "drop off")

    def rules(self, with_rewards: bool) -> str:
        town = "\n".join(row.tobytes().decode() for row in self.game.desc)
        pay = ", which earns 20. Each step costs 1" if with_rewards else ""
        return (
            f"Drive to the passenger, pick them up, and drop them off where they are going{pay}. "
            f"{CELLS} North is up, and | is a wall.\n{town}"
        )

    def see(self, observation: Any) -> str:
        row, column, passenger, destination = self.game.decode(int(observation))
        stops = [f"at {cell(*at)}" for at in self.game.locs] + ["in the taxi"]
        here, goal = cell(row, column), cell(*self.game.locs[destination])
        return f"You are at {here}. The passenger is {stops[passenger]}, bound for {goal}."

    def tell(self, observation: Any, reward: float, is_over: bool) -> str:
        return "The passenger has arrived." if is_over else self.see(observation)

    def outcome(self, reward: float) -> Literal["win"]:
        return "win"


class Blackjack(Words):
    is_dealt = True
    names = ("stick", "hit")

    def rules(self, with_rewards: bool) -> str:
        return "Play blackjack. Come closer to 21 than the dealer does, without going over."

    def see(self, observation: Any) -> str:
        total, shown, has_ace = observation
        ace = ", with an ace that counts 11" if has_ace else ""
        return f"You have {total}{ace}. The dealer shows {'an ace' if shown == 1 else shown}."

    def tell(self, observation: Any, reward: float, is_over: bool) -> str:
        ending = f" It is a {self.outcome(reward)}." if is_over else ""
        return self.see(observation) + ending

    def outcome(self, reward: float) -> Literal["win", "draw", "loss"]:
        return "win" if reward > 0 else "loss" if reward < 0 else "draw"


#: By the environment's class.
WORDS: dict[str, type[Words]] = {
    "gymnasium.envs.toy_text.frozen_lake.FrozenLakeEnv": FrozenLake,
    "gymnasium.envs.toy_text.cliffwalking.CliffWalkingEnv": CliffWalking,
    "gymnasium.envs.toy_text.taxi.TaxiEnv": Taxi,
    "gymnasium.envs.toy_text.blackjack.BlackjackEnv": Blackjack,
}
