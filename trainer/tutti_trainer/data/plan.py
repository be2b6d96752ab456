"""Which examples each step takes, and how they are dealt to ranks and micro-batches.

Everything here is a pure function of the seed, the step and the lengths, so ranks agree without talking and a
resumed run needs only its step number.
"""

import bisect
import functools
import heapq
import itertools
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tutti_trainer.spec.config import Cadence, Data, Optimizer, Train
from tutti_trainer.spec.errors import InputError

Indexes = NDArray[np.int64]
# Examples that an objective must see together, such as two answers to one prompt.
Group = tuple[int, ...]
# A padded micro-batch that is already this large takes no row that would be over a third padding.
_PADDED_TOKENS, _PADDED_SHARE = 2048, 2 / 3


def grouped(examples: Indexes, numbers: Indexes) -> list[Group]:
    """`numbers` has each example's group."""
    order = np.argsort(numbers, kind="stable")
    bounds = [0, *(np.flatnonzero(np.diff(numbers[order])) + 1).tolist(), len(examples)]
    ordered = examples[order].tolist()
    return [tuple(ordered[start:end]) for start, end in itertools.pairwise(bounds) if end > start]


def members(groups: list[Group]) -> list[int]:
    return [example for group in groups for example in group]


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


def pack_in_order(lengths: Indexes, size: int) -> Indexes:
    """Each pack takes the next examples, for as long as they fit."""
    packs, number, used = np.empty(len(lengths), dtype=np.int64), 0, 0
    for example, length in enumerate(lengths.tolist()):
        if used and used + length > size:
            number, used = number + 1, 0
        packs[example], used = number, used + length
    return packs


