"""Keeps the base model's answers for tutti.retain in the token cache, for later runs and a sweep's trials."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, replace
from importlib import metadata
from typing import Any

import torch

from tutti_trainer.data import cache
from tutti_trainer.evaluation.answer_store import key_of
from tutti_trainer.model import identity
from tutti_trainer.parallel.world import World
from tutti_trainer.spec import events
from tutti_trainer.spec.config import Recipe
from tutti_trainer.training.prepared_model import PreparedModel


def cached(recipe: Recipe, prepared: PreparedModel, world: World, asked: list[Any], make: Callable[[], str]) -> str:
    """Only rank 0 has the cache, and all ranks take part in `make`."""
    with ExitStack() as hold:
        entry, found = None, None
        if world.rank == 0 and cache.limit():
            try:
                entry = cache.Entry(cache.folder(), key_of(asked, _answering_model(recipe, prepared, world)))
                hold.callback(entry.release)
                found = entry.read()
            except OSError as error:
                _notice(error)
        if found := world.gather(found)[0]:
            return str(found["answers"])
        answers = make()
        try:
            if entry:
                with entry.turn():
                    entry.commit({"answers": answers})
        except OSError as error:
            _notice(error)
        return answers


def _notice(error: OSError) -> None:
    events.notice(f"the base model's answers are not kept in {cache.folder()}: {error.strerror}")


def _answering_model(recipe: Recipe, prepared: PreparedModel, world: World) -> list[Any]:
    """All that decides the answers to their last bit, so that a run learns the same with and without the cache."""
    pin, lora = identity.of(recipe.model, [recipe.model.adapter]), recipe.lora
    # A new adapter adds exactly nothing, unless it starts at random or rescales the weights.
    adapter = [asdict(lora), recipe.train.seed] if lora and (lora.init == "false" or lora.dora) else lora is not None
    return [
        [pin["weights"] or pin["name"], pin["config"], pin["adapter"], adapter],
        asdict(replace(recipe.model, name="", origin="", adapter="", tokenizer="")),
        [*map(asdict, prepared.new_tokens), prepared.formats, recipe.train.tf32, prepared.scorer.choice.names],
        [world.device_name(), world.size, prepared.strategy.name, torch.get_num_threads()],
        [metadata.version(name) for name in ("torch", "transformers", "peft")],
        cache.source_digests("model", "kernels", "generation", "training"),
    ]
