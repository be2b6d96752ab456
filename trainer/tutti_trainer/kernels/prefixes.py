"""Finds the tokens that examples begin with in common, such as a system prompt, so that they are computed once."""

import itertools
from typing import NamedTuple

import numpy as np

from tutti_trainer.data.plan import Indexes

# Below this share of the tokens, the copies around attention cost more than is saved.
_WORTHWHILE = 0.03


class Shared(NamedTuple):
    """`kept` lists the positions to compute. `source` has, for every position, the index of its stand-in there."""

    kept: Indexes
    source: Indexes


def find(ids: Indexes, lengths: list[int]) -> Shared | None:
    """`ids` holds the examples end to end. A causal model gives two tokens the same state if all before are equal."""
    stand_ins = np.arange(len(ids))
    bounds = np.cumsum(lengths)[:-1]
    examples = zip(np.split(ids, bounds), np.split(stand_ins, bounds), strict=True)
    # Once sorted, no earlier example has more in common with one than its neighbour has.
    for (earlier, theirs), (later, own) in itertools.pairwise(sorted(examples, key=lambda e: e[0].tobytes())):
        common = np.logical_and.accumulate(earlier[: len(later)] == later[: len(earlier)]).sum()
        own[:common] = theirs[:common]
    kept, source = np.unique(stand_ins, return_inverse=True)
    if len(kept) > (1 - _WORTHWHILE) * len(ids):
        return None
    return Shared(kept, source)
