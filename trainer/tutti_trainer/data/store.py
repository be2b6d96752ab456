"""The token store: five bytes per token in files that a node's ranks map and share."""

import hashlib
from array import array
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tutti_trainer.data.encode import Tokens


class Writer:
    def __init__(self, folder: Path) -> None:
        folder.mkdir()
        self._folder = folder
        self._ids = (folder / "ids").open("wb")
        self._trained = (folder / "trained").open("wb")
        self._counts = array("q")
        self._digest = hashlib.sha256()

    def add(self, tokens: Tokens) -> None:
        for file, values in ((self._ids, tokens.ids), (self._trained, tokens.trained)):
            file.write(values.tobytes())
            self._digest.update(values.tobytes())
        self._counts.extend((len(tokens), int(tokens.trained.sum())))

    def close(self) -> str:
        """Returns a fingerprint of the tokens and labels."""
        self._ids.close()
        self._trained.close()
        (self._folder / "counts").write_bytes(self._counts.tobytes())
        return self._digest.hexdigest()


class Store:
    """Stays readable after its folder is removed."""

    def __init__(self, folder: Path) -> None:
        self._ids = np.memmap(folder / "ids", dtype=np.int32, mode="r")
        self._trained = np.memmap(folder / "trained", dtype=np.bool_, mode="r")
        counts = np.fromfile(folder / "counts", dtype=np.int64).reshape(-1, 2)
        self.lengths: NDArray[np.int64] = counts[:, 0]
        self.trained_counts: NDArray[np.int64] = counts[:, 1]
        self._ends = np.cumsum(self.lengths)

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: int) -> Tokens:
        part = slice(self._ends[index] - self.lengths[index], self._ends[index])
        return Tokens(self._ids[part], self._trained[part])
