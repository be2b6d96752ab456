"""Which examples each step takes, and how they are dealt to ranks and micro-batches.

Everything here is a pure function of the seed, the step and the lengths, so ranks agree without talking and a
resumed run needs only its step number.
"""

import bisect
import heapq
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tutti_trainer.protocol.config import Cadence, Recipe
from tutti_trainer.protocol.errors import InputError

Indexes = NDArray[np.int64]


def pack(lengths: Indexes, size: int) -> Indexes:
    """Best fit, longest first. Returns each example's pack."""
    packs = np.empty(len(lengths), dtype=np.int64)
    rooms: list[int] = []
    packs_with_room: dict[int, list[int]] = {}
    count = 0
    for example in np.argsort(-lengths, kind="stable"):
        length = int(lengths[example])
        at = bisect.bisect_left(rooms, length)
        if at == len(rooms):
            chosen, room, count = count, size, count + 1
        else:
            room = rooms[at]
            chosen = packs_with_room[room].pop()
            if not packs_with_room[room]:
                del packs_with_room[room], rooms[at]
        packs[example] = chosen
        if (left := room - length) > 0:
            if left not in packs_with_room:
                bisect.insort(rooms, left)
            packs_with_room.setdefault(left, []).append(chosen)
    return packs


class Plan:
    """A step takes a global batch of rows, or of packs when packing is on."""

    def __init__(self, recipe: Recipe, examples: Indexes, lengths: Indexes, max_length: int, ranks: int) -> None:
        self._data = recipe.data
        units = pack(lengths[examples], max_length) if recipe.data.packing else np.arange(len(examples))
        self._examples = examples[np.argsort(units, kind="stable")]
        self._bounds = np.concatenate(([0], np.cumsum(np.bincount(units))))
        self._units = len(self._bounds) - 1
        self.global_batch = recipe.train.batch_size * recipe.train.accumulation * ranks
        whole = self._units / self.global_batch
        self.steps_per_epoch = math.floor(whole) if recipe.data.drop_last else math.ceil(whole)
        if not self.steps_per_epoch:
            hint = "Turn dataloader_drop_last off, or use a smaller batch."
            raise InputError(f"{self._units} rows do not fill one batch of {self.global_batch}", hint)
        self.total_steps = recipe.train.max_steps or math.ceil(recipe.train.epochs * self.steps_per_epoch)
        self._order: tuple[int, Indexes] | None = None

    def examples(self, step: int) -> list[int]:
        """The examples of `step`, which counts from 1."""
        epoch, position = divmod(step - 1, self.steps_per_epoch)
        if self._order is None or self._order[0] != epoch:
            # RandomState, unlike Generator, promises the same stream in every NumPy release.
            shuffled = np.random.RandomState([self._data.seed, epoch]).permutation(self._units)
            self._order = (epoch, shuffled if self._data.shuffle else np.arange(self._units))
        units = self._order[1][position * self.global_batch : (position + 1) * self.global_batch]
        return [int(e) for unit in units for e in self._examples[self._bounds[unit] : self._bounds[unit + 1]]]

    def steps(self, amount: float) -> int:
        """A number of steps, or below 1 a share of the run."""
        return int(amount) if amount >= 1 else math.ceil(amount * self.total_steps)

    def due(self, cadence: Cadence, step: int) -> bool:
        if cadence.strategy == "no":
            return False
        interval = self.steps_per_epoch if cadence.strategy == "epoch" else self.steps(cadence.steps)
        return step % interval == 0 or step == self.total_steps


@dataclass(frozen=True)
class Limits:
    """The most that one micro-batch holds. A single example always fits."""

    rows: int
    tokens: int
    padded: bool


def deal(examples: list[int], lengths: Indexes, ranks: int, limits: Limits) -> list[list[list[int]]]:
    """Each rank's micro-batches, with nearly equal tokens per rank."""
    shares: list[list[int]] = [[] for _ in range(ranks)]
    loads = [(0, rank) for rank in range(ranks)]
    for example in sorted(examples, key=lambda e: -lengths[e]):
        load, rank = loads[0]
        shares[rank].append(example)
        heapq.heapreplace(loads, (load + int(lengths[example]), rank))
    return [_micro_batches(share, lengths, limits) for share in shares]


def _micro_batches(longest_first: list[int], lengths: Indexes, limits: Limits) -> list[list[int]]:
    batches: list[list[int]] = []
    used = 0
    for example in longest_first:
        size = int(lengths[batches[-1][0] if batches and limits.padded else example])
        if batches and len(batches[-1]) < limits.rows and used + size <= limits.tokens:
            batches[-1].append(example)
            used += size
        else:
            batches.append([example])
            used = int(lengths[example])
    return batches
