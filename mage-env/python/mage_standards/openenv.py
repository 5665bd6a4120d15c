"""An OpenEnv server's environment.

A server holds few sessions, often one, and mage plays hundreds of episodes at once. So an episode
may have to give its session up, and is then played again from its seed when it gets one back.
"""

from __future__ import annotations

import json
import urllib.parse
import urllib.request
from collections.abc import Callable
from typing import Any

from mage_bridge import InputError, Opening, Reset, Step, Tool, read_call
from mage_standards import TURNS, Settings, limited, needing, run, task_seed

MOST_SESSIONS = 256
#: Replies remembered before the check that the server repeats itself starts afresh.
MOST_REMEMBERED = 1 << 18


class Refusal(Exception):
    def __init__(self, data: dict[str, Any]) -> None:
        super().__init__(f"the server answered: {data.get('message')}")
        self.code = data.get("code")


class Server:
    def __init__(self, address: str) -> None:
        parts = urllib.parse.urlsplit(address.rstrip("/"))
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.username:
            raise InputError("env.url must be an address such as http://127.0.0.1:8000")
        self.parts = parts
        self.idle: list[Any] = []
        #: By their holders, the one that was used longest ago first.
        self.held: dict[object, Any] = {}
        self.capacity = MOST_SESSIONS
        self.known: dict[int, int] = {}

    def action_schema(self) -> dict[str, Any]:
        is_secure = self.parts.scheme == "https"
        opener = urllib.request.build_opener(urllib.request.ProxyHandler(None if is_secure else {}))
        try:
            with opener.open(self.parts._replace(path=f"{self.parts.path}/schema").geturl()) as got:
                schema: dict[str, Any] = json.load(got)["action"]
        except (OSError, ValueError, KeyError) as error:
            raise InputError(f"{self.parts.netloc} gives no OpenEnv schema: {error}") from error
        return schema

    def connect(self) -> Any:
        """A new session, or None if the server has no more."""
        from websockets.exceptions import ConnectionClosed
        from websockets.sync.client import connect

        is_secure = self.parts.scheme == "https"
        parts = self.parts._replace(scheme="wss" if is_secure else "ws")
        address = parts._replace(path=f"{parts.path}/ws").geturl()
        opening = connect(address, proxy=True if is_secure else None, ping_interval=None)
        session = opening.__enter__()
        try:
            ask(session, "state")
        except (Refusal, ConnectionClosed) as error:
            if isinstance(error, Refusal) and error.code == "EXECUTION_ERROR":
                # There is a session, and it has no state until its reset.
                return session
            session.close()
            if not self.held:
                cause = f"the server gives no session ({error}). Each of env.workers needs one"
                raise InputError(cause) from error
            return None
        return session

    def take(self) -> Any:
        """A session that is idle, or new, or else another's."""
        if self.idle:
            return self.idle.pop()
        if len(self.held) < self.capacity:
            if session := self.connect():
                return session
            self.capacity = len(self.held)
        return self.held.pop(next(iter(self.held)))

    def play(self, holder: object, requests: list[tuple[str, Any]]) -> dict[str, Any]:
        """The reply to the last of `requests`, which are an episode's from its reset."""
        session = self.held.pop(holder, None)
        first = len(requests) - 1 if session else 0
        session = session or self.take()
        try:
            for count in range(first + 1, len(requests) + 1):
                reply = ask(session, *requests[count - 1])
                self.check_repeats(requests[:count], reply)
        except Refusal:
            self.idle.append(session)
            raise
        except Exception:
            session.close()
            raise
        self.held[holder] = session
        return reply

    def check_repeats(self, requests: list[tuple[str, Any]], reply: dict[str, Any]) -> None:
        if len(self.known) >= MOST_REMEMBERED:
            self.known.clear()
        seen = hash(json.dumps([visible(reply), reply.get("reward"), reply.get("done")]))
        if self.known.setdefault(hash(json.dumps(requests)), seen) != seen:
            raise InputError(
                "the server gave two different replies to the same seed and actions, so its task "
                "does not stay the same between episodes. Its `reset` must take `seed`, and every "
                "draw must follow from that"
            )

    def release(self, holder: object) -> None:
        if session := self.held.pop(holder, None):
            self.idle.append(session)


