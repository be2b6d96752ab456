"""The progress channel: one JSON object per line on stdout, copied to the output folder."""

import json
import math
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tutti_trainer.spec import heartbeat

FORMAT = 1
START = '{"tutti":'

_journal: Path | None = None
# Events that wait for the journal, while it is still an earlier run's.
_held: list[str] | None = None
_silent = False


def keep_in(path: Path | None, *, hold: bool = False) -> None:
    """Also append later events to `path`; with `hold`, not before `release`."""
    global _journal, _held
    _journal, _held = path, [] if hold else None


@contextmanager
def silenced() -> Iterator[None]:
    """For work that is done again, whose events have been given once."""
    global _silent
    before, _silent = _silent, True
    try:
        yield
    finally:
        _silent = before


def journal() -> Path | None:
    return _journal


def release() -> None:
    """Replaces the earlier run's journal, if events were held back for its sake."""
    global _held
    if _journal is not None and _held is not None:
        _journal.write_text("".join(_held), encoding="utf-8")
    _held = None


def _rank() -> int:
    return int(os.environ.get("RANK", "0"))


def encode(event: str, **fields: Any) -> str:
    # JSON has no NaN, and a reader would drop the whole event.
    fields = {name: None if isinstance(v, float) and not math.isfinite(v) else v for name, v in fields.items()}
    return json.dumps({"tutti": FORMAT, "event": event, "time": round(time.time(), 3), **fields})


def decode(line: str) -> dict[str, Any] | None:
    """Finds an event in a line of output."""
    try:
        return dict(json.loads(line[line.index(START) :]))
    except ValueError:
        return None


def _print(event: str, fields: dict[str, Any]) -> str:
    line = encode(event, **fields) + "\n"
    sys.stdout.write(line)
    sys.stdout.flush()
    return line


def emit(event: str, *, keep: bool = True, **fields: Any) -> None:
    """Report from rank 0. Events with `keep` off matter only to someone watching."""
    if _rank() != 0 or _silent:
        return
    line = _print(event, fields)
    if keep and _held is not None:
        _held.append(line)
    elif keep and _journal is not None:
        with _journal.open("a", encoding="utf-8") as file:
            file.write(line)


def notice(message: str) -> None:
    emit("notice", message=message)


def phase(message: str) -> None:
    heartbeat.beat(steady=False)
    emit("phase", keep=False, message=message)


def failure(reason: str, message: str, hint: str, **details: Any) -> None:
    """Report from any rank, because the first to fail is seldom rank 0."""
    _print(
        "failure",
        {"rank": _rank(), "reason": reason, "message": message, "hint": hint, "step": heartbeat.step(), **details},
    )
