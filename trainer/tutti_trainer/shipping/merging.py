"""Folds an adapter into its base model, one tensor at a time.

The base model's files are copied, and the tensors that the adapter changes are written over in place. So the result
has the layout that the model's makers chose, and memory does not grow with the number of layers.
"""

import dataclasses
import math
import os
import shutil
from pathlib import Path
from typing import Any

import peft
import torch
from peft.tuners import lora
from safetensors import safe_open

from tutti_trainer.model import (
    adapter,
    base,
    base_files,
    folding,
    heap,
    hub,
    identity,
    precision,
    quantised,
    tuned,
    vocabulary,
    weights,
)
from tutti_trainer.shipping import shards
from tutti_trainer.spec import events
from tutti_trainer.spec.config import Model
from tutti_trainer.spec.errors import InputError


def merge(original: Model, folder: str, to: Path, *, unquantised_base: bool = False, any_base: bool = False) -> None:
    """Into the base as it trained: one that was quantised is expanded again, unless `unquantised_base`."""
    source = tuned.describe(original, folder, any_base=any_base)
    if unquantised_base:
        source = source.on_unquantised_base()
    spec, config = source.base, source.stored_config()
    if (method := quantised.stored_method(config)) not in quantised.EXPANDABLE:
        message = f"{spec.origin or spec.name} is stored in {method}, whose weights cannot take an adapter in"
        raise InputError(message, "Serve the adapter beside its base: `tutti serve RUN`.")
    if spec.bits and not method:
        quantised.check(spec)
        events.notice(
            f"the adapter is merged into the {spec.bits}-bit weights that it trained on, expanded again; "
            "--unquantized-base takes the original ones"
        )
    to.mkdir(exist_ok=True)
    heap.give_back()
    dtype = precision.stored_dtype(config)
    plan = None if method or spec.trust_remote_code or source.is_classifier else _Plan.of(spec, config, folder)
    if plan:
        source.check_base()
        plan.write(to)
        model = plan.model
    else:
        events.notice("this adapter and base cannot be merged tensor by tensor, so the whole model is loaded")
        model = _load_whole(source, dtype)
        model.save_pretrained(to, max_shard_size=shards.SHARD_BYTES)
    model.config.architectures = config.architectures or [type(model).__name__]
    _save_config(model.config, dtype, to)
    if not source.is_classifier:
        source.generation.save_pretrained(to)
    source.tokenizer.save_pretrained(to)
    # Results of earlier releases left tokenizer.model with their base.
    has_own = Path(folder, "tokenizer.model").exists() or spec.tokenizer not in ("", folder)
    base_files.copy(dataclasses.replace(spec, tokenizer=folder if has_own else ""), config, source.tokenizer, to)


def _load_whole(source: tuned.TunedModel, dtype: torch.dtype) -> Any:
    cpu = torch.device("cpu")
    if adapter.leaves_base(peft.PeftConfig.from_pretrained(source.folder)):
        return source.load(dtype, cpu)
    return source.load(torch.float32, cpu).to(dtype)


def _save_config(config: Any, dtype: torch.dtype, to: Path) -> None:
    for part in (config, *(getattr(config, name, None) for name in config.sub_configs)):
        if part is not None:
            part.dtype = dtype
    config.save_pretrained(to)


