"""Writes the finished adapter or model as a folder that transformers and peft load by themselves."""

import dataclasses
import itertools
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from transformers.core_model_loading import revert_weight_conversion

from tutti_trainer.checkpoint import commit, finished
from tutti_trainer.model import base_files
from tutti_trainer.parallel.strategies import whole
from tutti_trainer.parallel.world import World
from tutti_trainer.runtime.coordination.store import RankView
from tutti_trainer.shipping import card, record, shards
from tutti_trainer.spec import events
from tutti_trainer.spec.config import Model, Output
from tutti_trainer.training.prepared_model import PreparedModel

Tensors = Iterator[tuple[str, torch.Tensor]]
_LAYER = re.compile(r"^.*?\.\d+\.")


def save(
    output: Output,
    base: Model,
    prepared: PreparedModel,
    tokenizer: Any,
    generation: Any,
    world: World,
    made: record.Record,
) -> None:
    """`made` is rank 0's record, which is completed here."""
    events.phase("Saving the model")
    if world.size > 1:
        _check_ranks_agree(prepared, world)
    tensors = _gather(prepared, world)
    if world.rank == 0:
        folder = Path(output.model_dir)
        view = RankView()
        view.check()
        for stale in folder.glob(".model.*.partial"):
            shutil.rmtree(stale, ignore_errors=True)
        draft = folder / f".model.{view.generation}.partial"
        commit.empty_folder(draft)
        if prepared.adapter:
            settings = prepared.adapter.peft_config["default"]
            settings.revision = made["base_model"]["commit"] or settings.revision
            wrapped = {f"base_model.model.{name}": tensor for name, tensor in tensors}
            prepared.adapter.save_pretrained(draft, state_dict=wrapped, save_embedding_layers=False)
            # peft's model card is an empty form.
            (draft / "README.md").unlink(missing_ok=True)
            finished.verify_adapter(draft, [list(parameter.shape) for parameter in prepared.trainable().values()])
        else:
            # That writes a model's own code too.
            prepared.model.save_pretrained(draft, state_dict={})
            shards.write(draft, _as_published(prepared.model, tensors))
            prepared.model.config.dtype = prepared.formats.weights
            prepared.model.config.save_pretrained(draft)
        tokenizer.save_pretrained(draft)
        if prepared.model.can_generate():
            generation.save_pretrained(draft)
        pinned = dataclasses.replace(base, revision=made["base_model"]["commit"] or base.revision)
        base_files.copy(pinned, prepared.model.config, tokenizer, draft)
        record.add_weights(made, draft)
        record.write(made, draft, card.name_in(folder))
        files = sorted(str(file.relative_to(draft)) for file in draft.rglob("*") if file.is_file())
        view.check()
        _publish(draft, folder)
        finished.mark(output, files)
    else:
        for _ in tensors:
            pass
    world.barrier()


def _check_ranks_agree(prepared: PreparedModel, world: World) -> None:
    copies = (weight for weight in prepared.trainable().values() if not hasattr(weight, "device_mesh"))
    checksum = sum(weight.detach().sum(dtype=torch.float64).item() for weight in copies)
    if any(abs(other - checksum) > 1e-6 * (1 + abs(checksum)) for other in world.gather(checksum)):
        raise RuntimeError("the ranks ended with different weights")


def _gather(prepared: PreparedModel, world: World) -> Tensors:
    """One tensor at a time. Every rank must go through them all, and only rank 0 is given any."""
    seen = set()
    for name, tensor in prepared.model.state_dict(keep_vars=True).items():
        if id(tensor) in seen or (prepared.adapter and not tensor.requires_grad):
            continue
        seen.add(id(tensor))
        value = whole(tensor, world.device)
        if tensor.requires_grad and not value.isfinite().all():
            raise FloatingPointError(f"{name} is not finite")
        if world.rank == 0:
            is_weight = isinstance(tensor, torch.nn.Parameter) and not prepared.adapter
            yield name, value.to("cpu", prepared.formats.weights if is_weight else value.dtype)


def _as_published(model: Any, tensors: Tensors) -> Tensors:
    """Under the names and in the layout of the base model's files. A conversion may join tensors of one layer."""
    kept = ((name, tensor) for name, tensor in tensors if name not in (model._keys_to_ignore_on_save or ()))
    for _, layer in itertools.groupby(kept, lambda item: _LAYER.findall(item[0])):
        yield from revert_weight_conversion(model, dict(layer)).items()


def _publish(draft: Path, folder: Path) -> None:
    """Moves the files up. The config goes last, because loaders take it as the sign of a model."""
    finished.clear(folder, [file.name for file in draft.iterdir()])
    for file in sorted(draft.iterdir(), key=lambda file: file.name in finished.LOADED):
        commit.sync(file)
        file.replace(folder / file.name)
    draft.rmdir()
    commit.sync(folder)
