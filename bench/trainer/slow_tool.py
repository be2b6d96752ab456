"""The tool and the reward of tool_steps.py."""

import os
import random
import time
import zlib
from typing import Any


def code_of(locker: int) -> int:
    return 100 + zlib.crc32(str(locker).encode()) % 900


def look_up(locker: int) -> int:
    """Gives a locker's code.

    Args:
        locker: Its number.
    """
    # A line for each call, by which the two sides are held to the same work.
    with open(os.environ["BENCH_CALLS"], "a") as calls:
        calls.write("\n")
    time.sleep(random.SystemRandom().uniform(0, 2))
    return code_of(locker)


def alternating(completions: list[Any], **_: Any) -> list[float]:
    """No group's rewards are equal, so tutti can skip no rollout."""
    return [number % 2 for number in range(len(completions))]
