"""Runs one command of the `mage` program, and answers it. mage-cli/src/host has the other side."""

from __future__ import annotations

import contextlib
import functools
import importlib.metadata
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from mage_bridge import Server
from mage_rl import _trackers
from mage_rl._parts import Maker, Parts
from mage_rl._progress import Progress

#: Given an update's figures by name.
OnUpdate = Callable[[dict[str, float]], object]
#: The requests of the bridge begin so.
BRIDGE = (b'{"type":"reset"', b'{"type":"step"', b'{"type":"close"')


class Error(RuntimeError):
    """mage failed. If your own code raised an exception, that is the cause."""


class BadInput(Error, ValueError):
    """A setting, a name or a file is wrong."""


@functools.cache
def program() -> str:
    for file in importlib.metadata.files("mage-rl") or ():
        if file.name in ("mage", "mage.exe"):
            return str(file.locate())
    raise Error("mage-rl is installed without its `mage` program: install it again")


class Environments(Server):
    """Keeps the latest exceptions, since mage tries again and may yet do without."""

    def __init__(self, parts: Parts, send: Callable[[bytes], None]) -> None:
        super().__init__(Maker(parts.environment), send)
        self.raised: deque[Exception] = deque(maxlen=256)

    def report(self, error: Exception) -> None:
        self.raised.append(error)

    def sources(self) -> list[str]:
        # Most of this process's files have no bearing on the environment. Its play is checked.
        return []


class Command:
    def __init__(
        self,
        parts: Parts | None = None,
        on_update: OnUpdate | None = None,
        progress: bool = False,
        check: bool = True,
    ) -> None:
        self.parts, self.on_update = parts or Parts(), on_update
        self.progress = Progress(progress)
        self.offer = json.dumps({**self.parts.names(), "check": check})
        self.environments = Environments(self.parts, self.send)
        self.writing = threading.Lock()
        #: The last text of each type: the `result`, the `error`, and the folder of a `run`.
        self.heard: dict[str, str] = {}
        self.part_error: Exception | None = None
        self.callback_error: Exception | None = None
        self.is_interrupted = False

    def run(self, *arguments: str) -> str:
        """Its result. After an interrupt, and once mage has stopped, raises KeyboardInterrupt."""
        # An environment's package is then looked for where this one is.
        path = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", "")])
        with tempfile.TemporaryFile() as stderr:
            self.child = subprocess.Popen(
                [program(), f"--host={self.offer}", *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                env={**os.environ, "PATH": path},
                # An interrupt reaches it only through us, and so only once.
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
            with self.child, self.progress, contextlib.closing(self.environments):
                self.converse()
            stderr.seek(0)
            return self.conclude(stderr.read().decode(errors="replace"))

    def converse(self) -> None:
        assert self.child.stdout and self.child.stdin
        try:
            with self.deferring_interrupts():
                for line in self.child.stdout:
                    if line.startswith(BRIDGE):
                        self.environments.take(line)
                    elif line.endswith(b"\n"):
                        self.hear(json.loads(line))
        except BaseException:
            self.child.kill()
            raise
        finally:
            with contextlib.suppress(OSError):
                self.child.stdin.close()

    def hear(self, message: dict[str, Any]) -> None:
        kind = message["type"]
        if "call" in message:
            answer = {"call": message["call"], "value": self.answer(kind, message)}
            self.send(json.dumps(answer).encode() + b"\n")
        elif kind == "progress":
            self.progress.advance(*(message[key] for key in ("phase", "done", "total", "detail")))
        elif kind == "note":
            self.progress.say(message["text"])
        else:
            self.heard[kind] = message["text"]

    def answer(self, kind: str, message: dict[str, Any]) -> object:
        try:
            if kind == "advantage":
                return self.parts.advantages(message["turns"])
            if kind == "objective":
                return self.parts.terms(message)
            if self.on_update:
                _trackers.TRAINING.set(os.path.abspath(self.heard.get("run", "")))
                self.on_update(message["metrics"])
        except Exception as error:
            if kind == "update":
                self.callback_error = error
                self.stop()
            else:
                self.part_error = error
        return None

    def send(self, line: bytes) -> None:
        assert self.child.stdin
        # If mage has ended, its exit code tells why.
        with self.writing, contextlib.suppress(OSError, ValueError):
            self.child.stdin.write(line)
            self.child.stdin.flush()

    def stop(self) -> None:
        self.send(b'{"stop":true}\n')

    @contextlib.contextmanager
    def deferring_interrupts(self) -> Iterator[None]:
        """The first asks mage to stop, and leaves the step under way whole. A second is raised."""

        def interrupt(*_: object) -> None:
            if self.is_interrupted:
                raise KeyboardInterrupt
            self.is_interrupted = True
            # This thread may be in the middle of a write.
            threading.Thread(target=self.stop).start()

        if threading.current_thread() is not threading.main_thread():
            yield
            return
        before = signal.signal(signal.SIGINT, interrupt)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, before)

    def conclude(self, stderr: str) -> str:
        code = self.child.returncode
        if self.callback_error:
            raise self.callback_error
        if code == 130 or (code == 0 and self.is_interrupted):
            raise KeyboardInterrupt
        if code == 0:
            return self.heard.get("result", "")
        message = self.heard.get("error") or f"mage ended with code {code}. {stderr}".strip()
        named = (e for e in self.environments.raised if said(e)[:100].strip() in message)
        cause = self.part_error or next(named, None)
        if cause:
            lines = traceback.format_exception(type(cause), cause, cause.__traceback__)
            message += "\n" + "".join(lines).rstrip()
        raise (BadInput if code == 2 else Error)(message) from cause


def said(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"
