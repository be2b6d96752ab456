"""Chooses the rows that tutti.holdout takes, so that no copy of a held-out row trains."""

import itertools

import numpy as np
from numpy.typing import NDArray

from tutti_trainer.data.labeller import Labeller
from tutti_trainer.data.store import Store


def content_keys(store: Store, row_format: type[Labeller]) -> NDArray[np.int64]:
    """For each example, a number that it shares with its copies.

    Pieces of a chat count as their whole row, since many chats begin with the same greeting. A single answer counts
    by itself, since one row's chosen answer may be another's rejected one.
    """
    if row_format.one_answer_per_example:
        return store.hashes
    first_examples = np.flatnonzero(np.diff(store.groups, prepend=-1))
    keys: NDArray[np.int64] = np.add.reduceat(store.hashes, first_examples)[store.groups]
    return keys


def first_copies(store: Store) -> NDArray[np.bool_]:
    """Marks the rows that no earlier row equals. The order of a row's examples counts, and so does a label."""
    seen: set[tuple[object, ...]] = set()
    starts = [*np.flatnonzero(np.diff(store.groups, prepend=-1)).tolist(), len(store)]
    marks = np.zeros(len(starts) - 1, np.bool_)
    for row, (start, end) in enumerate(itertools.pairwise(starts)):
        # The first of two attached lines only says where the row is.
        key = (store.hashes[start:end].tobytes(), store[start].attached.rpartition(b"\n")[2])
        marks[row] = key not in seen
        seen.add(key)
    return marks


def duplicate_sets(rows: NDArray[np.int64], keys: NDArray[np.int64]) -> NDArray[np.int64]:
    """Numbers the connected sets of rows that share a key, in the order of their first rows.

    `rows` and `keys` have an entry for each example, and the result one for each row.
    """
    key_numbers = np.unique(keys, return_inverse=True)[1]
    first = np.arange(rows[-1] + 1)
    while True:
        first_of_key = np.full(len(keys), len(first))
        np.minimum.at(first_of_key, key_numbers, first[rows])
        merged = first.copy()
        np.minimum.at(merged, rows, first_of_key[key_numbers])
        if np.array_equal(merged, first):
            return np.unique(first, return_inverse=True)[1]
        first = merged[merged]


def choose(sets: NDArray[np.int64], count: int, seed: int) -> NDArray[np.bool_]:
    """Marks the rows of whole sets, up to `count` rows. If every set is larger, it takes the smallest."""
    sizes, taken = np.bincount(sets), []
    # RandomState, unlike Generator, promises the same stream in every NumPy release.
    order = np.random.RandomState(seed).permutation(len(sizes))
    for number in order:
        if sizes[number] <= count:
            taken.append(number)
            count -= sizes[number]
        if not count:
            break
    return np.isin(sets, taken or order[sizes[order].argmin()])
