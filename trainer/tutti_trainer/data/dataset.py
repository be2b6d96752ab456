"""Prepares the data once per node, before any weights load, and shares it with the node's ranks."""

import contextlib
import datetime
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tutti_trainer.data import tokenised
from tutti_trainer.data.store import Store
from tutti_trainer.distributed.company import keeping_company
from tutti_trainer.distributed.world import World
from tutti_trainer.protocol import events
from tutti_trainer.protocol.config import Recipe
from tutti_trainer.protocol.errors import InputError

# A share of a large data set would make evaluation slower than training.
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
    max_length: int
    fingerprint: str
    chat_template: Any
    terminators: list[str]
    # For each store: see Pipeline.origins.
    origins: dict[str, dict[str, list[Any]]]
    objective: str
    # As the `data` event has them.
    counts: dict[str, Any]
    changes: tuple[str, ...] = ()


def prepare(recipe: Recipe, tokenizer: Any, model_config: Any, world: World) -> Dataset:
    events.phase("Preparing the data")
    with contextlib.ExitStack() as hold:
        # A template may write the date, so a node's cached tokens can differ from another's fresh ones.
        for salt in ("", datetime.date.today().isoformat()):
            with keeping_company(world):
                mine = tokenised.obtain(recipe, tokenizer, model_config, hold, salt) if world.local_rank == 0 else None
            everyone = world.gather(mine)
            if len({node.fingerprint for node in everyone if node}) == 1:
                break
        else:
            raise InputError("the nodes read different data", "Give every node the same files.")
        shared: tokenised.Tokenised = everyone[world.rank - world.local_rank]
        stores = {name: Store(Path(shared.folder, name)) for name in shared.tallies}
        world.barrier()
        if shared.cached:
            # On a network's file system, a file that another node removes is gone for those who have mapped it.
            weakref.finalize(stores["train"], hold.pop_all().close)
    train, held_out = _splits(recipe, stores)
    counts = _report({**shared.tallies["train"], "fingerprint": shared.fingerprint}, train, held_out)
    return Dataset(
        train,
        held_out,
        shared.max_length,
        shared.fingerprint,
        shared.chat_template,
        shared.terminators,
        shared.origins,
        shared.tallies["train"]["objective"],
        counts,
        tuple(shared.changes),
    )


def _splits(recipe: Recipe, stores: dict[str, Store]) -> tuple[Split, Split | None]:
    store, holdout = stores["train"], recipe.data.holdout
    everything = np.arange(len(store))
    if "eval" in stores:
        return Split(store, everything), Split(stores["eval"], np.arange(len(stores["eval"])))
    if not holdout:
        return Split(store, everything), None
    # The pieces of one chat repeat each other, so they are held out together.
    rows = int(store.groups[-1]) + 1
    count = int(holdout) if holdout >= 1 else min(max(1, round(holdout * rows)), _MAX_HELD_OUT_BY_SHARE)
    count = min(count, recipe.data.max_eval_rows or count)
    if count >= rows:
        hint = "Lower tutti.holdout, name other rows in tutti.eval_data, or set eval_strategy: no."
        raise InputError(f"holding out {count} of {rows} rows leaves nothing to train on", hint)
    held = np.isin(store.groups, np.random.RandomState(recipe.data.seed).permutation(rows)[:count])
    return Split(store, everything[~held]), Split(store, everything[held])


def _rows(store: Store, examples: NDArray[np.int64]) -> int:
    return len(np.unique(store.groups[examples]))


def _report(tally: dict[str, Any], train: Split, held_out: Split | None) -> dict[str, Any]:
    eval_rows = _rows(held_out.store, held_out.examples) if held_out else 0
    if held_out:
        seen = np.isin(held_out.store.hashes[held_out.examples], train.store.hashes[train.examples])
        if seen.any():
            events.notice(
                f"held-out rows that also stand in the training data: {_rows(held_out.store, held_out.examples[seen])} "
                f"of {eval_rows}, so the held-out loss will look better than it is; remove the repeated rows"
            )
    counts = {
        "rows": tally["rows"] - (eval_rows if held_out and held_out.store is train.store else 0),
        "tokens": int(train.store.lengths[train.examples].sum()),
        "trained_tokens": int(train.store.trained_counts[train.examples].sum()),
        "eval_rows": eval_rows,
    }
    events.emit("data", data=tally | counts)
    return tally | counts
