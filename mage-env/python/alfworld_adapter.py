"""ALFWorld's text games as a mage environment."""

from __future__ import annotations

import argparse
import functools
import json
import os
import random
import sys
import zlib
from pathlib import Path
from typing import Any

from mage_bridge import InputError, Opening, Reset, Step, serve

RULES = "You are in a house. Do the task within {turns} turns, giving one command a turn."
TASK_MARK = "Your task is to:"
WIN = 10.0
SOURCE = "`alfworld-download` fetches the real games, by default into ~/.cache/alfworld"


@functools.cache
def find_games(data: Path, name: str) -> list[Path]:
    """A folder's game files, in a fixed order that mixes the kinds of task."""
    folder = data / "json_2.1.1" / name
    files = folder.glob("*/*/game.tw-pddl")
    # ALFWorld's own loader leaves these two kinds out as well.
    games = [f for f in files if "movable" not in f.parts[-3] and "Sliced" not in f.parts[-3]]
    if not games:
        found = ", ".join(sorted(path.name for path in folder.parent.glob("*/"))) or "none"
        raise InputError(f"{folder} holds no game.tw-pddl (splits found: {found}); {SOURCE}")
    return sorted(games, key=lambda game: (zlib.crc32(game.parts[-2].encode()), game))


@functools.cache
def is_solvable(game: Path) -> bool:
    try:
        content = json.loads(game.read_bytes())
        if missing := {"pddl_domain", "grammar", "pddl_problem"} - set(content):
            raise ValueError(f"it lacks {', '.join(sorted(missing))}")
        return bool(content.get("solvable"))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"{game} is not an ALFWorld game ({error}); {SOURCE}") from error


@functools.cache
def split_games(data: Path, name: str, split: str) -> list[Path]:
    """A split's solvable games. Validation takes every tenth game away from training."""
    games = [game for game in find_games(data, name) if is_solvable(game)]
    if split != "test":
        games = [game for i, game in enumerate(games) if (i % 10 == 9) == (split == "validation")]
    if not games:
        raise InputError(f"{name} in {data} has too few solvable games for {split}; {SOURCE}")
    return games


def make_engine(data: Path, expert: bool) -> Any:
    # Without this, importing the package creates a folder in the user's home.
    os.environ["ALFWORLD_DATA"] = str(data)
    try:
        from alfworld.agents.environment import alfred_tw_env as alfred
        from textworld import EnvInfos
        from textworld.envs import PddlEnv

        engine = PddlEnv(EnvInfos(won=True, admissible_commands=True))
    except ImportError as error:
        raise InputError(
            f"{sys.executable} cannot import ALFWorld ({error}); run `pip install alfworld`"
        ) from error
    engine = alfred.AlfredInfos(alfred.AlfredDemangler(engine))
    return alfred.AlfredExpert(engine) if expert else engine


class AlfWorld:
    def __init__(self, settings: argparse.Namespace, idle: list[Any]) -> None:
        self.settings, self.idle = settings, idle
        self.engine: Any = None
        self.game: Path | None = None

    def reset(self, request: Reset) -> Opening:
        settings = self.settings
        if settings.train_split == settings.test_split:
            raise InputError(f"ALFWorld cannot both train and test on {settings.test_split}")
        name = settings.test_split if request.split == "test" else settings.train_split
        games = split_games(settings.data, name, request.split)
        game = games[request.task % len(games)]
        if self.engine is None:
            self.engine = (
                self.idle.pop() if self.idle else make_engine(settings.data, settings.expert)
            )
        if game != self.game:
            self.game = None
            self.engine.load(str(game))
            self.game = game
        self.seed, self.turn = request.meta_seed, 0
        self.done_so_far: list[str] = []
        self.state = self.engine.reset()
        welcome, _, task = self.state.feedback.partition(TASK_MARK)
        room = welcome.strip().rpartition("\n\n")[2]
        rules = f"{RULES.format(turns=settings.turns)}\nTask: {task.strip()}"
        actions = self.state.admissible_commands
        return Opening(rules, room, actions, teacher=self.advice(), tasks=len(games))

    def step(self, action: str) -> Step:
        self.turn += 1
        action = " ".join(action.lower().split())
        valid = action in self.state.admissible_commands
        text = "Nothing happens."
        if valid:
            # The expert draws from the global generator, which the instances share.
            random.seed(f"{self.seed} {self.turn}")
            self.state, _, _ = self.engine.step(action)
            self.done_so_far.append(action)
            text = self.state.feedback.strip()
        if self.state.won:
            return Step(text, WIN, done=True, outcome="win", summary=self.summary("did the task"))
        if self.turn >= self.settings.turns:
            summary = self.summary("ran out of turns")
            return Step(text, done=True, outcome="loss", valid=valid, summary=summary)
        return Step(
            text, actions=self.state.admissible_commands, valid=valid, teacher=self.advice()
        )

    def advice(self) -> str | None:
        return self.state["extra.expert_plan"][0] if self.settings.expert else None

    def summary(self, result: str) -> str:
        visits = [c.removeprefix("go to ") for c in self.done_so_far if c.startswith("go to ")]
        return f"I went to {', '.join(dict.fromkeys(visits)) or 'no place'} and {result}."

    def close(self) -> None:
        # Each engine loads its own copy of the planner and never frees it, so engines are reused.
        if self.engine is not None:
            self.idle.append(self.engine)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--train-split", required=True)
    parser.add_argument("--test-split", required=True)
    parser.add_argument("--turns", type=int, required=True)
    parser.add_argument("--expert", action="store_true")
    settings = parser.parse_args()
    idle: list[Any] = []
    serve(lambda: AlfWorld(settings, idle))


if __name__ == "__main__":
    main()
