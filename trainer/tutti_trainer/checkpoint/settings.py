"""What a run must keep for a checkpoint to mean the same: every field of the recipe, unless it is declared harmless."""

import dataclasses
import hashlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from tutti_trainer.data import cache
from tutti_trainer.data.dataset import Dataset
from tutti_trainer.spec import user_code
from tutti_trainer.spec.config import HARMLESS, KEYS, Recipe
from tutti_trainer.spec.errors import START_AFRESH, InputError

Settings = dict[str, Any]

TRAINING_DATA, HELD_OUT_DATA = "training data", "held-out rows"
GLOBAL_BATCH, HELD_OUT_COUNT = "global batch", "number of held-out rows"
BEST_METRIC_CODE = "code of metric_for_best_model"
_LONGEST_SHOWN = 80


def key_of(field: str) -> str:
    return KEYS.get(field, field.rpartition(".")[2])


def _fields(section: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A field at its default is left out, so that one which a later release adds is absent from both sides."""
    for field in dataclasses.fields(section):
        name, value = prefix + field.name, getattr(section, field.name)
        if name in HARMLESS or value == field.default:
            continue
        if dataclasses.is_dataclass(value):
            yield name, True
            yield from _fields(value, name + ".")
        else:
            yield name, value


def of(recipe: Recipe, data: Dataset, global_batch: int, *, objective_has_settings: bool) -> Settings:
    """For a recipe whose objective is settled."""
    objective, found = recipe.objective, dict(_fields(recipe))
    if not objective_has_settings:
        found = {name: value for name, value in found.items() if not name.startswith("objective.")}
    found |= {TRAINING_DATA: data.fingerprint, GLOBAL_BATCH: global_batch, "objective.name": objective.name}
    found["lora"] = recipe.lora is not None
    if data.eval:
        found[HELD_OUT_DATA] = hashlib.sha256(data.eval.store.hashes[data.eval.examples].tobytes()).hexdigest()
        found[HELD_OUT_COUNT] = data.counts["eval_rows"]
    if recipe.data.packing:
        found["data.pack_length"] = recipe.data.pack_length
    if recipe.scoring.best_metric or recipe.optimizer.schedule in ("reduce_lr_on_plateau", "greedy"):
        found["eval.cadence"] = [recipe.eval.strategy, recipe.eval.steps]
    if recipe.train.loss:
        found["train.loss"] = user_code.load(recipe.train.loss, user_code.LOSS).identity
    if recipe.train.retain and recipe.train.retain.file:
        found["retained prompts"] = cache.sha256(recipe.train.retain.file)
    # Callbacks count by name, so that one which has failed can be mended.
    if callbacks := recipe.train.callbacks:
        found["train.callbacks"] = [callback.name for callback in callbacks]
    for metric in recipe.scoring.functions or []:
        if recipe.scoring.best_metric.removesuffix("+general") == f"eval_{metric.name}":
            found[BEST_METRIC_CODE] = user_code.load(metric, user_code.METRIC).identity
    if sampling := objective.sampling:
        # Rewards and tools count by name, so that a function can be mended or moved.
        found["objective.sampling.reward_names"] = [reward.name for reward in sampling.rewards]
        found["objective.sampling.reward_weights"] = [reward.weight for reward in sampling.rewards]
        if toolset := sampling.toolset:
            found["objective.sampling.toolset.tool_names"] = [tool.name for tool in toolset.tools or []]
            found["objective.sampling.toolset.environment_name"] = toolset.environment and toolset.environment.name
            found["objective.sampling.toolset.served"] = bool(toolset.environment_url)
    return dict(json.loads(json.dumps(found, default=dataclasses.asdict)))


def changes(then: Settings, now: Settings, key: Callable[[str], str] = key_of) -> list[str]:
    """Each in the user's terms. Where a whole section has come or gone, its fields are not listed."""
    names = sorted(name for name in {*then, *now} if then.get(name) != now.get(name))
    sections = tuple(name + "." for name in names)
    if "objective.name" in names:
        names = [name for name in names if name == "objective.name" or not name.startswith("objective.")]
    return [_describe(key(name), then.get(name), now.get(name)) for name in names if not name.startswith(sections)]


def _describe(name: str, old: Any, new: Any) -> str:
    is_long = max(len(json.dumps(value)) for value in (old, new)) > _LONGEST_SHOWN
    return name if is_long or name in (TRAINING_DATA, HELD_OUT_DATA) else was_and_is(name, old, new)


def refusal(checkpoint: Path, changed: list[str], why: str = "", way_back: str = "") -> InputError:
    message = f"cannot resume from {checkpoint}, because of changed {', '.join(changed)}"
    return InputError(f"{message}. {why}" if why else message, f"{way_back} {START_AFRESH}".strip())


def check_length(checkpoint: Path, step: int, total_steps: int) -> None:
    """The length may change, but a run cannot end before it starts."""
    if step > total_steps:
        message = f"cannot resume from {checkpoint}, because this run ends at step {total_steps}"
        raise InputError(message, "Raise max_steps or num_train_epochs, or name an earlier checkpoint.")


def was_and_is(name: str, old: Any, new: Any) -> str:
    was, now = ("unset" if value is None else json.dumps(value) for value in (old, new))
    return f"{name} (was {was}, is {now})"
