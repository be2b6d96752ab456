"""Finds the rows behind a run's held-out tokens."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from tutti_trainer.data import conversion, origins
from tutti_trainer.data.dataset import Dataset
from tutti_trainer.data.preprocess import Preprocessor
from tutti_trainer.data.row import Row
from tutti_trainer.data.sources import Reader
from tutti_trainer.spec import heartbeat
from tutti_trainer.spec.config import Data, Objective


def rows(settings: Data, objective: Objective, data: Dataset, reader: Reader, most: int = 0) -> Iterator[Row]:
    """In the files' order. With `most`, a seeded sample, since files are often sorted."""
    if data.eval is None:
        return
    name, source = ("eval", settings.eval) if settings.eval else ("train", settings.train)
    kept = data.origins[name]
    wanted = np.unique(origins.rows_of_groups(kept)[data.eval.store.groups[data.eval.examples]])
    if 0 < most < len(wanted):
        wanted = np.random.RandomState(settings.seed).permutation(wanted)[:most]
    sources, positions = origins.sources_of_rows(kept), defaultdict[int, list[int]](list)
    for number in sorted(wanted.tolist()):
        positions[int(sources[number])].append(number - int(np.searchsorted(sources, sources[number])))
    parts = zip(source.mixture or [source], kept["rows"], strict=True)
    everything = itertools.chain.from_iterable(reader.first(part, count, repeating=True) for part, count in parts)
    reshaped = conversion.for_training(settings, objective)
    preprocessor, counts = Preprocessor(settings.preprocess) if settings.preprocess else None, dict(kept["made"])
    for number, row in enumerate(itertools.islice(everything, max(positions) + 1)):
        if number % 10_000 == 0:
            heartbeat.beat(steady=False)
        if number in positions:
            made = preprocessor.again(row, counts.get(number, 1)) if preprocessor else [row]
            yield from (reshaped(made[position]) for position in positions[number])
