"""Spreads batches over the cores, and gives back the results in order."""

import collections
import contextlib
import gc
import itertools
import math
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any, TypeVar

from tutti_trainer.spec.errors import ExplainedError

Job = TypeVar("Job")
Result = TypeVar("Result")

# One process reads the rows, and cannot feed more than about this many.
_MAX_WORKERS = 32
_QUEUED_PER_WORKER = 3

_work: Callable[[Any], Any]


def cores() -> int:
    """Those that this process may use. In a pod that is its CPU limit, not the size of the node."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with contextlib.suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        count = min(count, math.ceil(int(quota) / int(period)))
    return min(count, _MAX_WORKERS)


def in_order(work: Callable[[Job], Result], jobs: Iterator[Job]) -> Iterator[Result]:
    """Like `map`. Only a few jobs are under way at a time, so memory does not grow with the data."""
    # The first job runs here: small data then starts no process, and workers inherit a compiled template.
    yield from map(work, itertools.islice(jobs, 1))
    ahead = list(itertools.islice(jobs, cores()))
    if len(ahead) < 2:
        yield from map(work, itertools.chain(ahead, jobs))
        return
    # A forked worker has the tokenizer already, where a new one would import and load for seconds.
    pool = ProcessPoolExecutor(len(ahead), multiprocessing.get_context("fork"), _start, (work,))
    pending: collections.deque[Future[Result]] = collections.deque()
    try:
        for job in itertools.chain(ahead, jobs):
            pending.append(pool.submit(_run, job))
            if len(pending) > _QUEUED_PER_WORKER * len(ahead):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except BrokenProcessPool:
        message, hint = "a process that tokenises the data was killed", "Give the run more memory, or fewer cores."
        raise ExplainedError("Killed", message, hint, permanent=False) from None
    finally:
        pool.shutdown(cancel_futures=True)


def _start(work: Callable[[Any], Any]) -> None:
    global _work
    _work = work
    # Garbage collection would touch the inherited objects, and so defeat copy-on-write.
    gc.freeze()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _run(job: Any) -> Any:
    return _work(job)
