"""A server on the loopback, which prints its port. Usage: openenv_server.py KIND SESSIONS"""

import random
import socket
import sys
from typing import Literal

import uvicorn
from fastmcp import FastMCP
from openenv.core.env_server import Action, Environment, Observation, State, create_fastapi_app
from openenv.core.env_server.mcp_environment import MCPEnvironment
from openenv.core.env_server.mcp_types import CallToolAction
from pydantic import Field


class Door(Action):
    """One door hides a prize."""

    door: Literal["red", "green", "blue"]


class Knock(Action):
    door: Literal["red", "green", "blue"]
    times: int = Field(ge=1, le=3)


class Seen(Observation):
    text: str


class Doors(Environment):
    SUPPORTS_CONCURRENT_SESSIONS = True

    def reset(self, seed=None, episode_id=None):
        self.prize, self.tries = random.Random(seed).choice(["red", "green", "blue"]), 0
        return Seen(text="Which door?", metadata={"prize": self.prize})

    def step(self, action):
        self.tries += 1
        won = action.door == self.prize
        text = f"Try {self.tries}: {action.door} {'pays' if won else 'is empty'}."
        return Seen(text=text, reward=won, done=won or self.tries == 2)

    @property
    def state(self):
        return State()


class Forgetful(Doors):
    def reset(self):
        return super().reset()


class Sums(MCPEnvironment):
    def __init__(self):
        tools = FastMCP("sums")

        @tools.tool
        def add(a: int, b: int) -> str:
            """Adds two numbers."""
            return f"It is {a + b}."

        super().__init__(tools)

    def reset(self, seed=None):
        return Seen(text="Add something.")

    def _step_impl(self, action, **_):
        raise NotImplementedError

    @property
    def state(self):
        raise RuntimeError("there is no state")


kind, sessions = sys.argv[1:]
env, action = {
    "list": (Doors, Door),
    "tool": (Doors, Knock),
    "mcp": (Sums, CallToolAction),
    "forgetful": (Forgetful, Door),
}[kind]
listener = socket.create_server(("127.0.0.1", 0))
app = create_fastapi_app(env, action, Seen, max_concurrent_envs=int(sessions))
print(listener.getsockname()[1], flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])
