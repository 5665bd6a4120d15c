"""Makes a Python class into an environment for mage. Needs only Python 3.9 or later.

Write a class with `reset` and `step`, and pass it to `serve`. Import this module before any
package that prints as it loads: from then on all output goes to standard error, even from C code
or a subprocess, and cannot corrupt the replies.
"""

from __future__ import annotations

import functools
import json
import os
import sys
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO, Literal, Protocol

SLOT = "…"
"""Marks the free-text part of a legal action, as in `search[…]`."""


class InputError(Exception):
    """The user's settings or data are wrong. mage shows the message alone, with no traceback."""


@dataclass(frozen=True)
class Reset:
    """Which episode to start. The same `split` and `task` must give the same task."""

    split: Literal["train", "validation", "test"]
    task: int
    episode: int
    seed: int = 0
    opponent: str | None = None
    seat: Literal["first", "second"] | None = None


@dataclass
class Opening:
    """The start of an episode. Without `actions`, any text may be tried."""

    instructions: str
    observation: str
    actions: Sequence[str] | None = None
    anchor: str | None = None
    teacher: str | None = None


@dataclass
class Step:
    """The result of a turn. `outcome` and `summary` come only with `done`."""

    observation: str
    reward: float = 0.0
    done: bool = False
    actions: Sequence[str] | None = None
    outcome: Literal["win", "draw", "loss"] | None = None
    valid: bool = True
    anchor: str | None = None
    summary: str | None = None
    teacher: str | None = None


class Env(Protocol):
    """Plays one episode at a time. If it has a `close` method, that is called at the end."""

    def reset(self, request: Reset, /) -> Opening: ...

    def step(self, action: str, /) -> Step: ...


def serve(make_env: Callable[[], Env]) -> None:
    """Answers requests until standard input ends, calling `make_env` once for each instance."""
    requests, replies = _claim_streams()
    instances: dict[int, Env] = {}
    for line in requests:
        if line.isspace():
            continue
        ident = None
        try:
            request = json.loads(line)
            ident = request["id"]
            reply = _encode({"id": ident, **_answer(request, instances, make_env)})
        except InputError as error:
            reply = _encode({"id": ident, "error": str(error), "bad_input": True})
        except Exception as error:
            traceback.print_exc()
            reply = _encode({"id": ident, "error": f"{type(error).__name__}: {error}"})
        replies.write(reply.encode(errors="replace") + b"\n")
        replies.flush()
    for env in instances.values():
        _close(env)


def _answer(
    request: dict[str, Any], instances: dict[int, Env], make_env: Callable[[], Env]
) -> dict[str, Any]:
    kind, ident = request["type"], request["id"]
    if kind == "step":
        return _fields(instances[ident].step(request["action"]), Step)
    if kind == "reset":
        if ident not in instances:
            instances[ident] = make_env()
        known = {key: request[key] for key in Reset.__dataclass_fields__ if key in request}
        return _fields(instances[ident].reset(Reset(**known)), Opening)
    if kind == "close":
        _close(instances.pop(ident, None))
        return {}
    raise ValueError(f"unknown type of request {kind!r}")


def _fields(result: object, expected: type) -> dict[str, Any]:
    if not isinstance(result, expected):
        raise TypeError(f"expected {expected.__name__} but got {type(result).__name__}")
    return {key: value for key, value in vars(result).items() if value is not None}


def _close(env: Env | None) -> None:
    if close := getattr(env, "close", None):
        close()


def _plain(value: Any) -> Any:
    """Converts NumPy's and PyTorch's scalars and arrays."""
    if not hasattr(value, "tolist"):
        raise TypeError(f"a reply cannot hold a {type(value).__name__}")
    return value.tolist()


_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_plain).encode


@functools.cache
def _claim_streams() -> tuple[BinaryIO, BinaryIO]:
    """Moves the conversation to private descriptors, out of every other reader's and writer's way.

    `sys.stdout` is flushed only afterwards, so that what it still holds is diverted too.
    """
    streams = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    sys.stdout.flush()
    sys.stdout = sys.stderr
    return streams


# mage sets this for its children. Elsewhere, as in a unit test, importing changes nothing.
if os.environ.pop("MAGE_BRIDGE", None):
    _claim_streams()
