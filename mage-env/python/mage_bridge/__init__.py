"""Makes a Python class into an environment for mage, and a run into an `Agent`. Needs Python 3.9.

Write a class with `reset` and `step`, and pass it to `serve`. A game for two returns `Position`s.
Any of its methods may be `async`, and its instances then wait side by side.
Import this module before any package that prints as it loads: from then on all output goes to
standard error, even from C code or a subprocess, and cannot corrupt the replies.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import json
import math
import os
import random
import subprocess
import sys
import sysconfig
import threading
import traceback
from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, BinaryIO, Literal, Protocol

if TYPE_CHECKING:
    from concurrent.futures import Future

SLOT = "…"
"""Marks the free-text part of a legal action, as in `search[…]`."""

SEATS: tuple[Literal["first"], Literal["second"]] = ("first", "second")


class InputError(Exception):
    """The user's settings or data are wrong. mage shows the message alone, with no traceback."""


@dataclass(frozen=True)
class Reset:
    """Which episode to start. The same `split` and `task` must give the same task.

    `seed` is for this episode's luck. `meta_seed` stays the same through a meta-episode.
    """

    split: Literal["train", "validation", "test"]
    task: int
    episode: int
    seed: int = 0
    opponent: str | None = None
    seat: Literal["first", "second"] | None = None
    player: str | None = None
    both_seats: bool = False
    first_seed: int | None = None

    @property
    def meta_seed(self) -> int:
        """The `seed` of the first episode."""
        return self.seed if self.first_seed is None else self.first_seed

    def task_rng(self) -> random.Random:
        """A generator for what stays hidden through a task. It is the same in every episode."""
        return random.Random(f"{self.split} {self.task}")

    def episode_rng(self) -> random.Random:
        """A generator for luck. It differs in every episode and every member of a group."""
        return random.Random(f"{self.split} {self.task} {self.meta_seed} {self.episode}")


@dataclass(frozen=True)
class Tool:
    """A function that the agent may call. `parameters` is the JSON schema of its arguments."""

    name: str
    description: str
    parameters: Mapping[str, Any]


@dataclass(frozen=True)
class Call:
    name: str
    arguments: dict[str, Any]


def read_call(action: str, tools: Sequence[Tool]) -> Call | None:
    """The call in `action`, if it names one of `tools` and gives every required argument.

    The rest of a schema holds under constrained decoding, but a served model may break it.
    """
    try:
        call = Call(**json.loads(action))
    except (ValueError, TypeError, RecursionError):
        return None
    named = [tool.parameters for tool in tools if tool.name == call.name]
    if not named or not isinstance(call.arguments, dict):
        return None
    return call if call.arguments.keys() >= set(named[0].get("required", ())) else None


@dataclass
class Opening:
    """The start of an episode. Without `actions` or `tools`, any text may be tried.

    `tasks` says how many different tasks the split has, if their numbers wrap around.
    `goal` is the words of `instructions` that name one goal of many, each of which pays 1.
    `messages` are a chat that comes before the prompt. Each has a `role` and a `content`.
    """

    instructions: str
    observation: str
    actions: Sequence[str] | None = None
    anchor: str | None = None
    teacher: str | None = None
    tasks: int | None = None
    tools: Sequence[Tool] | None = None
    goal: str | None = None
    messages: Sequence[Mapping[str, str]] | None = None


@dataclass
class Step:
    """The result of a turn. `outcome` and `summary` come only with `done`.

    `truncated` ends the episode at a limit. `metrics` are reported, and the agent never sees them.
    `reached` names a goal that this turn has met, as `Opening.goal` would have.
    """

    observation: str
    reward: float = 0.0
    done: bool = False
    actions: Sequence[str] | None = None
    outcome: Literal["win", "draw", "loss"] | None = None
    valid: bool = True
    anchor: str | None = None
    summary: str | None = None
    teacher: str | None = None
    truncated: bool = False
    metrics: Mapping[str, float] | None = None
    reached: str | None = None


