"""These test the installed wheel, with the real packages that it works with."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
QUICK = {
    "warm_start": {"steps": 6, "tasks": 4},
    "train": {"tasks": 2, "group": 4, "updates": 6, "checkpoint_every": 2},
    "eval": {"every": 3, "validation_tasks": 10, "tasks": 10},
}


@pytest.fixture(autouse=True)
def desk(tmp_path, monkeypatch):
    folder = tmp_path / "mon café"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"])


def mage(*arguments, code=0):
    """Its output or, where it is to fail with `code`, its error."""
    ran = subprocess.run(["mage", *map(str, arguments)], capture_output=True, text=True)
    assert ran.returncode == code, ran.stderr
    return ran.stderr if code else ran.stdout


def sets(*settings):
    return [f"--set={setting}" for setting in settings]


class Bridge:
    """An environment through `mage serve-env`."""

    def __init__(self, preset, *settings):
        command = ["mage", "serve-env", preset, *sets(*settings)]
        self.child = subprocess.Popen(command, stdin=-1, stdout=-1, text=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.child.communicate()

    def ask(self, **request):
        print(json.dumps(request), file=self.child.stdin, flush=True)
        reply = json.loads(self.child.stdout.readline())
        assert "error" not in reply, reply["error"]
        return reply

    def reset(self, task=0, seed=0, id=0, split="train"):
        return self.ask(type="reset", id=id, split=split, task=task, episode=1, seed=seed)

    def step(self, action, id=0):
        return self.ask(type="step", id=id, action=action)

    def play(self, actions, **reset):
        """The replies until the episode or the actions end."""
        replies = [self.reset(**reset)]
        for action in actions:
            if not replies[-1].get("done"):
                replies.append(self.step(action))
        return replies
