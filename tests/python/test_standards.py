"""Gymnasium, MiniGrid, BabyAI and GEM, against the real packages."""

import math
import re
from pathlib import Path

import pytest
from conftest import QUICK, ROOT, Bridge, mage, sets
from gymnasium.envs.toy_text.frozen_lake import generate_random_map

import mage_rl

WAY = ["down", "down", "right", "down", "right", "right"]


@pytest.mark.parametrize(
    ("name", "id"),
    [
        ("gymnasium", "FrozenLake-v1"),
        ("gymnasium", "FrozenLake8x8-v1"),
        ("gymnasium", "CliffWalkingSlippery-v1"),
        ("gymnasium", "Taxi-v4"),
        ("gymnasium", "Blackjack-v1"),
        ("gymnasium", "MiniGrid-DoorKey-5x5-v0"),
        ("gymnasium", "MiniGrid-Dynamic-Obstacles-6x6-v0"),
        ("gymnasium", "BabyAI-PickupLoc-v0"),
        ("gem", "game:GuessTheNumber-v0-easy"),
        ("gem", "game:Minesweeper-v0-easy"),
        ("gem", "rg:leg_counting"),
    ],
)
def test_it_conforms(name, id):
    mage("check", name, "--tasks=3", *sets(f"env.id={id}", "env.turns=20"))


def test_a_lake_is_its_tasks_and_its_holes_are_hidden():
    with Bridge("frozenlake") as lake:
        assert len({str(lake.reset(task)) for task in range(20)}) == 1
        for task in range(40):
            cells = "".join(generate_random_map(4, seed=task))
            is_safe = all(cells[cell] == "F" for cell in (4, 8, 9, 13, 14))
            last = lake.play(WAY, task=task, seed=task + 5)[-1]
            assert (last["reward"], last["outcome"]) == ((1, "win") if is_safe else (0, "loss"))
        last = lake.play(["left"] * 9)[-1]
        assert last["truncated"] and "outcome" not in last


def test_slips_are_the_episodes_own():
    options = 'env.options.desc=["SFFFF", "FFFFF", "FFFFF", "FFFFF", "FFFFG"]'
    with Bridge("gymnasium", "env.id=FrozenLake-v1", options) as lake:
        assert len({str(lake.play(WAY, task=1, seed=seed)) for seed in range(10)}) > 5
        assert lake.play(WAY, task=1, seed=3) == lake.play(WAY, task=1, seed=3)


def test_the_lakes_value_without_memory_is_that_of_gymnasiums_maps():
    maps = ["".join(generate_random_map(4, seed=seed)) for seed in range(20_000)]
    won = sum(all(cells[cell] == "F" for cell in (4, 8, 9, 13, 14)) for cells in maps)
    assert "no_memory = 0.3816" in mage("config", "frozenlake")
    assert won / len(maps) == pytest.approx(0.3816, abs=0.01)


def test_a_taxi_is_offered_only_what_its_mask_allows():
    with Bridge("gymnasium", "env.id=Taxi-v4") as taxi:
        replies = taxi.play(["north"] * 5)
        assert "1. The passenger" in replies[-1]["observation"]
        assert "north" not in replies[-1]["actions"] and not replies[-1]["valid"]


def test_an_environment_of_ones_own_may_print_and_speak_in_text():
    Path("echo.py").write_text("""
import gymnasium
from gymnasium.spaces import Text
print("loading")

class Echo(gymnasium.Env):
    observation_space = action_space = Text(9)
    instructions = "Say it back."

    def __init__(self, word):
        self.word = word

    def reset(self, *, seed=None, options=None):
        print("resetting")
        return self.word, {}

    def step(self, action):
        return "over", action == self.word, True, False, {}

gymnasium.register("Echo-v0", Echo)
""")
    with Bridge("gymnasium", "env.id=echo:Echo-v0", "env.options.word=hello") as echo:
        opening, refused, last = echo.play(["much too long a text", "hello"])
    assert (opening["instructions"], opening["observation"]) == ("Say it back.", "hello")
    assert "actions" not in opening and not refused["valid"] and last["reward"] == 1


