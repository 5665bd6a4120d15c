"""Plays ALFWorld's expert through TextWorld's own interface, as the reference for the adapter.

Usage: alfworld_direct.py DATA GAMES TURNS. Prints a line of JSON for each of the first test games.
"""

import json
import os
import random
import sys
from pathlib import Path

from alfworld_adapter import split_games


def play(game: Path, turns: int) -> dict[str, object]:
    import textworld.gym
    from alfworld.agents.environment import alfred_tw_env as alfred

    wanted = textworld.EnvInfos(won=True, admissible_commands=True, extras=["expert_plan"])
    wrappers = [alfred.AlfredDemangler, alfred.AlfredInfos, alfred.AlfredExpert]
    name = textworld.gym.register_game(
        str(game), wanted, max_episode_steps=turns, wrappers=wrappers
    )
    env = textworld.gym.make(name)
    _, infos = env.reset()
    transcript: list[tuple[str, str]] = []
    done = False
    while not done:
        command = infos["extra.expert_plan"][0]
        # The adapter's draws at seed 0, so that the expert chooses alike.
        random.seed(f"0 {len(transcript) + 1}")
        text, _, done, infos = env.step(command)
        transcript.append((command, text.strip()))
    env.close()
    return {"won": infos["won"], "transcript": transcript}


if __name__ == "__main__":
    data, games, turns = sys.argv[1:]
    os.environ["ALFWORLD_DATA"] = data
    for game in split_games(Path(data), "valid_seen", "test")[: int(games)]:
        print(json.dumps(play(game, int(turns))), flush=True)
