"""Prepares the data once per node, before any weights load, and shares it with the node's ranks."""

import contextlib
import datetime
import hashlib
import math
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tutti_trainer.data import holdout, origins, thoughts, tokenised
from tutti_trainer.data.images.processor import Processor
from tutti_trainer.data.images.sources import Access
from tutti_trainer.data.labeller import Labeller, RowFormats
from tutti_trainer.data.settings import DataSettings
from tutti_trainer.data.store import Store
from tutti_trainer.parallel.keepalive import keepalive_barrier
from tutti_trainer.parallel.world import World
from tutti_trainer.spec import events
from tutti_trainer.spec.config import Data
from tutti_trainer.spec.errors import InputError

# Caps a fractional tutti.holdout, or on a large data set evaluation would take longer than training.
_MAX_HELD_OUT_BY_SHARE = 1000


@dataclass(frozen=True)
class Split:
    """Some of a store's examples."""

    store: Store
    examples: NDArray[np.int64]


@dataclass(frozen=True)
class Dataset:
    """`changes` says why the same files may give another fingerprint than they once did."""

    train: Split
    eval: Split | None
    # The most tokens in a pack, or without packing in a row.
    max_length: int
    fingerprint: str
    chat_template: Any
    terminators: list[str]
    # For each store: see Pipeline.origins.
    origins: dict[str, dict[str, list[Any]]]
    objective: str
    row_format: type[Labeller]
    # As the `data` event has them.
    counts: dict[str, Any]
    changes: tuple[str, ...] = ()
    # If any row has an image.
    processor: Processor | None = None


def prepare(settings: DataSettings, formats: RowFormats, tokenizer: Any, model_config: Any, world: World) -> Dataset:
    events.phase("Preparing the data")
    with contextlib.ExitStack() as hold:
        # A template may write the date, so a node's cached tokens can differ from another's fresh ones.
        for salt in ("", datetime.date.today().isoformat()):
            with keepalive_barrier(world):
                mine = None
                if world.local_rank == 0:
                    mine = tokenised.obtain(settings, formats, tokenizer, model_config, hold, salt)
            everyone = world.gather(mine)
            if len({node.fingerprint for node in everyone if node}) == 1:
                break
        else:
            raise InputError("the nodes read different data", "Give every node the same files.")
        shared: tokenised.Tokenised = everyone[world.rank - world.local_rank]
        stores = {name: Store(Path(shared.folder, name), shared.moved) for name in shared.tallies}
        world.barrier()
        if shared.cached:
            # On a network's file system, a file that another node removes is gone for those who have mapped it.
            weakref.finalize(stores["train"], hold.pop_all().close)
    tally, fingerprint, changes = shared.tallies["train"], shared.fingerprint, shared.changes
    row_format = formats[tally["objective"]]
    train, held_out, moved_by_copies = _splits(settings.data, stores, row_format, shared.origins["train"])
    if moved_by_copies:
        # The fingerprint changes, so that a checkpoint whose split ignored copies is refused: it has seen these rows.
        fingerprint = hashlib.sha256(fingerprint.encode() + train.examples.tobytes()).hexdigest()
        changes = [*changes, "copies of a row are now held out together; `tutti resume` keeps a run's own rows"]
    counts = _report({**tally, "fingerprint": fingerprint}, train, held_out, row_format)
    counts["thinks"] = thoughts.in_every_answer(train.store, train.examples, tokenizer)
    has_images = any(len(store.images) for store in stores.values())
    return Dataset(
        train,
        held_out,
        shared.max_length,
        fingerprint,
        shared.chat_template,
        shared.terminators,
        shared.origins,
        tally["objective"],
        row_format,
        counts,
        tuple(changes),
        Processor(settings.model, tokenizer, Access(files=True), model_config) if has_images else None,
    )


def _splits(
    data: Data, stores: dict[str, Store], row_format: type[Labeller], made: dict[str, list[Any]]
) -> tuple[Split, Split | None, bool]:
    """The training rows, the held-out rows, and whether repeated rows changed the choice."""
    store, amount = stores["train"], data.holdout
    everything = _examples(store, data)
    if "eval" in stores:
        return Split(store, everything), Split(stores["eval"], _examples(stores["eval"], data)), False
    if not amount:
        return Split(store, everything), None, False
    # The pieces of one chat repeat each other, so they are held out together.
    kept, groups = np.unique(store.groups[everything], return_inverse=True)
    rows = len(kept)
    by_share = math.ceil(amount * rows) if data.holdout_uncapped else min(round(amount * rows), _MAX_HELD_OUT_BY_SHARE)
    count = int(amount) if amount >= 1 else max(1, by_share)
    count = min(count, data.max_eval_rows or count)
    if count >= rows:
        hint = "Lower tutti.holdout, name other rows in tutti.eval_data, or set eval_strategy: no."
        raise InputError(f"holding out {count} of {rows} rows leaves nothing to train on", hint)
    families = np.unique(origins.families(made)[kept], return_inverse=True)[1]
    if not families[-1]:
        raise InputError(f"tutti.preprocess made all {rows} rows of one, so none can be held out", "Add other rows.")
    held = by_row = holdout.choose(families, count, data.seed)
    if data.holdout_copies_together:
        # A family's number counts as one more key of each of its rows.
        keys = np.concatenate([holdout.content_keys(store, row_format)[everything], families])
        sets = holdout.duplicate_sets(np.concatenate([groups, np.arange(rows)]), keys)
        held = holdout.choose(sets, count, data.seed)
    if held.all():
        hint = "Add other rows, name some in tutti.eval_data, or remove tutti.holdout and set eval_strategy: no."
        raise InputError(f"all {rows} rows are copies of each other, so none can be held out", hint)
    chosen = held[groups]
    return Split(store, everything[~chosen]), Split(store, everything[chosen]), not np.array_equal(held, by_row)


def _examples(store: Store, data: Data) -> NDArray[np.int64]:
    everything = np.arange(len(store))
    if not data.deduplicate:
        return everything
    first = holdout.first_copies(store)
    if repeats := int((~first).sum()):
        events.notice(f"rows left out because they repeat an earlier one: {repeats} of {len(first)}")
    return everything[first[store.groups]]


def _rows(store: Store, examples: NDArray[np.int64]) -> int:
    return len(np.unique(store.groups[examples]))


def _report(tally: dict[str, Any], train: Split, held_out: Split | None, row_format: type[Labeller]) -> dict[str, Any]:
    eval_rows = _rows(held_out.store, held_out.examples) if held_out else 0
    if held_out:
        keys = [holdout.content_keys(split.store, row_format)[split.examples] for split in (held_out, train)]
        seen = np.isin(keys[0], keys[1])
        if seen.any():
            events.notice(
                f"held-out rows that also stand in the training data: {_rows(held_out.store, held_out.examples[seen])} "
                f"of {eval_rows}, so the held-out loss will look better than it is; remove the repeated rows"
            )
    # What does not train is held out, or repeats another row.
    left_out = int(train.store.groups[-1]) + 1 - _rows(train.store, train.examples)
    counts = {
        "rows": tally["rows"] - left_out,
        "tokens": int(train.store.lengths[train.examples].sum()),
        "trained_tokens": int(train.store.trained_counts[train.examples].sum()),
        "eval_rows": eval_rows,
    }
    events.emit("data", data=tally | counts)
    return tally | counts
