"""Maps a store's groups of examples back to their rows, by what `Pipeline.origins` has kept."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def _repeated(size: int, irregular: list[Any]) -> NDArray[np.int64]:
    """Each number below `size` once, but for those that `irregular` gives another count."""
    counts = np.ones(size, np.int64)
    for number, count in irregular:
        counts[number] = count
    return np.repeat(np.arange(size), counts)


def sources_of_rows(origins: dict[str, list[Any]]) -> NDArray[np.int64]:
    """For each row that was labelled, the number of the row that was read. Only tutti.preprocess makes them differ."""
    return _repeated(sum(origins["rows"]), origins["made"])


def rows_of_groups(origins: dict[str, list[Any]]) -> NDArray[np.int64]:
    return _repeated(len(sources_of_rows(origins)), origins["irregular"])


def families(origins: dict[str, list[Any]]) -> NDArray[np.int64]:
    """Numbers the groups from 0. Those of the several rows that were made of one row share a number."""
    sources = sources_of_rows(origins)
    of_groups = sources[rows_of_groups(origins)]
    is_alone = np.bincount(sources)[of_groups] == 1
    return np.cumsum(is_alone | (np.diff(of_groups, prepend=-1) != 0)) - 1