@dataclass
class View:
    """One seat's side of a `Position`. `reward` is what the last move won it, whoever moved.

    The rest is read only on its turn and at the end, and `instructions` only after a reset.
    """

    observation: str = ""
    actions: Sequence[str] | None = None
    reward: float = 0.0
    outcome: Literal["win", "draw", "loss"] | None = None
    anchor: str | None = None
    summary: str | None = None
    instructions: str | None = None


@dataclass
class Position:
    """A two-player game after a reset or a move. `turn` is None once it is over.

    `seats` has the first seat's view, then the second's. `instructions` are for both.
    """

    turn: Literal["first", "second"] | None
    seats: Sequence[View]
    instructions: str | None = None
    valid: bool = True
    truncated: bool = False
    metrics: Mapping[str, float] | None = None


class Game(Protocol):
    """A game for two, whose seats mage fills. `step` plays for whoever's turn it is.

    For scripted opponents of its own, it may have `choose(name) -> str | None`: the move that
    `name` makes now, or None if it has no such opponent.
    """

    def reset(self, request: Reset, /) -> Position: ...

    def step(self, action: str, /) -> Position: ...


class Env(Protocol):
    """Plays one episode at a time. If it has a `close` method, that is called at the end."""

    def reset(self, request: Reset, /) -> Opening: ...

    def step(self, action: str, /) -> Step: ...


class AsyncEnv(Protocol):
    """An `Env` whose methods are coroutines. They run on an event loop in a thread of its own."""

    async def reset(self, request: Reset, /) -> Opening: ...

    async def step(self, action: str, /) -> Step: ...


def serve(make_env: Callable[[], Env | AsyncEnv | Game]) -> None:
    """Answers requests until standard input ends, calling `make_env` once for each instance."""
    requests, replies = _claim_streams()
    writing = threading.Lock()

    def send(reply: bytes) -> None:
        with writing:
            replies.write(reply)
            replies.flush()

    server = Server(make_env, send)
    for line in requests:
        if not line.isspace():
            server.take(line)
    server.close()


class Server:
    """The instances of one environment. Each reply goes to `send`, from any thread."""

    def __init__(
        self, make_env: Callable[[], Env | AsyncEnv | Game], send: Callable[[bytes], None]
    ) -> None:
        self._make_env, self._send = make_env, send
        self._instances: dict[int, _Instance] = {}
        #: The `id` of each object that an instance holds.
        self._in_use: set[int] = set()
        self._modules = 0

    def take(self, line: bytes) -> None:
        """Answers one request. An `async` environment's answer comes later."""
        ident = None
        try:
            request = json.loads(line)
            ident = request["id"]
            instance = self._instance_for(request)
        except Exception as error:
            self._reply(ident, self._refusal(error))
            return
        if instance is None:
            self._reply(ident, {})
        else:
            instance.run(self._answer(instance, request))

    def report(self, error: Exception) -> None:
        traceback.print_exc()

    def sources(self) -> list[str]:
        """The files whose change stops a resume."""
        return _sources()

    def close(self) -> None:
        while self._instances:
            instance = self._instances.popitem()[1]
            if pending := instance.run(instance.close()):
                pending.result()

    def _instance_for(self, request: dict[str, Any]) -> _Instance | None:
        kind, ident = request["type"], request["id"]
        if kind not in ("reset", "step", "close"):
            raise ValueError(f"unknown type of request {kind!r}")
        if kind == "close":
            instance = self._instances.pop(ident, None)
            self._in_use.discard(id(instance and instance.env))
            return instance
        if kind == "reset" and ident not in self._instances:
            env = self._make_env()
            if id(env) in self._in_use:
                raise InputError(
                    f"every instance is the same `{type(env).__name__}` object, so episodes would "
                    "overwrite each other: pass the class, or a function that makes a new one"
                )
            self._in_use.add(id(env))
            self._instances[ident] = _Instance(env)
        return self._instances[ident]

    async def _answer(self, instance: _Instance, request: dict[str, Any]) -> None:
        try:
            answer = await instance.answer(request)
            if len(sys.modules) != self._modules and request["type"] != "close":
                self._modules, answer["sources"] = len(sys.modules), self.sources()
            self._reply(request["id"], answer)
        except Exception as error:
            self._reply(request["id"], self._refusal(error))

    def _refusal(self, error: Exception) -> dict[str, Any]:
        if isinstance(error, InputError):
            return {"error": str(error), "bad_input": True}
        self.report(error)
        return {"error": f"{type(error).__name__}: {error}"}

    def _reply(self, ident: int | None, answer: dict[str, Any]) -> None:
        line = _encode({"id": ident, **answer}).encode(errors="replace")
        if len(line) >= _LONGEST_REPLY:
            self._reply(ident, {"error": f"a reply has {len(line)} bytes, and the limit is 4 MiB"})
        else:
            self._send(line + b"\n")


