"""Trains agents alike on a rewritten memory, on a window of history and on the whole history."""

from __future__ import annotations

from statistics import fmean

from chips import STRANGERS, matches
from recording import HERE, Agent, Json, interval, parser, rounded, save, train

#: The episodes of a test's match, which is longer than one of training.
EPISODES = 60
#: What a rewritten memory gets by default in `regulars`, with a fixed number of groups.
QUOTES = {
    "meta.replay_share": 0.6,
    "prompt.list_actions": False,
    "warm_start.steps": 20,
    "warm_start.tasks": 2,
    "warm_start.single_tasks": 16,
    "warm_start.learning_rate": 0.002,
    "train.updates": 250,
    "train.tasks": 6,
    "train.group": 2,
    "train.token_budget": 0,
    "train.learning_rate": [0.003, 0.0002],
    "advantage.anchor_by_prompt": True,
    "loss.action.entropy": [0.05, 0.02],
    "loss.action.kl": 0.0,
    "loss.action.unlikelihood": 0.0,
}
#: A shorter training than `kuhn-long`'s own, with as many updates on replays: one.
SHORTER = {"train.updates": 120, "meta.episodes": 40, "meta.replay_share": 0.01}
#: Each task's source, what all its agents change in that, and the sizes of a fixed memory.
TASKS: dict[str, tuple[str, Json, list[int]]] = {
    "kuhn": ("kuhn-long", SHORTER, [38, 76]),
    "regulars": (str(HERE.parent / "long/regulars.toml"), QUOTES, [32, 64, 256]),
}


def kuhn(agent: Agent) -> list[dict[str, float]]:
    """Chips a hand in each ten hands, as a mean over the seven opponents that it never met."""
    each = [matches(agent, name, [them] * EPISODES, 60) for name, them in STRANGERS.items()]
    return [
        interval([fmean(fmean(own[first : first + 10]) for own in task) for task in zip(*each)])
        for first in range(0, EPISODES, 10)
    ]


def regulars(agent: Agent) -> list[dict[str, float]]:
    settings = {"meta.episodes": EPISODES, "eval.tasks": 200, "prompt.max_tokens": 8192}
    return [rounded(span["reward"]) for span in agent.evaluate(settings)["spans"]]


def history_tokens(agent: Agent) -> float:
    """The tokens that one more episode adds to the whole history."""
    settings = {"meta.episodes": 31, "eval.tasks": 20, "prompt.max_tokens": 8192}
    growth = []
    for played in agent.transcripts(settings):
        first = {turn["episode"]: len(turn["prompt_ids"]) for turn in reversed(played["turns"])}
        growth.append((first[31] - first[1]) / 30)
    return round(fmean(growth), 1)


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    arguments.add_argument("--tokens", type=int, nargs="+", help="only these; 0 is the history")
    options = arguments.parse_args()
    for task in options.tasks:
        source, shared, sizes = TASKS[task]
        arms = [(memory, size) for memory in ("rewrite", "window") for size in sizes]
        arms.append(("history", 0))
        if options.tokens:
            arms = [(memory, size) for memory, size in arms if size in options.tokens]
        for seed in options.seeds:
            for memory, size in arms:
                settings = {**shared, "meta.memory": memory, "eval.tasks": 0, "eval.every": 0}
                settings.update({"meta.memory_tokens": size} if size else {})
                agent, minutes = train(options, source, f"{task}-{memory}-{size}", seed, settings)
                figures: Json = {"cpu_minutes": minutes}
                figures["spans"] = (kuhn if task == "kuhn" else regulars)(agent)
                figures.update({} if size else {"tokens_an_episode": history_tokens(agent)})
                key = {"task": task, "memory": memory, "tokens": size, "seed": seed}
                save("memories", key, figures)
