"""A data set of prompts: reading its rows, and dealing them into splits."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Union

from mage_bridge import InputError
from mage_standards.questions import SPLITS, digest

#: A JSONL file, or its rows: dictionaries, a data frame, or a Hugging Face data set.
Rows = Union[str, "os.PathLike[str]", Iterable[Mapping[str, Any]]]
ROLES = ("system", "user", "assistant")


@dataclass(frozen=True)
class Row:
    #: Where it stands, for errors.
    place: str
    columns: Mapping[str, Any]
    #: Its prompt as a chat, which ends with a user's message.
    messages: list[dict[str, str]]

    @property
    def key(self) -> int:
        """The same for prompts that differ only in white space."""
        return digest([(said["role"], said["content"].split()) for said in self.messages])


def read(source: Rows) -> list[Row]:
    if isinstance(source, (str, os.PathLike)):
        given = lines(os.fspath(source))
    else:
        # Iterating over a data frame would give the names of its columns.
        records = source.to_dict("records") if hasattr(source, "iloc") else source  # type: ignore[attr-defined]
        given = ((f"row {index} of the data set", row) for index, row in enumerate(records))
    return [Row(place, columns, messages_of(place, columns)) for place, columns in given]


def lines(path: str) -> Iterator[tuple[str, Any]]:
    try:
        with open(path, "rb") as file:
            for number, line in enumerate(file, 1):
                place = f"{path}, line {number}"
                try:
                    if text := line.decode("utf-8-sig").strip():
                        yield place, json.loads(text)
                except UnicodeDecodeError:
                    raise InputError(f"{place}: it is not UTF-8; save the file as that") from None
                except (ValueError, RecursionError) as error:
                    cause = getattr(error, "msg", error)
                    raise InputError(f"{place}: it is not a JSON object ({cause})") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def messages_of(place: str, columns: object) -> list[dict[str, str]]:
    if not isinstance(columns, Mapping) or "prompt" not in columns:
        found = (
            f"has only {', '.join(map(str, columns))}" if isinstance(columns, Mapping) else "is not"
        )
        raise InputError(f'{place}: expected an object with a "prompt", and it {found}')
    prompt = columns["prompt"]
    if isinstance(prompt, str):
        prompt = [{"role": "user", "content": prompt}]
    if isinstance(prompt, Mapping) or not isinstance(prompt, Iterable):
        raise InputError(f'{place}: "prompt" must be a text or a list of messages')
    messages = []
    for said in prompt:
        if not (isinstance(said, Mapping) and isinstance(said.get("content"), str)):
            raise InputError(f'{place}: each message needs a "role", and a text as its "content"')
        if said.get("role") not in ROLES:
            raise InputError(
                f"{place}: a role must be one of {', '.join(ROLES)}, not {said.get('role')!r}"
            )
        messages.append({"role": said["role"], "content": said["content"]})
    if not messages or messages[-1]["role"] != "user" or not messages[-1]["content"].strip():
        raise InputError(f"{place}: the prompt must end with a user's message that is not empty")
    return messages


def deal(rows: list[Row]) -> dict[str, list[Row]]:
    """Each split's rows, in an order that their prompts decide, but with the longest first.

    Rows keep any `split` that they name, and the others train. Validation and the test, if no row
    names them, each take about a tenth of those prompts. Rows with one prompt stay together.
    """
    keys = [row.key for row in rows]
    named: dict[int, tuple[str, str]] = {}
    for key, row in zip(keys, rows):
        if (split := row.columns.get("split")) is None:
            continue
        if split not in SPLITS:
            raise InputError(
                f'{row.place}: "split" must be train, validation or test, not {split!r}'
            )
        other, place = named.setdefault(key, (split, row.place))
        if other != split:
            raise InputError(f"{row.place}: its prompt is in {split}, and at {place} in {other}")
    splits = {key: split for key, (split, _) in named.items() if split != "train"}
    taken = set(splits.values())
    free = sorted(set(keys) - splits.keys())
    for key in free:
        # By its own hash alone, so that no prompt changes its split when others are added.
        split = SPLITS[key % len(SPLITS)]
        splits[key] = "train" if split in taken else split
    # A few prompts may all hash one way.
    for split in ("train", "test", "validation"):
        counts = Counter(splits[key] for key in free)
        spare = (key for key in free if counts[splits[key]] > 1)
        if split not in splits.values() and (moved := next(spare, None)) is not None:
            splits[moved] = split

    dealt: dict[str, list[Row]] = {split: [] for split in SPLITS}
    for key, row in sorted(zip(keys, rows), key=lambda pair: pair[0]):
        dealt[splits[key]].append(row)
    for split, members in dealt.items():
        if not members:
            count = len(splits)
            raise InputError(
                f"the data set has {count} different prompts, and none is left for `{split}`"
            )
        sizes = [
            sum(len(said["content"].encode(errors="replace")) for said in row.messages)
            for row in members
        ]
        members.insert(0, members.pop(sizes.index(max(sizes))))
    return dealt
