"""Keeps token stores for other nodes, restarts and later runs, up to a size. internal/storage/tokencache reads it.

Each entry is a folder. Whoever uses it holds a shared lock on its file `used`, whose time is that of the last use, and
only an entry that nobody holds is removed. `manifest.json` is written last, and has a checksum of every other file.
"""

import contextlib
import fcntl
import functools
import hashlib
import json
import math
import os
import re
import shutil
import time
import zlib
from collections.abc import Iterator
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import IO, Any

from tutti_trainer.spec import events, heartbeat
from tutti_trainer.spec.errors import InputError

# Not TUTTI_TOKEN_CACHE: the values of variables with TOKEN in their name are redacted as secrets.
FOLDER_VARIABLE = "TUTTI_DATA_CACHE"
LIMIT_VARIABLE = "TUTTI_DATA_CACHE_GIB"
_DEFAULT_LIMIT_GIB = 20
_KEY = re.compile(r"[0-9a-f]{32}")
_USED, _BUILDING, _MANIFEST, _STORES = "used", "building", "manifest.json", "stores"
_POLL_SECONDS = 0.2


def folder() -> Path:
    if own := os.environ.get(FOLDER_VARIABLE):
        return Path(own).absolute()
    if tuttis := os.environ.get("TUTTI_CACHE"):
        return Path(tuttis, "tokens").absolute()
    shared = Path(os.environ.get("XDG_CACHE_HOME", ""))
    return (shared if shared.is_absolute() else Path(os.path.expanduser("~/.cache"))) / "tutti" / "tokens"


def limit() -> int:
    """In bytes."""
    text = os.environ.get(LIMIT_VARIABLE) or str(_DEFAULT_LIMIT_GIB)
    with contextlib.suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return math.ceil(float(text) * (1 << 30))
    raise InputError(f"{LIMIT_VARIABLE} is {text!r}", "Set it to a number of GiB, or to 0 to keep no tokens.")


def chunks(path: Path | str) -> Iterator[bytes]:
    """Reading a large file counts as progress."""
    with open(path, "rb") as file:
        while chunk := file.read(1 << 20):
            heartbeat.beat(steady=False)
            yield chunk


def source_digests(*packages: str) -> list[str]:
    """Of every file in these packages of the trainer, subfolders included, for a key that must change with the code."""

    def files(folder: Traversable) -> Iterator[Traversable]:
        for entry in folder.iterdir():
            if entry.name != "__pycache__":
                yield from files(entry) if entry.is_dir() else [entry]

    found = [file for name in packages for file in files(resources.files(f"tutti_trainer.{name}"))]
    return sorted(hashlib.sha256(file.read_bytes()).hexdigest() for file in found)


def sha256(path: Path | str) -> str:
    """A process reads a file once for this, unless the file changes."""
    status = os.stat(path)
    return _sha256(str(path), status.st_ino, status.st_size, status.st_ctime_ns)


@functools.cache
def _sha256(path: str, *_: int) -> str:
    digest = hashlib.sha256()
    for chunk in chunks(path):
        digest.update(chunk)
    return digest.hexdigest()


def size_of(entry: Path) -> int:
    size = 0
    for parent, _, names in os.walk(entry):
        for name in names:
            with contextlib.suppress(OSError):
                size += os.path.getsize(os.path.join(parent, name))
    return size


def _try_lock(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


class Entry:
    """Holds its folder against removal until `release`."""

    def __init__(self, root: Path, key: str) -> None:
        self._root, self._folder = root, root / key
        self.stores = self._folder / _STORES
        # Tokens give the training text away, so other users get no access.
        root.mkdir(mode=0o770, parents=True, exist_ok=True)
        while not self._hold():
            time.sleep(_POLL_SECONDS)

    def _hold(self) -> bool:
        """Fails if the entry was removed while this process waited for its lock."""
        self._folder.mkdir(exist_ok=True)
        with contextlib.suppress(FileNotFoundError):
            self._used = (self._folder / _USED).open("a+")
            fcntl.flock(self._used, fcntl.LOCK_SH)
            if os.path.samestat(os.fstat(self._used.fileno()), (self._folder / _USED).stat()):
                os.utime(self._folder / _USED)
                return True
        return False

    def release(self) -> None:
        self._used.close()

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """Lets one process at a time look at the entry and fill it. Its progress is that of those who wait."""
        with (self._folder / _BUILDING).open("a") as file:
            if not _try_lock(file):
                events.phase("Preparing the data: waiting for another process that has the same data")
            known = 0
            while not _try_lock(file):
                size = size_of(self._folder)
                if size != known:
                    heartbeat.beat(steady=False)
                known = size
                time.sleep(_POLL_SECONDS)
            yield

    def _checksums(self) -> dict[str, int]:
        sums = {}
        for path in sorted(self.stores.glob("*/*")):
            checksum = 0
            for chunk in chunks(path):
                checksum = zlib.crc32(chunk, checksum)
            sums[str(path.relative_to(self.stores))] = checksum
        return sums

    def read(self) -> dict[str, Any] | None:
        """What was committed, unless a file has been damaged since."""
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            manifest = json.loads((self._folder / _MANIFEST).read_text(encoding="utf-8"))
            if manifest["crc32"] == self._checksums():
                return dict(manifest["content"])
        return None

    def empty(self) -> None:
        (self._folder / _MANIFEST).unlink(missing_ok=True)
        shutil.rmtree(self.stores, ignore_errors=True)
        self.stores.mkdir(exist_ok=True)

    def commit(self, content: dict[str, Any]) -> None:
        manifest = {"crc32": self._checksums(), "content": content}
        (self._folder / _MANIFEST).write_text(json.dumps(manifest), encoding="utf-8")


def trim(root: Path, most_bytes: int) -> None:
    """Removes unfinished entries, and then those used longest ago until the rest fit."""
    entries = []
    for entry in root.glob("*"):
        with contextlib.suppress(OSError):
            if _KEY.fullmatch(entry.name):
                size = size_of(entry)
                worth_keeping = (entry / _MANIFEST).exists() and size <= most_bytes
                entries.append((worth_keeping, (entry / _USED).stat().st_mtime, size, entry))
    total = sum(size for _, _, size, _ in entries)
    for worth_keeping, _, size, entry in sorted(entries):
        if worth_keeping and total <= most_bytes:
            return
        with contextlib.suppress(OSError), (entry / _USED).open("r+") as used:
            if _try_lock(used):
                _remove(entry)
                total -= size


def _remove(entry: Path) -> None:
    """The lock's file goes last: once it has gone, a newcomer may fill the folder again."""
    shutil.rmtree(entry / _STORES, ignore_errors=True)
    for name in (_MANIFEST, _BUILDING, _USED):
        (entry / name).unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        entry.rmdir()