class Plan:
    """A step takes a global batch of groups, or of packs of them when packing is on.

    `groups` numbers each example's group, from 0 and without gaps. A `batch` takes the global batch's place, and
    stays for `repeats` steps. `data_size` is the data-parallel size.
    """

    def __init__(
        self,
        data: Data,
        train: Train,
        examples: Indexes,
        groups: Indexes,
        lengths: Indexes,
        max_length: int,
        data_size: int,
        *,
        batch: int = 0,
        repeats: int = 1,
    ) -> None:
        self._data, self._repeats = data, repeats
        sizes = np.bincount(groups, weights=lengths[examples]).astype(np.int64)
        units = (pack_in_order if data.packs_in_order else pack)(sizes, max_length)[groups] if data.packing else groups
        order = np.argsort(units, kind="stable")
        self._examples, self._groups = examples[order], groups[order]
        self._bounds = np.concatenate(([0], np.cumsum(np.bincount(units))))
        self._units = len(self._bounds) - 1
        self.global_batch = train.batch_size * train.accumulation * data_size
        self._batch = batch or self.global_batch
        whole = self._units / self._batch
        self.steps_per_epoch = repeats * (math.floor(whole) if data.drop_last else math.ceil(whole))
        if not self.steps_per_epoch:
            hint = "Turn dataloader_drop_last off, or use a smaller batch."
            raise InputError(f"{self._units} rows do not fill one batch of {self._batch}", hint)
        self.total_steps = train.max_steps or math.ceil(train.epochs * self.steps_per_epoch)
        self.longest = int(sizes.max())
        self.tokens_per_rank = math.ceil(sizes.sum() / max(1, whole) / data_size)
        # Caches two orders: the first epoch's and the current one's.
        self._order = functools.lru_cache(2)(self._shuffled)

    def groups(self, step: int) -> list[Group]:
        """The groups of `step`, which counts from 1."""
        epoch, position = divmod(step - 1, self.steps_per_epoch)
        return self._groups_at(epoch, position // self._repeats)

    def first_batch_of(self, example: int) -> list[Group]:
        """The groups among which the first epoch has an example, even if it drops that batch."""
        return self._groups_at(0, int(self._first_positions[example]))

    @functools.cached_property
    def _first_positions(self) -> Indexes:
        positions = np.zeros(self._examples.max() + 1, dtype=np.int64)
        positions[self._examples] = np.repeat(np.argsort(self._order(0)) // self._batch, np.diff(self._bounds))
        return positions

    def _shuffled(self, epoch: int) -> Indexes:
        # RandomState, unlike Generator, promises the same stream in every NumPy release.
        shuffled = np.random.RandomState([self._data.seed, epoch]).permutation(self._units)
        return shuffled if self._data.shuffle else np.arange(self._units)

    def _groups_at(self, epoch: int, position: int) -> list[Group]:
        units = self._order(epoch)[position * self._batch : (position + 1) * self._batch]
        parts = (slice(self._bounds[unit], self._bounds[unit + 1]) for unit in units)
        return [group for part in parts for group in grouped(self._examples[part], self._groups[part])]

    def steps(self, amount: float) -> int:
        """A number of steps, or below 1 a share of the run."""
        return int(amount) if amount >= 1 else math.ceil(amount * self.total_steps)

    def warmup_steps(self, optimizer: Optimizer) -> int:
        if not optimizer.warmup_rounds_down:
            return self.steps(optimizer.warmup)
        steps = min(int(optimizer.warmup * self.total_steps), optimizer.max_warmup or self.total_steps)
        # The first step's rate is 0, so Axolotl never warms up for just one.
        return 2 if steps == 1 else steps

    def due(self, cadence: Cadence, step: int) -> bool:
        if cadence.strategy == "no":
            return False
        interval = self.steps_per_epoch if cadence.strategy == "epoch" else self.steps(cadence.steps)
        return step % interval == 0 or step == self.total_steps


@dataclass(frozen=True)
class Limits:
    """The most that one micro-batch holds. A single group always fits.

    `even` asks for micro-batches of one size, or of little padding, rather than for full ones.
    """

    groups: int
    tokens: int
    padded: bool
    even: bool = False


def divided(groups: list[Group], lengths: Indexes, tokens: int) -> list[Group]:
    """Cuts each group into the fewest pieces of like size that have about `tokens` at most."""
    counts = [min(len(group), math.ceil(lengths[list(group)].sum() / tokens)) for group in groups]
    return [
        tuple(piece.tolist()) for g, count in zip(groups, counts, strict=True) for piece in np.array_split(g, count)
    ]


def deal(groups: list[Group], lengths: Indexes, ranks: int, limits: Limits) -> list[list[list[Group]]]:
    """Each rank's micro-batches, with nearly equal tokens per rank."""
    sizes = {group: int(lengths[list(group)].sum()) for group in groups}
    cut = _cut_evenly if limits.even and not limits.padded else _fill_in_turn
    return [cut(share, lengths, limits) for share in _balance(groups, sizes, ranks)]


def _balance(groups: list[Group], sizes: dict[Group, int], count: int) -> list[list[Group]]:
    """`count` shares, each with its largest group first."""
    shares: list[list[Group]] = [[] for _ in range(count)]
    loads = [(0, number) for number in range(count)]
    for group in sorted(groups, key=lambda group: -sizes[group]):
        load, number = loads[0]
        shares[number].append(group)
        heapq.heapreplace(loads, (load + sizes[group], number))
    return shares


def _cut_evenly(groups: list[Group], lengths: Indexes, limits: Limits) -> list[list[Group]]:
    """A small last micro-batch would leave a GPU idle, and the full ones before it take more memory."""
    sizes = {group: int(lengths[list(group)].sum()) for group in groups}
    alone = [[group] for group in groups if sizes[group] > limits.tokens]
    rest = [group for group in groups if sizes[group] <= limits.tokens]
    count = math.ceil(sum(sizes[group] for group in rest) / limits.tokens)
    while True:
        batches = _balance(rest, sizes, count)
        if all(len(b) <= limits.groups and sum(sizes[group] for group in b) <= limits.tokens for b in batches):
            return alone + batches
        # The count grows geometrically, since adding one at a time is slow on many held-out rows.
        count = min(len(rest), count + 1 + count // 32)


def _fill_in_turn(largest_first: list[Group], lengths: Indexes, limits: Limits) -> list[list[Group]]:
    batches: list[list[Group]] = []
    rows = widest = used = 0
    for group in largest_first:
        own = lengths[list(group)]
        joined = (rows + len(own)) * max(widest, own.max()) if limits.padded else used + own.sum()
        wasteful = limits.even and rows * widest >= _PADDED_TOKENS and own.max() < _PADDED_SHARE * widest
        if not batches or len(batches[-1]) >= limits.groups or joined > limits.tokens or wasteful:
            batches.append([])
            rows = widest = used = 0
        batches[-1].append(group)
        rows, widest, used = rows + len(own), max(widest, int(own.max())), used + int(own.sum())
    return batches
