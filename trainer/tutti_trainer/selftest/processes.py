"""Runs each check in processes of its own, so that one which crashes, hangs or spoils the GPU spares the others."""

import multiprocessing
import os
import signal
import time
import traceback
from collections.abc import Callable, Sequence
from multiprocessing import connection
from pathlib import Path
from typing import Any

from tutti_trainer.kernels.startup_checks import describe
from tutti_trainer.spec.errors import ExplainedError

# Compiling for a cold cache is the slowest part of any check.
_PATIENCE_SECONDS = 300


class CheckFailedError(Exception):
    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason


class CheckSkippedError(Exception):
    pass


class Processes:
    """`method` is multiprocessing's. This process must never start CUDA, which does not survive a fork."""

    def __init__(self, method: str, folder: Path) -> None:
        self._context: Any = multiprocessing.get_context(method)
        self._log = folder / "output.log"

    def call(self, work: Callable[[], Any]) -> Any:
        return self.call_together([work])[0]

    def call_together(self, works: Sequence[Callable[[], Any]]) -> list[Any]:
        """Returns what each returned, or raises the first failure."""
        running, results = {}, {}
        self._log.write_text("")
        try:
            for number, work in enumerate(works):
                reader, writer = self._context.Pipe(duplex=False)
                process = self._context.Process(target=_child, args=(work, writer, self._log))
                process.start()
                writer.close()
                running[reader] = (number, process)
            deadline = time.monotonic() + _PATIENCE_SECONDS
            while waiting := [reader for reader, (number, _) in running.items() if number not in results]:
                ready = connection.wait(waiting, deadline - time.monotonic())
                if not ready:
                    raise CheckFailedError(f"no end after {_PATIENCE_SECONDS} s")
                number, process = running[ready[0]]
                results[number] = self._result(ready[0], process)
        finally:
            for _, process in running.values():
                process.kill()
                process.join()
        return [results[number] for number in range(len(works))]

    def _result(self, reader: Any, process: Any) -> Any:
        try:
            kind, value, reason = reader.recv()
        except EOFError:
            process.join()
            ending = signal.Signals(-process.exitcode).name if process.exitcode < 0 else f"code {process.exitcode}"
            last_line = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise CheckFailedError(f"the process ended with {ending}: {last_line[:200]}", ending) from None
        if kind == "skipped":
            raise CheckSkippedError(value)
        if kind == "failed":
            raise CheckFailedError(value, reason)
        return value


def _child(work: Callable[[], Any], writer: Any, log: Path) -> None:
    # A run's events must not pass for the self-test's.
    output = os.open(log, os.O_WRONLY | os.O_APPEND)
    os.dup2(output, 1)
    standard_error = os.dup(2)
    os.dup2(output, 2)
    try:
        writer.send(("passed", work(), ""))
    except CheckSkippedError as error:
        writer.send(("skipped", str(error), ""))
    except ExplainedError as error:
        writer.send(("failed", error.message, "" if error.permanent else error.reason))
    except Exception as error:
        os.write(standard_error, traceback.format_exc().encode())
        writer.send(("failed", describe(error), ""))
