"""Tools, environments and rewards as users write them for TRL."""

import asyncio
import os
import random
import signal
import subprocess
import time
from pathlib import Path


def double(n: int) -> int:
    """Doubles.

    Args:
        n: A number.
    """
    if os.environ.get("TEST_JITTER"):
        time.sleep(random.SystemRandom().random() * 0.03)
    if n == 7:
        raise ValueError("not seven")
    return 2 * n


def act(how: str):
    """Misbehaves.

    Args:
        how: In which way.
    """
    if how == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    if how == "exit":
        os._exit(3)
    if how.startswith("hang "):
        Path(how[5:]).write_text(str(subprocess.Popen(["sleep", "600"]).pid))
        time.sleep(600)
    if how.startswith("wait "):
        while not Path(how[5:]).exists():
            time.sleep(0.01)
    if how.startswith("touch "):
        Path(how[6:]).touch()
    if how == "nap":
        time.sleep(7)
    if how == "interrupt":
        raise KeyboardInterrupt
    odd = {"long": "x" * 10**7, "half": "\ud800", "list": [1, 2], "none": None, "image": [{"type": "image"}]}
    odd |= {"nothing": [], "zero": "a\0b"}
    if how == "raise half":
        raise OSError("no file \udcff")
    return (odd | {"parts": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]}).get(how, "ok")


_arrived = []


async def meet(others: int) -> str:
    """Waits for other calls.

    Args:
        others: How many.
    """
    _arrived.append(None)
    while len(_arrived) <= others:
        await asyncio.sleep(0.01)
    return "met"


def undocumented(n: int):
    return n


class Tally:
    def reset(self, start=0, **_):
        if start < 0:
            raise ValueError("below zero")
        self.total, self.secret = start, random.random()
        return f" (from {start})"

    @property
    def is_even(self):
        return self.total % 2 == 0

    def double(self, n: int) -> int:
        """Adds twice a number.

        Args:
            n: The number.
        """
        self.total += double(n)
        return self.total

    def _plus(self, more):
        return self.total + more

    def get_reward(self):
        return self.total / 10


class Quiet:
    async def reset(self, **_):
        pass


class Judged:
    def reset(self, **_):
        return "list \udcff"

    def peek(self) -> str:
        """Looks."""
        return "seen"

    async def get_reward(self):
        await asyncio.sleep(0)
        return 0.5


class Broken(Tally):
    def double(self, n: int) -> int:
        """Fails.

        Args:
            n: A number.
        """
        raise ConnectionError(f"refused the key {os.environ.get('TEST_API_KEY')}")


BOTH = {"tally": Tally, "quiet": Quiet}


def results(completions, **_):
    """Reads the turns as TRL gives them."""
    return [
        sum(len(m["content"]) if m["role"] == "tool" else len(m.get("tool_calls", [])) for m in c) for c in completions
    ]


def even(environments, **_):
    return [float(environment.is_even) for environment in environments]
