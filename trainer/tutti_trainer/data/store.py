"""The token store: five bytes per token in files that a node's ranks map and share."""

import hashlib
import json
import re
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from tutti_trainer.data.encode import Tokens
from tutti_trainer.data.images.image import keyed
from tutti_trainer.data.images.stored import ImageWriter, StoredImages

# An example's tokens, its trained tokens, whether it begins a group, a hash of it, and the bytes attached.
_RECORD = struct.Struct("=qqq8sq")

_TOKENS_AT_ONCE = 1 << 22


class Writer:
    def __init__(self, folder: Path) -> None:
        folder.mkdir()
        self._ids = (folder / "ids").open("wb")
        self._trained = (folder / "trained").open("wb")
        self._records = (folder / "records").open("wb")
        self._attached = (folder / "attached").open("wb")
        self._images, self._count = ImageWriter(folder), 0
        self._digest = hashlib.sha256()

    def add(self, *group: Tokens) -> None:
        """Adds examples that are held out together or not at all."""
        for number, tokens in enumerate(group):
            ids, trained = tokens.ids.tobytes(), tokens.trained.tobytes()
            for file, values in ((self._ids, ids), (self._trained, trained)):
                file.write(values)
                self._digest.update(values)
            self._attached.write(tokens.attached)
            self._digest.update(tokens.attached.rpartition(b"\n")[2])
            if tokens.images:
                self._images.add(self._count, tokens.images)
                ids = keyed(tokens.ids, tokens.images).tobytes()
                self._digest.update("".join(image.digest for image in tokens.images).encode())
            self._count += 1
            record = (len(tokens), trained.count(1), number == 0, hashlib.sha256(ids).digest(), len(tokens.attached))
            self._records.write(_RECORD.pack(*record))

    def close(self) -> str:
        """Returns a fingerprint of the tokens, labels and images. Checkpoints keep it, so it must not change."""
        self._images.close()
        with self._ids, self._trained, self._attached, self._records:
            return self._digest.hexdigest()


class Examples(Protocol):
    lengths: NDArray[np.int64]
    trained_counts: NDArray[np.int64]

    def __getitem__(self, index: int) -> Tokens: ...


class InMemory:
    """Examples that are made for one step."""

    def __init__(self, examples: list[Tokens]) -> None:
        self._examples = examples
        self.lengths = np.array([len(example) for example in examples], dtype=np.int64)
        self.trained_counts = np.array([example.trained.sum() for example in examples], dtype=np.int64)

    def __getitem__(self, index: int) -> Tokens:
        return self._examples[index]


def path_renamer(moved: dict[str, str]) -> Callable[[str], str]:
    """Replaces paths in one pass and the longest first, since a new path may be, or begin with, an old one."""
    pattern = re.compile("|".join(map(re.escape, sorted(moved, key=len, reverse=True))))
    return (lambda text: pattern.sub(lambda found: moved[found[0]], text)) if moved else str


class Store:
    """Stays readable after its folder is removed. `moved` maps the paths that it was made from to this run's."""

    def __init__(self, folder: Path, moved: dict[str, str] | None = None) -> None:
        self._rename = path_renamer(moved or {})
        self._ids = np.memmap(folder / "ids", dtype=np.int32, mode="r")
        self._trained = np.memmap(folder / "trained", dtype=np.bool_, mode="r")
        records = np.fromfile(folder / "records", dtype=np.int64).reshape(-1, 5)
        self.lengths: NDArray[np.int64] = records[:, 0]
        self.trained_counts: NDArray[np.int64] = records[:, 1]
        # The number of each example's group.
        self.groups: NDArray[np.int64] = np.cumsum(records[:, 2]) - 1
        self.hashes: NDArray[np.int64] = records[:, 3]
        self.images = StoredImages(folder)
        self._ends = np.cumsum(self.lengths)
        self._attached_bounds = np.concatenate(([0], np.cumsum(records[:, 4])))
        # An empty file cannot be mapped.
        self._attached = np.memmap(folder / "attached", mode="r") if records[:, 4].any() else np.empty(0, np.uint8)

    def distinct_tokens(self) -> tuple[set[int], set[int]]:
        """The ids that occur, and those that train."""
        used, trained = set[int](), set[int]()
        for start in range(0, len(self._ids), _TOKENS_AT_ONCE):
            part = slice(start, start + _TOKENS_AT_ONCE)
            used.update(np.flatnonzero(np.bincount(self._ids[part])).tolist())
            trained.update(np.flatnonzero(np.bincount(self._ids[part][self._trained[part]])).tolist())
        return used, trained

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: int) -> Tokens:
        part = slice(self._ends[index] - self.lengths[index], self._ends[index])
        attached = self._attached[self._attached_bounds[index] : self._attached_bounds[index + 1]].tobytes()
        if b"\n" in attached:
            where, row = attached.split(b"\n")
            attached = json.dumps(self._rename(json.loads(where))).encode() + b"\n" + row
        return Tokens(self._ids[part], self._trained[part], attached, self.images.of(index))