@pytest.mark.parametrize(
    ("name", "setting", "cause"),
    [
        ("gymnasium", "env.id=FrozenLak-v1", "Did you mean"),
        ("gymnasium", "env.id=CartPole-v1", "must be text or discrete"),
        ("gymnasium", "env.id=Pendulum-v1", "the action space must be"),
        ("frozenlake", "env.options.slippy=1", "slippy"),
        ("gem", "env.id=game:GuessTheNumber", "did you mean"),
    ],
)
def test_a_wrong_setting_is_named(name, setting, cause):
    assert cause in mage("train", name, *sets(setting, "policy.model=tiny"), code=2)


def test_a_grid_is_told_from_the_agents_view():
    with Bridge("gymnasium", "env.id=MiniGrid-Empty-5x5-v0") as grid:
        way = ["go forward", "go forward", "turn right", "go forward", "go forward"]
        replies = grid.play(way)
    assert replies[0]["observation"] == (
        "You face east. A wall is 1 left. A wall is 3 right. A wall is 3 ahead. "
        "A green goal is 2 ahead and 2 right."
    )
    assert replies[-1]["outcome"] == "win"


def test_babyais_bot_teaches():
    with Bridge("babyai") as level:
        for task in range(10):
            reply = level.reset(task)
            while not reply.get("done"):
                reply = level.step(reply["teacher"])
            assert reply["outcome"] == "win"


def test_gems_instances_leave_one_another_alone():
    with Bridge("gem", "env.id=game:Minesweeper-v0-easy") as mines:
        alone = mines.play(["reveal 0 0"], task=4)
        assert alone[1]["valid"]
        mines.reset(task=4), mines.reset(task=5, id=1), mines.step("reveal 2 2", id=1)
        assert mines.step("\\boxed{reveal 0 0}") == alone[1]


def test_gems_partial_reward_is_no_win():
    with Bridge("gem", "env.id=game:GuessTheNumber-v0-easy", "env.options.max_turns=1") as game:
        endings = [game.play([str(guess)])[-1] for guess in range(1, 11)]
    assert [ending.get("outcome") for ending in endings].count("win") == 1
    assert sum(0 < ending["reward"] < 1 for ending in endings) >= 8


def test_a_question_of_gems_stays_with_its_task_and_its_split_and_can_be_won():
    with Bridge("gem", "env.id=rg:basic_arithmetic") as quiz:
        asked = {
            split: [quiz.reset(task, split=split)["instructions"] for task in range(150)]
            for split in ("train", "test")
        }
        assert quiz.reset(7, seed=9, id=1)["instructions"] == asked["train"][7]
        assert not set(asked["train"]) & set(asked["test"])
    with Bridge("gem", "env.id=rg:gcd") as quiz:
        numbers = re.findall(r"\d+", quiz.reset()["instructions"])
        right = math.gcd(*map(int, numbers))
        endings = [quiz.play([str(answer)])[-1]["outcome"] for answer in (right, right + 1)]
        assert endings == ["win", "loss"]


@pytest.mark.parametrize("preset", ["frozenlake", "babyai"])
def test_it_trains(preset):
    run = mage_rl.train(preset, settings={**QUICK, "env.turns": 3}, backend="cpu")
    assert run.transcripts.valid[run.transcripts.kind == "act"].all() and not run.results.empty


def test_gem_is_played_as_a_chat():
    model = ROOT / "mage-policy/tests/fixtures/granitemoehybrid"
    settings = {"env.id": "game:GuessTheNumber-v0-easy", "policy.note_tokens": 4}
    played = mage_rl.evaluate(env="gem", model=model, settings=settings, tasks=2)
    assert played.reward.tolist() == pytest.approx([-0.1] * 3)
