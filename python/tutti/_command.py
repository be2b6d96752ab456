"""Runs the binary."""

import json
import os
import shutil
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any, Self, TypeAlias

from tutti.errors import Error, UsageError

Word: TypeAlias = str | int | float | os.PathLike[str]
Flag: TypeAlias = Word | Sequence[Word] | Mapping[str, Word] | None

_ERROR = "error: "
_EXIT_USAGE = 2
# Flags that take one item at a time.
_PLURALS = {f"{name}s": name for name in ("package", "label", "annotation", "volume", "secret", "metric", "task")}


def binary() -> str:
    """The wheel's own, whose folder a notebook's PATH often lacks. In a checkout it is the one on the PATH."""
    # This is where `pip install --target` puts it.
    places = [Path(__file__).parents[1] / "bin" / "tutti"]
    for wheel in metadata.distributions(name="tutti", path=[str(Path(__file__).parents[1])]):
        places += [Path(file.locate()) for file in wheel.files or [] if file.name == "tutti"]
    found = next((str(place.resolve()) for place in places if place.is_file()), None) or shutil.which("tutti")
    if not found:
        raise Error("the tutti command is missing; install the wheel again, or put the binary on the PATH")
    return found


def as_flags(flags: Mapping[str, Flag]) -> Iterator[str]:
    """max_tokens=9 is --max-tokens=9. A list repeats its flag, and so does a dict, with NAME=VALUE."""
    for name, value in flags.items():
        flag = "--" + _PLURALS.get(name, name).replace("_", "-")
        if isinstance(value, Mapping):
            yield from (f"{flag}={key}={item}" for key, item in value.items())
        elif isinstance(value, list | tuple):
            yield from (f"{flag}={item}" for item in value)
        elif value is not None:
            yield f"{flag}={value}"


class Command:
    """A running command. Its notices go to sys.stderr, and leaving the `with` block stops it."""

    def __init__(self, name: str, words: Sequence[Word], flags: Mapping[str, Flag], *, tied: bool = False) -> None:
        """A command that is `tied` ends with this process, however that ends."""
        # Any user of the machine can read a command line.
        token = {"TUTTI_TOKEN": str(flags["token"])} if flags.get("token") else {}
        self._process = subprocess.Popen(
            [binary(), name, *as_flags({**flags, "token": None}), *map(str, words)],
            stdin=subprocess.PIPE if tied else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            env=os.environ | token | ({"TUTTI_ENDS_WITH_INPUT": "1"} if tied else {}),
            # A notebook's interrupt goes to its whole process group, and would also end a server.
            start_new_session=True,
        )
        self._error: list[str] = []
        self._relay = threading.Thread(target=self._relay_notices, daemon=True)
        self._relay.start()

    def _relay_notices(self) -> None:
        for line in self._process.stderr or ():
            if self._error or line.startswith(_ERROR):
                self._error.append(line)
            else:
                sys.stderr.write(line)

    def lines(self) -> Iterator[str]:
        """Yields the output, and at its end raises the command's error."""
        # Not `yield from`, which would close the pipe when a caller stops early.
        for line in self._process.stdout or ():  # noqa: UP028
            yield line
        code = self._process.wait()
        self._relay.join()
        if code:
            message = "".join(self._error).removeprefix(_ERROR).strip() or f"tutti exited with code {code}"
            raise (UsageError if code == _EXIT_USAGE else Error)(message)

    def stop(self) -> None:
        # Not SIGINT, which a Python that was started in the background ignores, and hands on so.
        self._process.terminate()
        # With the pipe full, the command could not end.
        with suppress(Error):
            for _ in self.lines():
                pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._process:
            self.stop()


def text(name: str, /, *words: Word, **flags: Flag) -> str:
    with Command(name, words, flags) as command:
        return "".join(command.lines())


def call(name: str, /, *words: Word, **flags: Flag) -> Any:
    """Returns the command's JSON."""
    return json.loads(text(name, *words, output="json", **flags))
