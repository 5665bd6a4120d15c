"""The batch that mage played, as the baseline replays it."""

import json
import tomllib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Target:
    """A token that was drawn, and not forced."""

    #: How many of the turn's `fed` tokens come before it.
    offset: int
    token: int
    #: The tokens allowed in its place, or None for all.
    allowed: tuple[int, ...] | None
    logprob: float


@dataclass(frozen=True, eq=False)
class Turn:
    """One response. Forced tokens before its first draw count as prompt, and cost no step."""

    prompt: tuple[int, ...]
    #: The response up to its last draw. Nothing after that needs a forward pass.
    fed: tuple[int, ...]
    targets: tuple[Target, ...]
    is_note: bool
    advantage: float
    #: Turns of one round are sampled together.
    round: tuple[int, bool, int]


def load(path: Path) -> tuple[list[Turn], dict[str, Any]]:
    """The turns that have a drawn token, and the run's configuration."""
    batch = json.loads(path.read_text())
    advantages = iter(batch["advantages"])
    turns = []
    for member in (member for group in batch["groups"] for member in group["members"]):
        for index, turn in enumerate(member["turns"]):
            advantage, ids = next(advantages), turn["response_ids"]
            drawn = [(i, kind) for i, kind in enumerate(turn["supports"]) if kind != "Forced"]
            if not drawn:
                continue
            first, last = drawn[0][0], drawn[-1][0]
            targets = tuple(
                Target(
                    i - first,
                    ids[i],
                    None if kind == "Any" else tuple(kind["OneOf"]),
                    turn["logprobs"][i],
                )
                for i, kind in drawn
            )
            is_note = turn["kind"] == "reflect"
            step = sum(other["episode"] == turn["episode"] for other in member["turns"][:index])
            prompt, fed = tuple(turn["prompt_ids"] + ids[:first]), tuple(ids[first:last])
            when = (turn["episode"], is_note, 0 if is_note else step)
            turns.append(Turn(prompt, fed, targets, is_note, advantage, when))
    return turns, tomllib.loads(batch["config"])


def by_length(items: Sequence[T], length: Callable[[T], int], budget: int) -> Iterator[list[T]]:
    """Batches of similar length, each of about `budget` tokens once padded."""
    batch: list[T] = []
    for item in sorted(items, key=length):
        if batch and (len(batch) + 1) * length(item) > budget:
            yield batch
            batch = []
        batch.append(item)
    if batch:
        yield batch


def by_prompt(turns: Sequence[Turn], merge: bool) -> list[list[Turn]]:
    """The turns that share one pass over their prompt."""
    if not merge:
        return [[turn] for turn in turns]
    merged: dict[tuple[int, ...], list[Turn]] = {}
    for turn in turns:
        merged.setdefault(turn.prompt, []).append(turn)
    return list(merged.values())