def ask(session: Any, kind: str, data: Any = None) -> dict[str, Any]:
    session.send(json.dumps({"type": kind} if data is None else {"type": kind, "data": data}))
    reply = json.loads(session.recv())
    if reply["type"] == "error":
        raise Refusal(reply["data"])
    answer: dict[str, Any] = reply["data"]
    return answer


def visible(reply: dict[str, Any]) -> dict[str, Any]:
    """`metadata` is for the server's own use, and may give the answer away."""
    fields = reply["observation"].items()
    return {name: value for name, value in fields if name != "metadata" and value is not None}


def in_words(fields: dict[str, Any]) -> str:
    def text(value: Any) -> str:
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    result = fields.get("result")
    if "tool_name" in fields and isinstance(result, dict) and result.get("content"):
        # An MCP result says the same in several forms.
        return "\n".join(part.get("text", "") for part in result["content"])
    if len(fields) == 1:
        return text(*fields.values())
    return "\n".join(f"{name}: {text(value)}" for name, value in fields.items()) or "Your move."


class Adapter:
    """An action with one field of text is that text, and any other is a call to the tool `act`."""

    def __init__(self, server: Server, schema: dict[str, Any], settings: Settings) -> None:
        self.server, self.settings = server, settings
        fields = {name: own for name, own in schema["properties"].items() if name != "metadata"}
        self.has_own_tools = "tool_name" in fields
        described = None if self.has_own_tools else schema.get("description")
        self.rules = described or "Act so as to earn as much reward as you can."
        self.field: str = next(iter(fields), "")
        only = fields.get(self.field, {})
        is_text = len(fields) == 1 and only.get("type") == "string"
        self.legal: list[str] | None = only.get("enum") if is_text else None
        self.tools = (
            None if is_text else [Tool("act", self.rules, {**schema, "properties": fields})]
        )

    def reset(self, request: Reset) -> Opening:
        self.requests = [("reset", {**self.settings.options, "seed": task_seed(request)})]
        self.turns_left = self.settings.turns or TURNS
        self.seen = in_words(visible(self.server.play(self, self.requests)))
        if self.has_own_tools:
            listed = self.act({"type": "list_tools"})["observation"]["tools"]
            self.tools = [Tool(t["name"], t["description"], t["input_schema"]) for t in listed]
        return Opening(self.rules, self.seen, self.legal, tools=self.tools)

    def step(self, action: str) -> Step:
        self.turns_left -= 1
        data = self.read(action)
        try:
            reply = None if data is None else self.act(data)
        except Refusal as refusal:
            if refusal.code != "VALIDATION_ERROR":
                raise
            reply = None
        if reply is None:
            step = Step("That is no legal action.", 0, False, self.legal, valid=False)
            step.anchor = self.seen
        else:
            self.seen = in_words(visible(reply))
            step = Step(self.seen, float(reply.get("reward") or 0), reply["done"], self.legal)
        return limited(step, self.turns_left)

    def read(self, action: str) -> dict[str, Any] | None:
        if self.tools is None:
            return {self.field: action} if self.legal is None or action in self.legal else None
        call = read_call(action, self.tools)
        if call and self.has_own_tools:
            return {"type": "call_tool", "tool_name": call.name, "arguments": call.arguments}
        return call.arguments if call else None

    def act(self, data: dict[str, Any]) -> dict[str, Any]:
        reply = self.server.play(self, [*self.requests, ("step", data)])
        self.requests.append(("step", data))
        return reply

    def close(self) -> None:
        self.server.release(self)


def prepare(settings: Settings) -> Callable[[], Adapter]:
    with needing("websockets"):
        import websockets.sync.client  # noqa: F401
    server = Server(settings.target)
    schema = server.action_schema()
    return lambda: Adapter(server, schema, settings)


if __name__ == "__main__":
    run(prepare)
