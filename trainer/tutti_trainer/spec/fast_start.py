"""Keeps the garbage collector off PyTorch and transformers, where it takes a third of a start and exit."""

import atexit
import functools
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def importing() -> Iterator[None]:
    """Imports make many objects that live for good, so the collector never looks at those that are made in here.

    That also lets forked ranks share their pages.
    """
    _hide_leak_report()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@functools.cache
def _hide_leak_report() -> None:
    """Once Python has ended, Triton's bindings list each frozen object as a leak, and no setting stops them.

    Exit handlers run in reverse order, so those of the libraries and of a user's code still have stderr.
    """

    def close_stderr() -> None:
        with suppress(OSError, ValueError):
            sys.stderr.flush()
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)

    atexit.register(close_stderr)
