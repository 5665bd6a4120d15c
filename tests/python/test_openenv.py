"""OpenEnv, against its own server on the loopback."""

import contextlib
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import QUICK, Bridge, mage, sets

import mage_rl


@contextlib.contextmanager
def server(kind, sessions):
    script = Path(__file__).with_name("openenv_server.py")
    with subprocess.Popen([sys.executable, script, kind, str(sessions)], stdout=-1) as child:
        try:
            yield f"http://127.0.0.1:{int(child.stdout.readline())}"
        finally:
            child.kill()


@pytest.mark.parametrize(("kind", "sessions"), [("list", 1), ("tool", 3)])
def test_it_conforms_and_trains_with_fewer_sessions_than_episodes(kind, sessions):
    with server(kind, sessions) as url:
        mage("check", "openenv", "--tasks=3", *sets(f"env.url={url}"))
        with Bridge("openenv", f"env.url={url}") as doors:
            opening = doors.reset()
        assert opening["observation"] == "Which door?"
        if kind == "list":
            assert opening["actions"] == ["red", "green", "blue"]
        else:
            assert list(opening["tools"][0]["parameters"]["properties"]) == ["door", "times"]
        run = mage_rl.train("openenv", settings={**QUICK, "env.url": url}, backend="cpu")
    assert run.transcripts.valid[run.transcripts.kind == "act"].all()
    assert run.metrics["train/faults"].sum() == 0


def test_a_servers_own_tools_are_the_agents():
    with server("mcp", 1) as url, Bridge("openenv", f"env.url={url}") as sums:
        opening, result = sums.play(['{"name": "add", "arguments": {"a": 2, "b": 3}}'])
    assert [(tool["name"], tool["description"]) for tool in opening["tools"]] == [
        ("add", "Adds two numbers.")
    ]
    assert result["observation"] == "It is 5."


def test_a_server_that_drops_the_seed_is_refused():
    refusal = pytest.raises(mage_rl.BadInput, match="must take `seed`")
    with server("forgetful", 64) as url, refusal:
        mage_rl.train("openenv", settings={**QUICK, "env.url": url}, backend="cpu")
