"""A pod's log on shared storage, in parts of which the first and the last two stay (internal/record/run/logs.go)."""

import os
import time
from contextlib import suppress
from pathlib import Path

PART_BYTES = 16 << 20


class KeptLog:
    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._path = path
        self._part = max((int(part.suffix[1:]) for part in path.parent.glob(f"{path.name}.*")), default=0)
        self._first, self._latest = self._open(0), self._open(self._part)
        self.is_new = not os.fstat(self._first).st_size

    def _name(self, part: int) -> Path:
        return self._path.with_name(f"{self._path.name}.{part}") if part else self._path

    def _open(self, part: int) -> int:
        return os.open(self._name(part), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o660)

    def write(self, line: str, *, lasting: bool) -> None:
        """Events must last, because `tutti metrics` reads them from here. Readers sort the lines by time."""
        # A full disk must not hide the message that says so.
        with suppress(OSError):
            if not lasting and os.lseek(self._latest, 0, os.SEEK_END) >= PART_BYTES:
                self._begin_part()
            os.write(self._first if lasting else self._latest, f"{time.time():.6f} {line}".encode(errors="replace"))

    def _begin_part(self) -> None:
        full, self._latest = self._latest, self._open(self._part + 1)
        os.close(full)
        self._part += 1
        if self._part > 2:
            self._name(self._part - 2).unlink(missing_ok=True)
        if self._part == 3:
            self.write("the log is too long, so its middle is left out\n", lasting=True)
