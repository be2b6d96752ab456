"""Reads the trainer's events.jsonl while it grows."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Event = dict[str, Any]

# Every other number in a `metrics` event is a metric (internal/record/run/metrics.go).
NOT_METRICS = ("tutti", "time", "step", "tokens")
# How long the trackers' process gets to send the rest, once training has ended.
CLOSING_SECONDS = 20


@dataclass(frozen=True)
class Cursor:
    """A place in the file. `head` is its first line, which tells when another file has taken its place."""

    offset: int = 0
    head: str = ""


@dataclass(frozen=True)
class Update:
    """`rewind` is the step that training went back to, if any. `metrics` are in order, but for late ones."""

    metrics: list[Event]
    rewind: int | None
    done: bool
    cursor: Cursor

    def after(self, step: int) -> list[Event]:
        """What is new to a tracker that has the steps up to this one. A script may add to an earlier step."""
        return [event for event in self.metrics if event["step"] > step or event.get("script") == "late"]


def read(path: Path, cursor: Cursor) -> Update:
    try:
        with path.open("rb") as file:
            head = file.readline().decode(errors="replace")
            offset = cursor.offset if head == cursor.head else 0
            file.seek(offset)
            text = file.read()
    except FileNotFoundError:
        return Update([], None, False, cursor)
    whole = text[: text.rfind(b"\n") + 1]
    metrics: list[Event] = []
    rewind, done = None, False
    for line in whole.splitlines():
        # A killed trainer leaves half a line, which the next one's first event follows.
        try:
            event = json.loads(line[line.rindex(b'{"tutti":') :])
        except ValueError:
            continue
        if event["event"] == "start":
            metrics = [m for m in metrics if m["step"] <= event["step"]]
            rewind, done = min(event["step"], event["step"] if rewind is None else rewind), False
        elif event["event"] == "metrics":
            metrics.append(event)
        elif event["event"] == "done":
            done = True
    return Update(metrics, rewind, done, Cursor(offset + len(whole), head))


def values(event: Event) -> dict[str, float]:
    numbers = {name: float(value) for name, value in event.items() if type(value) in (int, float)}
    return {name: value for name, value in numbers.items() if name not in NOT_METRICS and math.isfinite(value)}


def subset_and_name(metric: str) -> tuple[str, str]:
    """Splits a name as transformers' Trainer does: eval_rewards/margins is rewards/margins of the subset eval."""
    return ("eval", metric.removeprefix("eval_")) if metric.startswith("eval_") else ("train", metric)
