"""Plays the original ALFWorld, as the oracle and the baseline for the one in Rust.

    oracle.py record DATA STEPS   prints a line of JSON for each episode, STEPS or more in each game
    oracle.py time DATA GAMES     prints the steps a second of the original as it is released

It needs `pip install alfworld==0.4.2 textworld==1.8.0`.
"""

from __future__ import annotations

import functools
import gc
import json
import os
import random
import sys
import time
from pathlib import Path
from typing import Any

TURNS = 50
# The chance that an episode follows the expert on a turn, in rotation.
EXPERT_SHARES = [1.0, 0.0, 0.7, 0.0, 0.4]


def make_engine(data: Path) -> Any:
    # Without this, importing the package creates a folder in the user's home.
    os.environ["ALFWORLD_DATA"] = str(data)
    from alfworld.agents.environment import alfred_tw_env as alfred
    from textworld import EnvInfos
    from textworld.envs import PddlEnv

    engine = PddlEnv(EnvInfos(won=True, admissible_commands=True))
    return alfred.AlfredInfos(alfred.AlfredDemangler(engine))


def remember_parses() -> None:
    """Saves the original from parsing and copying the same things again, which is most of its
    time. Its rules, its planner and its grammar still decide every word."""
    import fast_downward
    from textworld.envs.pddl import logic, textgen
    from textworld.logic import Rule

    translate = functools.lru_cache(maxsize=1)(fast_downward.pddl2sas)
    # The optimised translation serves only the planner's expert, which does not play here.
    fast_downward.pddl2sas = lambda domain, problem, **_: translate(domain, problem)
    logic._parse_and_convert = functools.cache(logic._parse_and_convert)
    Rule.parse_conjunctive_query = functools.cache(Rule.parse_conjunctive_query)
    parse = functools.cache(textgen._parse_and_convert)

    def clone(value: Any) -> Any:
        if isinstance(value, list):
            return [clone(item) for item in value]
        if isinstance(value, dict):
            return dict(value)
        twin = object.__new__(type(value))
        twin.__dict__.update(value.__dict__)
        if isinstance(twin.symbol, textgen.Symbol):
            twin.symbol = clone(twin.symbol)
        return twin

    textgen.deepcopy = clone
    textgen._parse_and_convert = lambda *args, **keys: clone(parse(*args, **keys))

    # A command's words rest only on its arguments and on where receptacles stand, which is fixed.
    derive = textgen.ContextSensitiveGrammar.derive

    def derive_once(grammar: Any, start: str, context: dict[str, Any]) -> Any:
        if start.startswith("#"):
            return derive(grammar, start, context)
        known = grammar.__dict__.setdefault("commands", {})
        key = (start, *(v.id for name, v in context["variables"].items() if name != "lstart"))
        if key not in known:
            known[key] = derive(grammar, start, context)
        return known[key]

    textgen.ContextSensitiveGrammar.derive = derive_once


def random_command(commands: list[str], rng: random.Random) -> str:
    """Draws the verb first, since most commands are walks and few of those change anything."""
    if rng.random() < 0.02:
        return rng.choice(["go to garbagecan 1", "open fridge 1", "take mug 1 from desk 1", "sing"])
    verbs = sorted({command.split()[0] for command in commands})
    rare = {"go": 4.0, "help": 0.05, "inventory": 0.3}
    [verb] = rng.choices(verbs, [rare.get(verb, 1.0) for verb in verbs])
    return rng.choice([command for command in commands if command.split()[0] == verb])


def play(engine: Any, expert_share: float, rng: random.Random) -> list[dict[str, object]]:
    state = engine.reset()
    command = None
    turns: list[dict[str, object]] = []
    while True:
        commands = state.admissible_commands
        turns.append(
            {"command": command, "text": state.feedback, "commands": commands, "won": state.won}
        )
        if state.won or len(turns) > TURNS:
            return turns
        follows = rng.random() < expert_share
        command = state["extra.expert_plan"][0] if follows else random_command(commands, rng)
        state, _, _ = engine.step(command)


def record(data: Path, games: list[Path], steps: int) -> None:
    plain = make_engine(data)
    from alfworld.agents.environment.alfred_tw_env import AlfredExpert

    remember_parses()
    # Translating a game makes millions of objects, and collecting them would double its time.
    gc.set_threshold(100_000)
    expert = AlfredExpert(plain)
    for game in games:
        name = game.relative_to(data).as_posix()
        rng = random.Random(name)
        random.seed(name)
        expert.load(str(game))
        played = episodes = 0
        while played < steps:
            share = EXPERT_SHARES[episodes % len(EXPERT_SHARES)]
            plain.request_infos.facts = share > 0
            turns = play(expert if share > 0 else plain, share, rng)
            print(json.dumps({"game": name, "turns": turns}), flush=True)
            played += len(turns) - 1
            episodes += 1


def measure(data: Path, games: list[Path]) -> None:
    engine = make_engine(data)
    rng = random.Random(0)
    steps, seconds = 0, 0.0
    for game in games:
        engine.load(str(game))
        state = engine.reset()
        start = time.perf_counter()
        for _ in range(TURNS):
            state, _, _ = engine.step(rng.choice(state.admissible_commands))
        seconds += time.perf_counter() - start
        steps += TURNS
    print(f"the original, without its resets: {steps / seconds:.1f} steps a second")


def main() -> None:
    mode, folder, count = sys.argv[1:]
    data = Path(folder)
    games = sorted(data.glob("json_2.1.1/*/*/*/game.tw-pddl"))
    if mode == "record":
        record(data, games, int(count))
    else:
        measure(data, random.Random(0).sample(games, int(count)))


if __name__ == "__main__":
    main()
