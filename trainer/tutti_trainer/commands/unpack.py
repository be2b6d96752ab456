"""`--checkpoint`: makes of a checkpoint the folder that the run would have saved, had it ended there."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers

from tutti_trainer.checkpoint import commit, migrations, tensors
from tutti_trainer.evaluation import candidates
from tutti_trainer.model import hub, identity, stops, vocabulary
from tutti_trainer.objectives import heads, registry, sft
from tutti_trainer.parallel.world import World
from tutti_trainer.shipping import record
from tutti_trainer.spec import config, events
from tutti_trainer.spec.errors import InputError
from tutti_trainer.training import prepared_model, result


def main(request: dict[str, Any]) -> None:
    transformers.logging.set_verbosity_error()
    stored, path = config.parse(request["recipe"]), Path(request["checkpoint"])
    manifest = migrations.read_manifest(path)
    if problem := commit.damage(path, manifest["crc32"]):
        raise InputError(f"{path} is damaged: {problem}", "Choose another checkpoint.")
    # On the CPU, since the run may still have the GPUs.
    world = World(0, 1, 0, 1, torch.device("cpu"))
    recipe = replace(
        stored,
        fsdp=None,
        # Nothing trains here, so OSFT need freeze no direction.
        train=replace(stored.train, unfreeze_ratio=1 if stored.train.unfreeze_ratio else 0),
        kernels=config.Kernels(),
        model=replace(stored.model, bits=0),
        output=replace(stored.output, dir=request["to"], model_dir=request["to"]),
    )
    model_config, tokenizer = hub.load_config(recipe.model), hub.load_tokenizer(recipe.model)
    data = candidates.data_of_run(
        recipe, registry.ROW_FORMATS, tokenizer, model_config, migrations.data_event(request["data"])
    )
    tokenizer.chat_template = data.chat_template
    if registry.OBJECTIVES[data.objective].has_head:
        heads.configure(recipe.model, model_config, tokenizer, data.counts)
    new_tokens = vocabulary.recorded(manifest["trained_with"])
    with events.silenced():
        prepared = prepared_model.build(recipe, model_config, world, sft.Sft(), new_tokens)
    if then := manifest["base"]:
        identity.check(path, then, identity.of(recipe.model, [recipe.model.adapter]), recipe.model)
    tensors.load_weights(path, prepared.trainable(), alone=True)
    generation = stops.generation_config(recipe.model, prepared.model, tokenizer, data.terminators)
    made = record.begin(recipe, world, data.counts) | {"steps": manifest["step"], "checkpoint": manifest["step"]}
    # This process's machine and packages are not those that trained.
    made |= manifest["trained_with"]
    result.save(recipe.output, recipe.model, prepared, tokenizer, generation, world, made)
