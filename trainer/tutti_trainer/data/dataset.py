"""Prepares the data once per node, before any weights load, and shares it with the node's ranks."""

import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tutti_trainer.data.pipeline import Pipeline, Tally
from tutti_trainer.data.store import Store, Writer
from tutti_trainer.distributed.world import World
from tutti_trainer.protocol import events
from tutti_trainer.protocol.config import Recipe, Source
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
    train: Split
    eval: Split | None
    max_length: int
    fingerprint: str
    chat_template: Any
    terminators: list[str]


def prepare(recipe: Recipe, tokenizer: Any, model_config: Any, world: World) -> Dataset:
    events.phase("Preparing the data")
    with tempfile.TemporaryDirectory(prefix="tutti-tokens-") as scratch:
        mine = _write(recipe, tokenizer, model_config, Path(scratch)) if world.local_rank == 0 else None
        everyone = world.gather(mine)
        if len({node["fingerprint"] for node in everyone if node}) > 1:
            raise InputError("the nodes read different data", "Give every node the same files.")
        shared = everyone[world.rank - world.local_rank]
        stores = {name: Store(Path(shared["folder"], name)) for name in shared["tallies"]}
        world.barrier()
    train, held_out = _splits(recipe, stores)
    _report(shared["tallies"]["train"], train, held_out)
    return Dataset(
        train, held_out, shared["max_length"], shared["fingerprint"], shared["chat_template"], shared["terminators"]
    )


def _write(recipe: Recipe, tokenizer: Any, model_config: Any, folder: Path) -> dict[str, Any]:
    pipeline = Pipeline(recipe, tokenizer, model_config)
    tallies: dict[str, Tally] = {}

    def write(name: str, source: Source, max_rows: int) -> str:
        writer = Writer(folder / name)
        try:
            for parts in pipeline.examples(source, max_rows, tallies.setdefault(name, Tally())):
                for part in parts:
                    writer.add(part)
        finally:
            fingerprint = writer.close()
        return fingerprint

    fingerprint = write("train", recipe.data.train, recipe.data.max_train_rows)
    if recipe.data.eval:
        write("eval", recipe.data.eval, recipe.data.max_eval_rows)
    return {
        "folder": str(folder),
        "tallies": tallies,
        "fingerprint": fingerprint,
        "max_length": pipeline.max_length,
        "chat_template": pipeline.renderer.serving_template(),
        "terminators": sorted(pipeline.renderer.terminators),
    }


def _splits(recipe: Recipe, stores: dict[str, Store]) -> tuple[Split, Split | None]:
    store, holdout = stores["train"], recipe.data.holdout
    everything = np.arange(len(store))
    if "eval" in stores:
        return Split(store, everything), Split(stores["eval"], np.arange(len(stores["eval"])))
    if not holdout:
        return Split(store, everything), None
    count = int(holdout) if holdout >= 1 else min(max(1, round(holdout * len(store))), _MAX_HELD_OUT_BY_SHARE)
    count = min(count, recipe.data.max_eval_rows or count)
    if count >= len(store):
        hint = "Lower tutti.holdout, name other rows in tutti.eval_data, or set eval_strategy: no."
        raise InputError(f"holding out {count} of {len(store)} rows leaves nothing to train on", hint)
    order = np.random.RandomState(recipe.data.seed).permutation(len(store))
    return Split(store, np.sort(order[count:])), Split(store, np.sort(order[:count]))


def _report(tally: Tally, train: Split, held_out: Split | None) -> None:
    taken = len(train.store) - len(train.examples)
    counts = {
        "rows": tally.rows - taken,
        "tokens": int(train.store.lengths[train.examples].sum()),
        "trained_tokens": int(train.store.trained_counts[train.examples].sum()),
        "eval_rows": len(held_out.examples) if held_out else 0,
    }
    events.emit("data", data={**asdict(tally), **counts})
