"""An OpenEnv server as an environment. Each rollout has a session of its own, on the server's WebSocket."""

import json
import random
import urllib.request
from contextlib import suppress
from typing import Any

from tutti_trainer.environments.hosted import FullError, Schema, Served, ServerError

# The one tool of a server that lists none: its arguments are the action.
_STEP = "step"
_LARGEST_MESSAGE = 64 << 20


class OpenEnv(Served):
    """A reward function can read `reward`, which is the sum of the steps', and `done` and `observation`."""

    def __init__(self, url: str) -> None:
        self._url = url.rstrip("/")
        self._socket: Any = None
        self._schemas: list[Schema] = []
        self._lists_tools = False
        self.reward: float | None = None
        self.observation: dict[str, Any] = {}

    def _ask(self, kind: str, data: dict[str, Any]) -> Any:
        from websockets.exceptions import ConnectionClosed, WebSocketException
        from websockets.sync.client import connect

        try:
            if self._socket is None:
                # A server whose step blocks answers no pings. The call's own time limit covers one that has gone.
                address = f"ws{self._url.removeprefix('http')}/ws"
                self._socket = connect(address, max_size=_LARGEST_MESSAGE, ping_interval=None, open_timeout=None)
            # A server that is full says so and closes, maybe before this is sent.
            with suppress(ConnectionClosed):
                self._socket.send(json.dumps({"type": kind, "data": data}))
            reply = json.loads(self._socket.recv())
        except (OSError, ValueError, WebSocketException) as error:
            self.close()
            raise ServerError(f"the server at {self._url} does not answer: {error}") from None
        if reply["type"] != "error":
            return reply["data"]
        if reply["data"].get("code") == "CAPACITY_REACHED":
            self.close()
            raise FullError(f"the server at {self._url} has only {reply['data'].get('max_sessions')} sessions")
        details = [f"{'.'.join(map(str, own['loc']))}: {own['msg']}" for own in reply["data"].get("errors", [])]
        raise ValueError("; ".join(details) or reply["data"]["message"])

    def schemas(self) -> list[Schema]:
        if not self._schemas:
            in_session = self._socket is not None
            listed = self._ask("mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}).get("result") or {}
            if not in_session:
                self.close()
            tools = [(t["name"], t.get("description"), t["inputSchema"]) for t in listed.get("tools", [])]
            self._lists_tools = bool(tools)
            self._schemas = [
                {"type": "function", "function": {"name": name, "description": about or "", "parameters": parameters}}
                for name, about, parameters in tools or [self._action()]
            ]
        return self._schemas

    def _action(self) -> tuple[str, str, Schema]:
        with urllib.request.urlopen(f"{self._url}/schema") as reply:
            action = json.load(reply)["action"]
        action.get("properties", {}).pop("metadata", None)
        action.pop("title", None)
        return _STEP, action.pop("description", "Acts in the environment."), action

    def reset(self, /, **row: Any) -> str:
        self.close()
        self.reward, self.done = None, False
        try:
            self.observation = self._ask("reset", {"seed": random.getrandbits(31), **row})["observation"]
        except ValueError:
            self.close()
            raise
        return _shown(self.observation)

    def call(self, name: str, /, **arguments: Any) -> str:
        action = {"type": "call_tool", "tool_name": name, "arguments": arguments} if self._lists_tools else arguments
        step = self._ask("step", action)
        self.observation, self.done = step["observation"], bool(step["done"])
        if step["reward"] is not None:
            self.reward = (self.reward or 0) + step["reward"]
        if not self._lists_tools:
            return _shown(self.observation)
        if error := self.observation.get("error"):
            raise ValueError(error["message"])
        result = self.observation.get("result")
        if isinstance(result, dict) and isinstance(result.get("content"), list):
            return "".join(part.get("text") or "" for part in result["content"])
        return result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)

    def get_reward(self) -> float:
        return self.reward or 0.0

    def close(self) -> None:
        socket, self._socket = self._socket, None
        if socket:
            socket.close()


def _shown(observation: dict[str, Any]) -> str:
    """Its one text, or else its fields as JSON. The metadata is not for the model."""
    fields = {name: value for name, value in observation.items() if name != "metadata" and value not in (None, "")}
    if len(fields) == 1 and isinstance(text := next(iter(fields.values())), str):
        return text
    return json.dumps(fields, ensure_ascii=False) if fields else ""
