"""Opens what earlier releases have stored, so that the rest of the trainer knows only today's formats.

tests/stored has runs of those releases. llamafactory/migrations.py does the same for that backend's results.
"""

import dataclasses
import json
from collections.abc import Container
from pathlib import Path
from typing import Any

from tutti_trainer.checkpoint import commit, output_files, settings
from tutti_trainer.checkpoint.settings import GLOBAL_BATCH, HELD_OUT_COUNT, TRAINING_DATA, Settings, was_and_is
from tutti_trainer.model import architectures
from tutti_trainer.runtime import marker
from tutti_trainer.spec.config import SFT, Recipe

_LORA_IN_FORMAT_1 = ("r", "alpha", "dropout", "targets", "modules_to_save", "bias", "init", "rslora", "dora")


def read_manifest(checkpoint: Path) -> dict[str, Any]:
    """Earlier ones name neither their base model nor what they were trained with, and get empty entries."""
    stored = json.loads((checkpoint / commit.MANIFEST).read_text())
    return {"base": {}, "trained_with": {"versions": {}, "hardware": {}}, **stored}


def data_event(stored: dict[str, Any]) -> dict[str, Any]:
    """Earlier ones have only counts, and get an empty objective and fingerprint."""
    return {"objective": "", "fingerprint": "", **stored}


def predates_digests(checkpoint: Path) -> bool:
    """Whether a run whose events name no checkpoint's digest can have written it."""
    return marker.read(checkpoint / commit.MANIFEST).get("format") == 1


def weight_name(stored: str, parameters: Container[str]) -> str:
    """Earlier releases trained a multimodal model's text model by itself, whose names lack one level."""
    return stored if stored in parameters else architectures.name_in_whole_model(stored)


def changed_settings(checkpoint: Path, manifest: dict[str, Any], recipe: Recipe, now: Settings) -> list[str]:
    """`settings.changes` for a manifest of any format."""
    then = manifest["settings"]
    # Earlier releases ran the 8-bit names as plain AdamW. The next step quantises its moments.
    if recipe.optimizer.name == "adamw_8bit":
        then = then | {key: recipe.optimizer.name for key in ("optim", "optimizer.name") if then.get(key) == "adamw"}
    if manifest["format"] == 1:
        return _changes_since_format_1(checkpoint, manifest | {"settings": then}, recipe, now)
    return settings.changes(then, now)


def _changes_since_format_1(checkpoint: Path, manifest: dict[str, Any], recipe: Recipe, now: Settings) -> list[str]:
    """Format 1 stores only some settings, under other names, and later releases of it store more."""
    optimizer, lora, objective = recipe.optimizer, recipe.lora, recipe.objective
    own = dataclasses.asdict(objective)
    sampling = own.pop("sampling") or {}
    sampling["rewards"] = [[reward["name"], reward["weight"]] for reward in sampling.get("rewards", [])]
    listed = {
        "quantisation": recipe.model.bits,
        "LoRA settings": lora and {k: v for k, v in dataclasses.asdict(lora).items() if v or k in _LORA_IN_FORMAT_1},
        "router_aux_loss_coef": recipe.train.router_loss or None,
        TRAINING_DATA: now[TRAINING_DATA],
        "tutti.holdout": recipe.data.holdout,
        "packing": recipe.data.packing and recipe.data.pack_length,
        GLOBAL_BATCH: now[GLOBAL_BATCH],
        "seed": [recipe.train.seed, recipe.data.seed],
        "optim": optimizer.name,
        "learning_rate": optimizer.learning_rate,
        "lr_scheduler_type": optimizer.schedule,
        "lr_scheduler_kwargs": optimizer.schedule_kwargs or None,
        "warmup_steps": optimizer.warmup,
        "weight_decay": optimizer.weight_decay,
        "Adam's betas and epsilon": [optimizer.beta1, optimizer.beta2, optimizer.epsilon],
        "max_grad_norm": optimizer.max_grad_norm,
        "neftune_noise_alpha": recipe.train.neftune_alpha,
        "metric_for_best_model": [recipe.scoring.best_metric, recipe.scoring.greater_is_better],
        "the order of rows": [recipe.data.shuffle, recipe.data.drop_last],
        "tutti.objective": objective.name,
        **({} if objective.name == SFT else own | sampling),
    }
    # Where a checkpoint has the base model's identity, that counts and its name does not.
    if not manifest["base"].get("weights"):
        model = recipe.model
        listed |= {"model_name_or_path": model.origin or model.name, "model_revision": model.revision}
    then = {"tutti.objective": SFT, **manifest["settings"]}
    then["tutti.holdout"] = then.pop("held-out rows")
    then["router_aux_loss_coef"] = then.get("router_aux_loss_coef") or None
    # max_eval_samples was not listed, and it decides which rows are left to train.
    if recipe.data.holdout and (count := _held_out_when_saved(checkpoint)):
        name = f"{HELD_OUT_COUNT}, which max_eval_samples limits"
        then[name], listed[name] = count, now.get(HELD_OUT_COUNT)
    differing = [name for name in then if then[name] != listed.get(name, then[name])]
    return [name if name == TRAINING_DATA else was_and_is(name, then[name], listed[name]) for name in differing]


def _held_out_when_saved(checkpoint: Path) -> int:
    """From the events beside it, or 0 if it has been moved away from them."""
    count = latest = 0
    for event in output_files.events_in(checkpoint.parent):
        if event["event"] == "data":
            latest = event["data"]["eval_rows"]
        elif event["event"] == "checkpoint" and checkpoint.name == f"checkpoint-{event['step']}":
            count = latest
    return count
