"""`openenv_server.py DESCRIPTOR` serves two environments with OpenEnv's own server, on a socket that is listening."""

import socket
import sys
import time

import uvicorn
from fastapi import FastAPI
from fastmcp import FastMCP
from openenv.core.env_server import Action, Environment, MCPEnvironment, Observation, State, create_fastapi_app
from openenv.core.env_server.mcp_types import CallToolAction, CallToolObservation


class Add(Action):
    """Adds a number."""

    n: int


class Total(Observation):
    text: str


class Sum(Environment):
    state = State()

    def reset(self, seed=None, start=0):
        self.total = start
        return Total(text=f" (from {start})", metadata={"hidden": 1})

    def step(self, action):
        time.sleep(5 * (action.n < 0))
        self.total += action.n
        return Total(text=str(self.total), reward=action.n / 10, done=self.total >= 10)


class Doubler(MCPEnvironment):
    SUPPORTS_CONCURRENT_SESSIONS, state = True, State()

    def __init__(self):
        tools = FastMCP("doubler")

        @tools.tool
        def double(n: int) -> int:
            """Doubles."""
            if n == 7:
                raise ValueError("not seven")
            return 2 * n

        super().__init__(tools)

    def reset(self, **_):
        return Observation(metadata={"status": "ready"})

    def _step_impl(self, action, **_):
        raise NotImplementedError

    async def step_async(self, action, **more):
        observation = await super().step_async(action, **more)
        observation.reward = 1.0
        return observation


app = FastAPI()
# One session, as by default.
app.mount("/sum", create_fastapi_app(Sum, Add, Total))
app.mount("/doubler", create_fastapi_app(Doubler, CallToolAction, CallToolObservation, max_concurrent_envs=16))
settings = uvicorn.Config(app, log_level="critical", ws_ping_interval=0.5, ws_ping_timeout=5)
uvicorn.Server(settings).run([socket.socket(fileno=int(sys.argv[1]))])
