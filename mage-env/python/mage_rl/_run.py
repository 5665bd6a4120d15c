"""A run's folder, and what can be done with it."""

from __future__ import annotations

import html
import json
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd

from mage_bridge import Agent
from mage_rl import _frames
from mage_rl._engine import Command, OnUpdate, program
from mage_rl._parts import Advantage, MakeEnv, Objective, Parts
from mage_rl._settings import Place, Settings, flags, overrides


class Run:
    """The run in the folder `path`. To go on with one that had parts of yours, give them again."""

    def __init__(
        self,
        path: Place,
        *,
        env: MakeEnv | None = None,
        advantage: Advantage | None = None,
        objective: Objective | None = None,
    ) -> None:
        self.path = Path(path).absolute()
        self.parts = Parts(env, advantage, objective)
        #: Whether an interrupt ended its last training here.
        self.interrupted = False
        self._read("config")

    @property
    def config(self) -> dict[str, Any]:
        """Every key, by section."""
        return dict(self._read("config"))

    @property
    def metrics(self) -> pd.DataFrame:
        """A row for each update. Update 0 has only its validation."""
        return pd.DataFrame(self._read("metrics") or {"update": []}).set_index("update")

    @property
    def results(self) -> pd.DataFrame:
        """The test, with a row for each agent and episode. It is empty until that has run."""
        return _frames.of_results(self._read("results") or {})

    @property
    def verdict(self) -> dict[str, Any] | None:
        """What the test comes to: its `finding`, the leads, the share of the `room`, and advice."""
        verdict: dict[str, Any] | None = self.results.attrs["verdict"]
        return verdict

    @property
    def transcripts(self) -> pd.DataFrame:
        """A row for each turn of the samples that training kept."""
        return _frames.of_transcripts(self._read("transcripts"))

    def report(self) -> str:
        """A page of HTML that needs nothing else."""
        with tempfile.TemporaryDirectory() as folder:
            page = Path(folder, "report.html")
            Command().run("report", *flags(out=page), str(self.path))
            return page.read_text(encoding="utf-8")

    def resume(
        self,
        settings: Settings | None = None,
        *,
        on_update: OnUpdate | None = None,
        backend: str | None = None,
        progress: bool = True,
        accept_changes: bool = False,
        trust: bool = False,
    ) -> Run:
        """Trains on from the last checkpoint, as if it had never stopped."""
        given = flags(resume=self.path, backend=backend, accept_changes=accept_changes, trust=trust)
        command = Command(self.parts, on_update, progress)
        self.interrupted = trained(command, *given, *overrides(settings)).interrupted
        return self

    def agent(self, checkpoint: str | int = "last", *, backend: str | None = None) -> Agent:
        """Its agent, to play in a loop of your own. Use it in a `with` block."""
        return Agent(self.path, *flags(checkpoint=checkpoint, backend=backend), mage=program())

    def _read(self, part: str) -> Any:
        return json.loads(Command().run("read", str(self.path), part))

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    def _repr_html_(self) -> str:
        frame = 'sandbox="allow-scripts" width="100%" height="800" style="border: 0"'
        return f'<iframe {frame} srcdoc="{html.escape(self.report())}"></iframe>'


def trained(command: Command, *arguments: str) -> Run:
    """The run that `mage train` leaves, even if it is interrupted."""
    is_whole = True
    try:
        result = command.run("train", *arguments)
        command.progress.say(result)
    except KeyboardInterrupt:
        is_whole = False
        if "run" not in command.heard or not Path(command.heard["run"], "config.toml").exists():
            raise
        command.progress.say("The run is saved. Its `resume` goes on with it.")
    run = Run(command.heard["run"])
    run.parts, run.interrupted = command.parts, not is_whole
    return run
