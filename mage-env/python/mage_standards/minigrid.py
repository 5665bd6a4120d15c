"""Words for MiniGrid and BabyAI. They tell only what the agent's own view holds."""

from __future__ import annotations

from typing import Any, Literal

from mage_standards.words import Words

DIRECTIONS = ("east", "south", "west", "north")
DOORS = ("open", "closed", "locked")


class MiniGrid(Words):
    #: A level may have only the first few.
    names = ("turn left", "turn right", "go forward", "pick up", "drop", "toggle", "done")
    bot: Any = None

    def rules(self, with_rewards: bool) -> str:
        handling = (
            " You pick up, drop and toggle what is 1 ahead. To toggle a door opens it, and a "
            "locked one needs the key of its colour."
        )
        return (
            f"Your mission: {self.game.mission}. You are in a grid, and see what lies ahead and to "
            f"the sides, in steps.{handling if self.game.action_space.n > 3 else ''}"
        )

    def see(self, observation: Any) -> str:
        view = observation["image"].tolist()
        # The agent stands in the middle of the last row, and its own cell shows what it carries.
        column, row = len(view) // 2, len(view) - 1
        lines = [f"You face {DIRECTIONS[observation['direction']]}."]
        if carried := name(view[column][row]):
            lines.append(f"You carry {carried}.")
        places = [(x, y) for y in range(row, -1, -1) for x in range(len(view))]
        places.sort(key=lambda at: abs(at[0] - column) + row - at[1])
        walled = set()
        for x, y in places[1:]:
            ahead, right = row - y, x - column
            thing = name(view[x][y])
            if thing == "a wall":
                # Only the nearest straight ahead, and to either side.
                side = (ahead > 0, right > 0)
                if (ahead and right) or side in walled:
                    continue
                walled.add(side)
            if thing:
                lines.append(f"{thing.capitalize()} is {offset(ahead, right)}.")
        return " ".join(lines)

    def tell(self, observation: Any, reward: float, is_over: bool) -> str:
        if is_over:
            return "The mission is done." if reward > 0 else "The mission has failed."
        return self.see(observation)

    def outcome(self, reward: float) -> Literal["win", "loss"]:
        return "win" if reward > 0 else "loss"

    def teach(self, last_action: int | None) -> int | None:
        from minigrid.utils.baby_ai_bot import BabyAIBot, DisappearedBoxError

        if last_action is None and hasattr(self.game, "instrs"):
            self.bot = BabyAIBot(self.env)
        try:
            return int(self.bot.replan(last_action)) if self.bot else None
        except (AssertionError, DisappearedBoxError):
            # The bot gives up on some levels, and after some mistakes.
            self.bot = None
            return None


def name(cell: list[int]) -> str:
    """What a cell holds, or nothing if it is empty or out of sight."""
    from minigrid.core.constants import IDX_TO_COLOR, IDX_TO_OBJECT

    kind = IDX_TO_OBJECT[cell[0]]
    plain = {"unseen": "", "empty": "", "floor": "", "wall": "a wall", "lava": "lava"}
    state = f"{DOORS[cell[2]]} " if kind == "door" else ""
    article = "an" if state == "open " else "a"
    return plain.get(kind, f"{article} {state}{IDX_TO_COLOR[cell[1]]} {kind}")


def offset(ahead: int, right: int) -> str:
    parts = [(ahead, "ahead"), (abs(right), "right" if right > 0 else "left")]
    return " and ".join(f"{steps} {way}" for steps, way in parts if steps)
