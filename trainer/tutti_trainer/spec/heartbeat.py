"""A rank's signs of life, kept in a file for its node's watchdog (agent/watchdog.py)."""

import faulthandler
import itertools
import json
import os
import signal
import threading
import time
from dataclasses import asdict, dataclass
from pathlib import Path

ENV = "TUTTI_PULSES"
TICK_SECONDS = 0.25
# From about this length a single pass may take longer than any limit that shorter rows have taught the watchdog.
LONG_ROW_TOKENS = 8192


@dataclass
class Heartbeat:
    pid: int = 0
    # Ticks go on while the process runs at all; beats only while it gets on with its work.
    ticks: int = 0
    beats: int = 0
    # The step being taken, and how many passes of it remain.
    step: int = 0
    passes_left: int = 0
    # Steady work is training or evaluating, whose longest pause is known. Loading and saving take what they take.
    steady: bool = False
    longest_pause: float = 0.0
    steps_seen: int = 0


_mine = Heartbeat()
_last_beat = 0.0
_longest_row = 0


def step() -> int:
    return _mine.step


def beats() -> int:
    return _mine.beats


def beat(*, steady: bool, step: int | None = None, passes_left: int = 0) -> None:
    global _last_beat
    now = time.monotonic()
    if _mine.steady:
        _mine.longest_pause = max(_mine.longest_pause, now - _last_beat)
    if step is not None and step != _mine.step:
        _mine.step, _mine.steps_seen = step, _mine.steps_seen + 1
    _last_beat, _mine.steady, _mine.passes_left = now, steady, passes_left
    _mine.beats += 1


def go_on() -> None:
    """A beat from within a pass."""
    beat(steady=_mine.steady, passes_left=_mine.passes_left)


def expect_row(tokens: int) -> None:
    """Has the watchdog learn the pauses anew if some rank is about to take a far longer row than any before."""
    global _longest_row
    if tokens > max(LONG_ROW_TOKENS, 2 * _longest_row):
        _longest_row, _mine.steps_seen = tokens, 0


def start(rank: int) -> None:
    """Also makes SIGUSR1 write the stacks, which works even while Python is blocked."""
    if ENV not in os.environ:
        return
    folder, _mine.pid = Path(os.environ[ENV]), os.getpid()
    faulthandler.register(signal.SIGUSR1, os.open(folder / f"{rank}.stack", os.O_WRONLY | os.O_CREAT))

    def write(tick: int) -> None:
        _mine.ticks = tick
        (folder / f"{rank}.new").write_text(json.dumps(asdict(_mine)))
        (folder / f"{rank}.new").replace(folder / f"{rank}.json")

    def keep_writing() -> None:
        for tick in itertools.count(1):
            time.sleep(TICK_SECONDS)
            write(tick)

    write(0)
    threading.Thread(target=keep_writing, name="heartbeat", daemon=True).start()
