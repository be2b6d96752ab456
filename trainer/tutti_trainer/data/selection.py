"""Which of a source's rows its slice and its sample take."""

import math

import numpy as np
from numpy.typing import NDArray

from tutti_trainer.spec.config import Sample, Slice, Source


def chosen(source: Source, count: int) -> NDArray[np.bool_]:
    """Marks them among `count` rows."""
    numbers = np.arange(count)
    if source.slice:
        numbers = numbers[_bounds(source.slice, count)]
    if source.sample:
        numbers = _sampled(source.sample, numbers)
    marks = np.zeros(count, np.bool_)
    marks[numbers] = True
    return marks


def _bounds(part: Slice, count: int) -> slice:
    def row(bound: int | None) -> int | None:
        return round(bound * count / 100) if part.percent and bound is not None else bound

    return slice(row(part.start), row(part.end))


def _sampled(sample: Sample, numbers: NDArray[np.int64]) -> NDArray[np.int64]:
    aside, taken = math.ceil(sample.set_aside * len(numbers)), int(sample.share * len(numbers))
    # This generator, and not RandomState, so that the rows are those that the datasets library takes.
    order = np.roll(numbers, aside) if sample.in_order else np.random.default_rng(sample.seed).permutation(numbers)
    return order[aside : aside + taken] if sample.share else order[:aside]
