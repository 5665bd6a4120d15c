"""Words for any Gymnasium environment whose spaces are text or discrete."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

from mage_bridge import InputError

#: More actions than this are no list to choose from.
MOST_ACTIONS = 4096
#: A grid with more numbers than this is a picture.
MOST_NUMBERS = 2048


class Words:
    """How one episode is told. `game` is the environment without its wrappers."""

    #: Whether the opening is luck, as a deal is, and no part of the task.
    is_dealt = False
    #: The game's actions, in order.
    names: tuple[str, ...] = ()

    def __init__(self, env: Any) -> None:
        self.env, self.game = env, env.unwrapped

    def rules(self, with_rewards: bool) -> str:
        """Unless it is `with_rewards`, it says nothing of what the game pays."""
        return "Act so as to earn as much reward as you can."

    def action_values(self) -> range | None:
        """None where an action is any text."""
        from gymnasium import spaces

        space = self.env.action_space
        if isinstance(space, spaces.Text):
            return None
        if not isinstance(space, spaces.Discrete) or space.n > MOST_ACTIONS:
            wanted = f"Text, or Discrete with at most {MOST_ACTIONS} actions"
            raise InputError(f"the action space must be {wanted}, and is {space}")
        return range(int(space.start), int(space.start + space.n))

    def see(self, observation: Any) -> str:
        return describe(self.env.observation_space, observation)

    def tell(self, observation: Any, reward: float, is_over: bool) -> str:
        """What follows an action. It is asked before `see` is."""
        seen = self.see(observation)
        return f"{seen}\nThat earns {reward:g}." if reward and not is_over else seen

    def outcome(self, reward: float) -> Literal["win", "draw", "loss"] | None:
        """How the episode has ended, where the rules have ended it with `reward`."""
        return None

    def teach(self, last_action: int | None) -> int | None:
        return None


def describe(space: Any, value: Any) -> str:
    from gymnasium import spaces

    if isinstance(space, spaces.Text):
        return str(value)
    if isinstance(space, spaces.Discrete):
        return str(int(value))
    if isinstance(space, spaces.Tuple):
        return ", ".join(describe(inner, part) for inner, part in zip(space, value))
    if isinstance(space, spaces.Dict) and isinstance(value, Mapping):
        shown = [name for name in space.spaces if name != "action_mask"]
        return "\n".join(f"{name}: {describe(space[name], value[name])}" for name in shown)
    if isinstance(value, str):
        return value
    is_whole = isinstance(space, spaces.Box) and space.dtype.kind in "iub"
    is_array = is_whole or isinstance(space, (spaces.MultiDiscrete, spaces.MultiBinary))
    if is_array and (value.ndim <= 2 or (value.ndim == 3 and value.size <= MOST_NUMBERS)):
        rows = value if value.ndim >= 2 else [value.reshape(-1)]
        cells = [[",".join(map(str, cell.astype(int).flat)) for cell in row] for row in rows]
        return "\n".join(map(" ".join, cells))
    raise InputError(f"the observation space must be text or discrete, and has {space}")