class Agent:
    """A run's agent, through `mage serve-agent RUN [ARGUMENT]...`. Use it in a `with` block.

    It remembers the episodes of one task, until `forget`.
    """

    def __init__(self, run: str | os.PathLike[str], *arguments: str, mage: str = "mage") -> None:
        command = [mage, "serve-agent", *arguments, "--", os.fspath(run)]
        self._child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._task = 0

    def start(self, opening: Opening) -> str:
        """Begins an episode, and gives its first action."""
        return str(self._ask(type="start", task=self._task, **_fields(opening, Opening))["action"])

    def step(self, step: Step) -> str | None:
        """The next action. Once the episode is over, the agent's note on it, if it keeps notes."""
        reply = self._ask(type="step", **_fields(step, Step))
        answer: str | None = reply.get("action", reply.get("note"))
        return answer

    def recall(self) -> list[dict[str, Any]]:
        """Its memory: each finished episode of this task, with its `note`. It is plain JSON."""
        return list(self._ask(type="recall")["memory"])

    def remember(self, memory: Sequence[dict[str, Any] | str]) -> None:
        """Replaces its memory, between episodes. Each item is one from `recall`, or only a note."""
        if isinstance(memory, str):
            raise TypeError("`remember` takes a list, with an item for each episode")
        self._ask(type="remember", task=self._task, memory=list(memory))

    def forget(self, task: int | None = None) -> None:
        """Empties the memory for `task`, by default the next. Its number seeds the draws."""
        self._ask(type="close")
        self._task = self._task + 1 if task is None else task

    def __enter__(self) -> Agent:
        return self

    def __exit__(self, *_: object) -> None:
        self._child.communicate()

    def _ask(self, **request: Any) -> dict[str, Any]:
        assert self._child.stdin and self._child.stdout
        with contextlib.suppress(BrokenPipeError):
            self._child.stdin.write(_encode({"id": 0, **request}).encode() + b"\n")
            self._child.stdin.flush()
        line = self._child.stdout.readline()
        if not line:
            raise RuntimeError(f"mage serve-agent ended with code {self._child.wait()}")
        reply: dict[str, Any] = json.loads(line)
        if "error" in reply:
            raise RuntimeError(reply["error"])
        return reply


