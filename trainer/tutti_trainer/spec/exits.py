"""Turns os._exit in a user's function into an exception, which gets a row, a line and a checkpoint."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

_real_exit = os._exit
# The process and thread of each call in progress. A worker that a function forks, or its own timer, must really exit.
_callers: list[tuple[int, int]] = []


def _exit(status: int) -> NoReturn:
    if (os.getpid(), threading.get_ident()) in _callers:
        raise SystemExit(f"it called os._exit({status})")
    _real_exit(status)


@contextmanager
def as_exceptions() -> Iterator[None]:
    # It stays in place, since a user's `from os import _exit` keeps it anyway.
    os._exit = _exit
    _callers.append(caller := (os.getpid(), threading.get_ident()))
    try:
        yield
    finally:
        _callers.remove(caller)