class _Plan:
    """`model` has the adapter, and weights that were never written to, which therefore take no memory."""

    def __init__(self, spec: Model, config: Any, model: Any, locations: dict[str, weights.Location]) -> None:
        self.model, self._spec, self._locations = model, spec, locations
        self._weights: dict[str, torch.Tensor] = model.state_dict(keep_vars=True)
        # Tensors that the adapter holds whole, such as a trained head.
        self._replaced: dict[str, torch.Tensor] = {}
        self._layers: dict[str, Any] = {}
        self._quantised = quantised.round_trips(model, spec, precision.loaded_dtype(spec, config))
        # A head that was tied to the embeddings, and so has no place in the base model's files.
        self._unstored = ""
        # The ids and the values of rows that have trained for single tokens.
        self._rows: dict[str, tuple[list[int], torch.Tensor]] = {}
        # How many rows the base model has of each weight that new tokens make longer.
        self._old_lengths: dict[str, int] = {}

    @classmethod
    def of(cls, spec: Model, config: Any, folder: str) -> "_Plan | None":
        model = base.skeleton(spec, config, torch.float32)
        settings, saved = adapter.read_for(model, folder)
        locations = weights.locate(spec, model)
        if not locations or not adapter.leaves_base(settings) or settings.lora_bias:
            return None
        plan = cls(spec, config, model, locations)
        return plan if plan._take(settings, saved, folder) else None

    def _take(self, settings: Any, saved: dict[str, torch.Tensor], folder: str) -> bool:
        size = vocabulary.needed_by(settings, saved, self.model)
        self._rows = {f"{name}.weight": rows for name, rows in folding.take_rows(self.model, settings, saved).items()}
        whole = {adapter.name_in_model(key): saved.pop(key) for key in list(saved) if ".lora_" not in key}
        changed = {adapter.name_in_model(key).partition(".lora_")[0] for key in saved} | {
            name.rpartition(".")[0] for name in whole
        }
        if not self._untie(changed, has_new_rows=bool(self._rows) or size > vocabulary.size(self.model)):
            return False
        lengths = {name: weight.shape[:1] for name, weight in self._weights.items()}
        vocabulary.grow(self.model, size, loaded=False)
        self._old_lengths = {name: old[0] for name, old in lengths.items() if old != self._weights[name].shape[:1]}
        if any(name not in self._weights or self._weights[name].shape != value.shape for name, value in whole.items()):
            return False
        self._replaced = whole
        settings.modules_to_save, settings.bias = None, "none"
        name_of = {id(weight): name for name, weight in self._weights.items()}
        for layer in adapter.apply(self.model, settings, saved, folder, trainable=False).modules():
            if isinstance(layer, lora.LoraLayer):
                self._layers[name_of[id(folding.weight_of(layer))]] = layer
        return True

    def _untie(self, changed_modules: set[str], *, has_new_rows: bool) -> bool:
        """Gives a tied head its own weight if it differs from the embeddings, or has its own place in the files."""
        (first, embeddings), *_, (last, head) = vocabulary.tables(self.model).items()
        differs = bool(changed_modules & {first, last})
        if head.weight is not embeddings.weight or not (differs or has_new_rows):
            return True
        name = f"{last}.weight"
        head.weight = self._weights[name] = torch.nn.Parameter(torch.empty_like(head.weight))
        both_stored = weights.locate(self._spec, self.model)
        self._locations = both_stored or self._locations
        if rows := self._rows.get(f"{first}.weight"):
            self._rows.setdefault(name, rows)
        if differs:
            folding.mark_untied(self.model.config)
            self._unstored = "" if both_stored else name
        elif not both_stored:
            head.weight = embeddings.weight
            del self._weights[name]
            self._rows.pop(name, None)
        return not self._unstored or not self._locations[name][0].key.endswith(name)

    @torch.no_grad()
    def _merged(self, name: str) -> torch.Tensor:
        weight = self._weights[name]
        if name in self._replaced:
            weight.data = self._replaced.pop(name).float()
        else:
            weights.read(self._locations[name], weight.data, 0)
            if name in self._old_lengths:
                vocabulary.fill_further(weight.data, self._old_lengths[name])
            if name in self._quantised:
                weight.data = self._quantised[name](weight.data)
        if name in self._rows:
            ids, rows = self._rows[name]
            weight.data[ids] = rows.float()
        if name in self._layers:
            folding.fold(self._layers[name], _dtype_of(self._locations[name][0]), name)
        value, weight.data = weight.data, torch.empty(0)
        return value

    def write(self, to: Path) -> None:
        sources = hub.weight_files(self._spec)
        names = shards.names(len(sources))
        copies = dict(zip(sources, (to / name for name in names), strict=True))
        # The tensors that are new or longer: by file and key, the tensor that each is like, and its shape.
        reshaped: dict[str, dict[str, tuple[str, list[int]]]] = {source: {} for source in sources}
        places = dict(self._locations)
        for name in sorted({*self._old_lengths, self._unstored} - {""}):
            (piece,), shape = self._locations[name], list(self._weights[name].shape)
            places[name] = [weights.Piece(piece.path, name if name == self._unstored else piece.key, shape)]
            reshaped[piece.path][places[name][0].key] = piece.key, shape
        for source, copy in copies.items():
            if reshaped[source]:
                shards.copy_with_room(Path(source), copy, reshaped[source])
            else:
                shutil.copyfile(source, copy)
        changed = {*self._layers, *self._replaced, *self._quantised, *self._rows, *self._old_lengths, self._unstored}
        for name in sorted(changed - {""}):
            numbers = self._merged(name).flatten()
            for piece, stored in zip(places[name], self._locations[name], strict=True):
                size = math.prod(piece.shape)
                _overwrite(copies[piece.path], piece.key, _as_stored(numbers[:size], stored))
                numbers = numbers[size:]
        if len(names) > 1:
            shards.write_index(list(copies.values()))
        shards.split_large(to)


def _dtype_of(piece: weights.Piece) -> torch.dtype:
    with safe_open(piece.path, "pt") as file:
        dtype: torch.dtype = (file.get_slice(piece.key)[:0] if piece.shape else file.get_tensor(piece.key)).dtype
    return dtype


def _as_stored(numbers: torch.Tensor, piece: weights.Piece) -> torch.Tensor:
    dtype = _dtype_of(piece)
    stored = numbers.to(dtype).contiguous()
    if not all(bound.isfinite() for bound in stored.aminmax()):
        raise InputError(f"the merged {piece.key} is not finite in {dtype}", "Serve the adapter without merging it.")
    return stored


def _overwrite(shard: Path, key: str, value: torch.Tensor) -> None:
    with shard.open("r+b") as file:
        start, _ = identity.header_of(file)[key]["data_offsets"]
        file.seek(start, os.SEEK_CUR)
        file.write(value.view(torch.uint8).numpy().data)