class _Instance:
    def __init__(self, env: Any) -> None:
        self.env = env
        methods = (getattr(env, name, None) for name in ("reset", "step", "close", "choose"))
        self.is_async = any(map(inspect.iscoroutinefunction, methods))
        self.pending: Future[None] | None = None

    def run(self, work: Coroutine[Any, Any, None]) -> Future[None] | None:
        """Does `work` at once or, for an `async` environment, after its earlier work."""
        if not self.is_async:
            # Nothing in it waits, so it needs no event loop.
            with contextlib.suppress(StopIteration):
                work.send(None)
            return None
        import asyncio

        async def in_turn(earlier: Future[None] | None) -> None:
            if earlier:
                await asyncio.wrap_future(earlier)
            await work

        self.pending = asyncio.run_coroutine_threadsafe(in_turn(self.pending), _event_loop())
        return self.pending

    async def call(self, method: str, *arguments: object) -> Any:
        result = getattr(self.env, method)(*arguments)
        return await result if self.is_async and inspect.isawaitable(result) else result

    async def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        if request["type"] == "close":
            await self.close()
            return {}
        expected: type = Step
        if request["type"] == "step":
            result = await self.call("step", request["action"])
        else:
            known = {key: request[key] for key in Reset.__dataclass_fields__ if key in request}
            self.request, expected = Reset(**known), Opening
            result = await self.call("reset", self.request)
        if isinstance(result, Position):
            return await self.advance(result)
        return _fields(result, expected)

    async def close(self) -> None:
        if getattr(self.env, "close", None):
            await self.call("close")

    async def advance(self, position: Position) -> dict[str, Any]:
        """Plays the game's own opponent for as long as it is to move."""
        request = self.request
        own = request.seat or "first"
        if request.both_seats or not getattr(self.env, "choose", None):
            return _position(position)
        while position.turn not in (own, None) and request.opponent is not None:
            if (move := await self.call("choose", request.opponent)) is None:
                break
            after = await self.call("step", move)
            assert isinstance(after, Position), "a game's `step` must return a Position"
            if not after.valid:
                raise InputError(
                    f"the opponent `{request.opponent}` chose the invalid move {move!r}"
                )
            position = _joined(position, after)
        has_player = position.turn == own and request.player is not None
        scripted = await self.call("choose", request.player) if has_player else None
        return {**_position(position), "scripted": scripted}


@functools.cache
def _event_loop() -> Any:
    """It has a thread of its own, since a notebook's is already running in the main one."""
    import asyncio

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def _joined(before: Position, after: Position) -> Position:
    """Two moves as one."""
    seats = [
        replace(new, reward=old.reward + new.reward, instructions=old.instructions)
        if old.reward or old.instructions
        else new
        for old, new in zip(before.seats, after.seats)
    ]
    metrics = {**(before.metrics or {}), **(after.metrics or {})} or None
    return Position(after.turn, seats, before.instructions, before.valid, after.truncated, metrics)


def _position(position: Position) -> dict[str, Any]:
    return {**_fields(position, Position), "seats": [_fields(v, View) for v in position.seats]}


def _fields(result: object, expected: type) -> dict[str, Any]:
    if not isinstance(result, expected):
        raise TypeError(f"expected {expected.__name__} but got {type(result).__name__}")
    fields = {key: value for key, value in vars(result).items() if value is not None}
    if _is_undefined(fields.get("reward", 0)):
        raise ValueError(f"it returned a reward that is not finite: {fields['reward']}")
    if metrics := fields.get("metrics"):
        # JSON has no NaN. A metric that has no value is one that the episode did not give.
        fields["metrics"] = {name: x for name, x in metrics.items() if not _is_undefined(x)}
    return fields


def _is_undefined(value: Any) -> bool:
    try:
        return not math.isfinite(value)
    except TypeError:
        return False


def _sources() -> list[str]:
    """The files of the modules that are loaded, but for Python's own and installed packages."""
    paths = sysconfig.get_paths()
    installed = tuple(
        paths[name] + os.sep for name in ("stdlib", "platstdlib", "purelib", "platlib")
    )
    others = [module for name, module in list(sys.modules.items()) if name != __name__]
    files = [getattr(module, "__dict__", {}).get("__file__") for module in others]
    own = (os.path.abspath(file) for file in files if isinstance(file, str))
    return [file for file in own if not (file.startswith(installed) or "-packages" in file)]


def _plain(value: Any) -> Any:
    """Converts tools, and NumPy's and PyTorch's scalars and arrays."""
    if isinstance(value, Tool):
        return vars(value)
    if not hasattr(value, "tolist"):
        raise TypeError(f"a reply cannot hold a {type(value).__name__}")
    return value.tolist()


_encode = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_plain
).encode
#: mage reads no longer line.
_LONGEST_REPLY = 4 << 20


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
