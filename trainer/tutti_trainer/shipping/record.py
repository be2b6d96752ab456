"""provenance.json: where a result came from. `tutti run` takes it as a recipe (internal/recipe/rerun.go)."""

import dataclasses
import datetime
import json
import platform
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import torch
import yaml

from tutti_trainer.data import cache
from tutti_trainer.model import cpu_products, hub, identity, precision
from tutti_trainer.parallel.world import World
from tutti_trainer.shipping import card, inputs
from tutti_trainer.spec.config import Model, Recipe
from tutti_trainer.spec.errors import InputError

FORMAT = 1
_PACKAGES = ("torch", "transformers", "peft", "tokenizers", "datasets", "bitsandbytes", "llamafactory", "deepspeed")
_COUNTS = ("objective", "shape", "fingerprint", "rows", "tokens", "trained_tokens", "eval_rows", "thinks", "labels")
# The rest of a run's summary has prompts and answers.
_SCORES = ("eval_loss_before", "eval_loss_after", "headline", "best_step")

Record = dict[str, Any]


def begin(recipe: Recipe, world: World, counts: dict[str, Any]) -> Record:
    """For after loading, and before the first step: the inputs are then as they were read."""
    public, found = inputs.describe(recipe.resolved)
    given = recipe.resolved.get("provenance", {})
    pinned = dataclasses.replace(recipe.model, revision=public["model"]["revision"])
    base = {"name": found[0]["name"], "commit": found[0].get("commit", ""), **_license(pinned)}
    versions = {"tutti": given.get("version", ""), "python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return {
        "tutti_record": FORMAT,
        "base_model": {**base, "weights": identity.of(pinned, [])["weights"]},
        "inputs": found,
        "paths_id": given.get("paths_id", ""),
        "data": {name: counts[name] for name in _COUNTS if counts.get(name, []) != []},
        "versions": versions,
        "hardware": _hardware(world),
        "recipe": public,
    }


def _hardware(world: World) -> dict[str, Any]:
    hardware = {
        "device": world.device.type,
        "name": world.device_name(),
        "platform": f"{platform.system()} {platform.machine()}",
        # Without it the base was quantised from float32, whatever the recipe's dtype (model/quantised.py).
        "bf16": precision.has_bf16(world.device),
        "ranks": world.size,
        "ranks_per_node": world.local_size,
    }
    if world.device.type == "cpu":
        hardware["instructions"] = torch.backends.cpu.get_cpu_capability()
        hardware["products"] = "onednn" if cpu_products.prefers_onednn() else "pytorch"
        return hardware | {"threads": torch.get_num_threads()}
    return hardware | {"driver_api": torch.version.cuda or torch.version.hip}


def _license(model: Model) -> dict[str, str]:
    """From the header of the base model's own card. A run does not fail for want of one."""
    with suppress(InputError, OSError, ValueError, TypeError, LookupError, yaml.YAMLError):
        text = Path(hub.fetch(model, card.FILE) or "").read_text(encoding="utf-8-sig")
        before, header, _ = text.split("---", 2)
        fields = {} if before.strip() else yaml.safe_load(header)
        found = {key: fields[key] for key in ("license", "license_name", "license_link") if key in fields}
        return {"license": ""} | {key: value if isinstance(value, str) else value[0] for key, value in found.items()}
    return {"license": ""}


def add_weights(record: Record, folder: Path) -> None:
    weights = sorted([*folder.glob("model*.safetensors"), *folder.glob("adapter_model.safetensors")])
    record["created"] = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
    record["weights_sha256"] = {file.name: cache.sha256(file) for file in weights}


def add_scores(record: Record, summary: dict[str, Any]) -> None:
    scores = {name: summary[name] for name in _SCORES if name in summary}
    comparison = summary.get("comparison", {})
    scores |= {result["model"]: result["metrics"] for result in comparison.get("results", [])}
    for forgetting in comparison.get("forgetting", []):
        scores["general_questions"] = {name: forgetting[name] for name in ("questions", "base", "tuned", "drift")}
    record["concerns"] = card.concerns(comparison)
    # JSON has no NaN.
    record["evaluation"] = json.loads(json.dumps(scores), parse_constant=lambda _: None)


def write(record: Record, folder: Path, card_name: str) -> list[str]:
    """Returns the files' names. Each is replaced whole."""
    texts = {identity.RECORD: json.dumps(record, indent=2, ensure_ascii=False) + "\n", card_name: card.text(record)}
    for name, text in texts.items():
        draft = folder / f".{name}.partial"
        draft.write_text(text, encoding="utf-8")
        draft.replace(folder / name)
    return list(texts)
