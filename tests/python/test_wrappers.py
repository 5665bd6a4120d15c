"""A wrapped environment gives the same through mage as when it is played directly."""

import random
import runpy
from pathlib import Path

import gymnasium
import pytest
from conftest import Bridge

MODULE = """
import gymnasium as gym, minigrid, numpy as np
from gymnasium import wrappers as w
from minigrid import wrappers as m

class Reversed(gym.ActionWrapper):
    def action(self, action):
        return self.action_space.n - 1 - action

class NoLeft(gym.Wrapper):
    def action_masks(self):
        return np.array([0, 1, 1, 1])

class Survival(gym.Wrapper):
    def step(self, action):
        *result, info = self.env.step(action)
        return *result, {**info, "is_success": not result[2]}

lake = lambda: gym.make("FrozenLake-v1", is_slippery=False, max_episode_steps=9)
grid = lambda: gym.make("MiniGrid-LavaGapS5-v0", max_steps=12)
for name, make in dict(
    Scaled=lambda: w.TransformReward(lake(), lambda reward: 3 * reward - 0.5),
    Short=lambda: w.TimeLimit(lake(), 2),
    Reversed=lambda: Reversed(lake()),
    Masked=lambda: NoLeft(lake()),
    Survival=lambda: Survival(lake()),
    Blind=lambda: w.TransformObservation(lake(), lambda at: at % 2, gym.spaces.Discrete(2)),
    Cliff=lambda: w.ClipReward(gym.make("CliffWalking-v1", max_episode_steps=9), -2, 0),
    Taxi=lambda: w.TransformReward(gym.make("Taxi-v4", max_episode_steps=9), abs),
    Bonus=lambda: m.PositionBonus(grid()),
    Undying=lambda: m.NoDeath(grid(), ("lava",)),
    Image=lambda: m.ImgObsWrapper(grid()),
).items():
    gym.register(f"Own{name}-v0", make, disable_env_checker=True)
gym.register("OwnMap-v0", type(lake().unwrapped), kwargs=dict(desc=["SG", "HH"], is_slippery=False))
"""
NAMES = [
    "Scaled",
    "Short",
    "Reversed",
    "Masked",
    "Survival",
    "Blind",
    "Cliff",
    "Taxi",
    "Bonus",
    "Undying",
    "Image",
    "Map",
]
ALL_ACTIONS = {
    "Masked": ["left", "down", "right", "up"],
    "Taxi": ["south", "north", "east", "west", "pick up", "drop off"],
}


def bridge(name):
    Path("mine.py").write_text(MODULE)
    if "OwnMap-v0" not in gymnasium.registry:
        runpy.run_path("mine.py")
    return Bridge("gymnasium", f"env.id=mine:Own{name}-v0")


@pytest.mark.parametrize("name", NAMES)
def test_rewards_and_endings_are_those_of_direct_play(name):
    rng = random.Random(0)
    with bridge(name) as bridged:
        for task in range(12):
            direct, reply = gymnasium.make(f"Own{name}-v0"), bridged.reset(task)
            direct.reset(seed=task)
            names = ALL_ACTIONS.get(name, reply["actions"])
            while not reply.get("done"):
                action = rng.choice(reply["actions"])
                reply = bridged.step(action)
                _, reward, is_over, is_cut, _ = direct.step(names.index(action))
                assert (reply["reward"], reply.get("done", False)) == (reward, is_over or is_cut)


def test_words_hold_only_for_what_the_wrappers_leave():
    with bridge("Masked") as masked, bridge("Reversed") as reversed_, bridge("Blind") as blind:
        assert masked.reset()["actions"] == ["down", "right", "up"]
        assert reversed_.reset()["actions"] == ["0", "1", "2", "3"]
        assert [reply["observation"] for reply in blind.play(["right", "right"])] == list("010")


def test_a_win_is_the_owners_and_no_bonus_is_one():
    with bridge("Survival") as lake, bridge("Bonus") as grid:
        assert lake.play(["left"] * 9)[-1]["outcome"] == "win"
        endings = [grid.play(["go forward"], task=task)[-1] for task in range(12)]
        assert {end["outcome"] for end in endings if end.get("done")} == {"loss"}
