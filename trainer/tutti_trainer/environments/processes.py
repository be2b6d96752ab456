"""A rank's side of the processes that run tools (worker.py): it starts them, asks them, and ends those that hang."""

import multiprocessing
import pickle
import signal
import subprocess
import sys
import threading
import time
import weakref
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle
from typing import Any

from tutti_trainer.environments.hosted import FullError, ServerError
from tutti_trainer.spec import heartbeat
from tutti_trainer.spec.config import Toolset
from tutti_trainer.spec.errors import ExplainedError, InputError, StoppedError

_START = (
    "import sys; sys.path[:] = sys.argv[2:]; import tutti_trainer.environments.worker as w; w.main(int(sys.argv[1]))"
)
_POLL_SECONDS = 0.1
# Imports and constructors may be slow, however short a call's time limit is.
START_SECONDS = 300
_ERRORS = {kind.__name__: kind for kind in (InputError, FullError, ServerError, AttributeError, RuntimeError)}


class LostError(Exception):
    """The worker has been ended, with all that it held. The message follows the name of what was called."""


def _reply(connection: Connection, seconds: float, cancelled: threading.Event | None = None) -> Any:
    deadline = time.monotonic() + seconds
    while not connection.poll(_POLL_SECONDS):
        if cancelled and cancelled.is_set():
            raise StoppedError
        if time.monotonic() > deadline:
            raise TimeoutError
    kind, value = connection.recv()
    if kind:
        raise _ERRORS[kind](*value)
    return value


def _ended(code: int) -> str:
    with suppress(ValueError):
        return signal.Signals(-code).name
    return f"exit code {code}"


def _close(process: "subprocess.Popen[bytes]", connections: set[Connection]) -> None:
    for connection in connections:
        connection.close()
    with suppress(subprocess.TimeoutExpired):
        process.wait(5)
    process.kill()
    process.wait()


class Workers:
    """They end with this object, or with this process however it ends."""

    def __init__(self, settings: Toolset) -> None:
        self._lock = threading.Lock()
        self._parent, theirs = multiprocessing.Pipe()
        self._connections = {self._parent}
        command = [sys.executable, "-c", _START, str(theirs.fileno()), *sys.path]
        # Stdout carries the run's events. In a session of its own, the parent outlives the rank to end the workers.
        with theirs:
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=2, pass_fds=[theirs.fileno()], start_new_session=True
            )
        self.close = weakref.finalize(self, _close, process, self._connections)
        heartbeat.beat(steady=False)
        try:
            self._parent.send(settings)
            _reply(self._parent, START_SECONDS)
        except TimeoutError:
            raise InputError(f"importing the tools took more than {START_SECONDS} s") from None
        except (EOFError, OSError):
            raise InputError(f"importing the tools ended their process with {_ended(process.wait())}") from None

    def fork(self) -> tuple[int, Connection]:
        with self._lock:
            try:
                ours, theirs = multiprocessing.Pipe()
                with theirs:
                    self._parent.send(0)
                    send_handle(self._parent, theirs.fileno(), 0)
                pid = self._parent.recv()
            except (EOFError, OSError) as error:
                message = f"no further process can be started for tools: {str(error) or 'their parent has ended'}"
                hint = "Lower max_concurrent_rollouts, or give the run more memory."
                raise ExplainedError("Killed", message, hint, permanent=False) from None
            self._connections.add(ours)
            return pid, ours

    def kill(self, pid: int, connection: Connection) -> int:
        """Gives the exit code."""
        code = -signal.SIGKILL.value
        with self._lock, suppress(EOFError, OSError):
            self._parent.send(pid)
            code = self._parent.recv()
        self._connections.discard(connection)
        connection.close()
        return code


class Worker:
    """The process of one rollout at a time. After one is lost, the next request starts another."""

    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._process: tuple[int, Connection] | None = None

    @property
    def is_running(self) -> bool:
        return self._process is not None

    def forget_if_ended(self) -> None:
        """It has nothing to say unasked, so anything to read is its end."""
        if self._process and self._process[1].poll():
            self.end()

    def ask(self, seconds: float, *request: Any, cancelled: threading.Event | None = None) -> Any:
        self._process = self._process or self._workers.fork()
        try:
            self._process[1].send(request)
            return _reply(self._process[1], seconds, cancelled)
        except TimeoutError:
            self.end()
            raise LostError(f"did not answer within {seconds:g} s") from None
        except (EOFError, OSError):
            raise LostError(f"ended its process with {_ended(self.end())}") from None
        except ServerError as error:
            self.end()
            raise LostError(f"failed, because {error}") from None
        except tuple(_ERRORS.values()):
            raise
        except BaseException:
            # Its reply would be taken for that to the next request.
            self.end()
            raise

    def end(self) -> int:
        process, self._process = self._process, None
        return self._workers.kill(*process) if process else 0


class Remote:
    """Stands for a rollout's environment before reward functions, which read its attributes and call its methods."""

    __slots__ = ("_tutti_look", "_tutti_path")

    def __init__(self, look: Any, path: tuple[str, ...] = ()) -> None:
        self._tutti_look, self._tutti_path = look, path

    @classmethod
    def of(cls, worker: Worker, seconds: float) -> "Remote":
        return cls(lambda path, call: worker.ask(seconds, "look", path, call))

    def __getattr__(self, name: str) -> Any:
        path = (*self._tutti_path, name)
        if (pickled := self._tutti_look(path, None)) is not None:
            # Its class may be one that only the worker has imported.
            with suppress(ImportError, AttributeError):
                return pickle.loads(pickled)
        return Remote(self._tutti_look, path)

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        return pickle.loads(self._tutti_look(self._tutti_path, (arguments, named)))

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """For isinstance."""
        return self.__getattr__("__class__")
