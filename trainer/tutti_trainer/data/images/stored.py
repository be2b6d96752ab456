"""A token store's images. A file stays where it is, and any other image is kept in the store."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tutti_trainer.data.images.image import Image

# A line of JSON for each example that has images; each one's number and where its line ends; the embedded files.
_LINES, _INDEX, _BYTES = "images", "image_index", "image_bytes"
# A line of JSON for each time that a file is named, with its size and time of change.
_FILES = "image_files"


def _stamp(path: str) -> list[object]:
    status = os.stat(path)
    return [path, status.st_size, status.st_ctime_ns]


class ImageWriter:
    def __init__(self, folder: Path) -> None:
        self._lines, self._index, self._bytes, self._files = (
            (folder / name).open("wb") for name in (_LINES, _INDEX, _BYTES, _FILES)
        )
        # The examples of one row follow each other, so only the last one's images are looked for.
        self._last: dict[str, str | list[int]] = {}

    def add(self, example: int, images: tuple[Image, ...]) -> None:
        self._last = {image.digest: self._last.get(image.digest) or self._kept(image.source) for image in images}
        self._lines.write(json.dumps([(self._last[image.digest], *image[1:]) for image in images]).encode())
        self._index.write(np.array([example, self._lines.tell()], np.int64).tobytes())

    def _kept(self, source: str | bytes) -> str | list[int]:
        if isinstance(source, str):
            self._files.write(json.dumps(_stamp(source)).encode() + b"\n")
            return source
        start = self._bytes.tell()
        return [start, start + self._bytes.write(source)]

    def close(self) -> None:
        with self._lines, self._index, self._bytes, self._files:
            pass


def files_changed(stores: Path) -> bool:
    """Whether a file that any of these stores names is not as it was."""
    try:
        return any(stamp != _stamp(str(stamp[0])) for stamp in _stamps(stores))
    except OSError:
        return True


def names_files(stores: Path) -> bool:
    return next(_stamps(stores), None) is not None


def _stamps(stores: Path) -> Iterator[list[object]]:
    for path in stores.glob(f"*/{_FILES}"):
        with path.open("rb") as lines:
            yield from map(json.loads, lines)


class StoredImages:
    def __init__(self, folder: Path) -> None:
        self._examples, self._ends = np.fromfile(folder / _INDEX, np.int64).reshape(-1, 2).T.copy()
        if len(self):
            self._lines = np.memmap(folder / _LINES, mode="r")
            # Mapped pages would count as this process's memory.
            self._bytes = (folder / _BYTES).open("rb", buffering=0)

    def __len__(self) -> int:
        """The examples that have any."""
        return len(self._examples)

    def __del__(self) -> None:
        if file := getattr(self, "_bytes", None):
            file.close()

    def of(self, example: int) -> tuple[Image, ...]:
        at = int(self._examples.searchsorted(example)) if len(self) else 0
        if at == len(self) or self._examples[at] != example:
            return ()
        line = self._lines[self._ends[at - 1] if at else 0 : self._ends[at]].tobytes()
        stored = (Image(*fields) for fields in json.loads(line))
        return tuple(image._replace(source=self._source(image.source), grid=tuple(image.grid)) for image in stored)

    def _source(self, kept: str | bytes | list[int]) -> str | bytes:
        return os.pread(self._bytes.fileno(), kept[1] - kept[0], kept[0]) if isinstance(kept, list) else kept
