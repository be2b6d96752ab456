"""The processes that run tools. A small parent imports the user's code once, and forks a worker for each rollout.

A fork of the rank itself would have its threads, its GPU and a second copy of whatever weights change.
"""

import os
import signal
import sys
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from typing import Any

from tutti_trainer.environments.hosted import FullError, Host, ServerError
from tutti_trainer.environments.openenv import OpenEnv
from tutti_trainer.spec.errors import InputError

# For environments to clean up after themselves, once the rank has gone.
_EXIT_SECONDS = 2


def main(descriptor: int) -> None:
    rank = Connection(descriptor)
    settings = rank.recv()
    try:
        host = Host(settings, lambda: OpenEnv(settings.environment_url))
    except InputError as error:
        rank.send(_problem(error))
        return
    workers: set[int] = set()
    with suppress(EOFError, OSError):
        rank.send(("", None))
        while True:
            if doomed := rank.recv():
                workers.remove(doomed)
                rank.send(_kill(doomed))
                continue
            own = recv_handle(rank)
            sys.stdout.flush()
            if not (pid := os.fork()):
                rank.close()
                _serve(host, own)
                return
            os.close(own)
            # What a tool starts is in its group, and ends with it.
            os.setpgid(pid, pid)
            workers.add(pid)
            rank.send(pid)
    deadline = time.monotonic() + _EXIT_SECONDS
    for pid in workers:
        while time.monotonic() < deadline and not os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            time.sleep(0.01)
        _kill(pid)


def _kill(pid: int) -> int:
    """Gives the exit code. No worker is reaped elsewhere, so the id cannot have gone to another process."""
    for send in (os.killpg, os.kill):
        with suppress(OSError):
            send(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def _serve(host: Host, descriptor: int) -> None:
    os.set_inheritable(descriptor, False)
    rank, worker = Connection(descriptor), os.getpid()
    with suppress(EOFError, OSError):
        while True:
            method, *arguments = rank.recv()
            try:
                reply = "", getattr(host, method)(*arguments)
            except (Exception, SystemExit) as error:
                reply = _problem(error)
            # A tool that forks returns twice.
            if os.getpid() != worker:
                os.kill(os.getpid(), signal.SIGKILL)
            sys.stdout.flush()
            rank.send(reply)


def _problem(error: BaseException) -> tuple[str, Any]:
    """The kind of exception that the rank is to raise, and its arguments."""
    if isinstance(error, InputError):
        return InputError.__name__, (error.message, error.hint)
    kind = next((kind for kind in (FullError, ServerError, AttributeError) if isinstance(error, kind)), None)
    return (kind.__name__, (str(error),)) if kind else (RuntimeError.__name__, (f"{type(error).__name__}: {error}",))
