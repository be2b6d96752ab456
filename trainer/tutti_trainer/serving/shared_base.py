"""Several adapters beside one copy of their base model, each with the vocabulary that it trained with."""

from dataclasses import dataclass
from typing import Any

import peft
import torch
from peft.tuners import lora

from tutti_trainer.model import adapter, folding, quantised, tuned, vocabulary
from tutti_trainer.spec.errors import InputError

_ALONE = "Serve it by itself."


def load(adapters: dict[str, tuned.TunedModel]) -> Any:
    """peft's wrapper. With its adapters disabled it is the first one's base model."""
    first = next(iter(adapters.values()))
    for one in adapters.values():
        if not quantised.alike(one.base, first.base):
            message = f"the adapters in {first.folder} and {one.folder} trained on differently quantised bases"
            raise InputError(message, "Serve them apart.")
    adapted = model = first.load_stored()
    files = {name: adapter.read_for(model, str(one.folder)) for name, one in adapters.items()}
    wanted: dict[str | None, _Vocabulary] = {name: _take_rows(model, *files[name]) for name in adapters}
    differs = any(own.rows for own in wanted.values()) or len({own.size for own in wanted.values()}) > 1
    for name, (config, saved) in files.items():
        folder = adapters[name].folder
        adapters[name].check_base()
        if config.bias != "none" or not adapter.leaves_base(config):
            raise InputError(f"the adapter in {folder} changes its base model's own weights", _ALONE)
        if differs and vocabulary.tensors_in_tables(saved, model):
            message = f"the adapter in {folder} changes all of the embeddings or the head, and others have other tokens"
            raise InputError(message, _ALONE)
    switch = _Switch(model, wanted, str(first.folder)) if differs else None
    for name, (config, saved) in files.items():
        adapted = adapter.apply(adapted, config, saved, str(adapters[name].folder), trainable=False, name=name)
    if switch:
        switch.follow(next(layer for layer in model.modules() if isinstance(layer, lora.LoraLayer)))
    return adapted.eval()


def awaiting_adapters(model: Any) -> Any:
    """peft has no wrapper without an adapter, so this has one that changes nothing."""
    layer = next(name for name, module in model.named_modules() if isinstance(module, torch.nn.Linear))
    return peft.get_peft_model(model, peft.LoraConfig(r=1, target_modules=[layer]), adapter_name="none").eval()


@dataclass(frozen=True)
class _Vocabulary:
    size: int
    # By a table's name: ids, and the rows that have trained for them.
    rows: dict[str, tuple[list[int], torch.Tensor]]


def _take_rows(model: Any, config: Any, saved: dict[str, torch.Tensor]) -> _Vocabulary:
    size = vocabulary.needed_by(config, saved, model)
    return _Vocabulary(size, folding.take_rows(model, config, saved))


class _Switch:
    """Writes the active adapter's rows into the embeddings and the head, where two adapters may use the same ids.

    peft would copy both matrices for each token, and let an adapter answer with another's tokens.
    """

    @torch.no_grad()
    def __init__(self, model: Any, wanted: dict[str | None, _Vocabulary], first_result: str) -> None:
        self._tables, self._wanted = vocabulary.tables(model), wanted
        self._active: str | None = ""
        first_size = next(iter(wanted.values())).size
        vocabulary.grow(model, max(own.size for own in wanted.values()))
        ids = sorted({number for own in wanted.values() for numbers, _ in own.rows.values() for number in numbers})

        def snapshot() -> dict[str, tuple[list[int], torch.Tensor]]:
            return {name: (ids, table.weight[ids]) for name, table in self._tables.items()}

        self._untouched = snapshot()
        vocabulary.grow_base(model, first_result)
        wanted[None] = _Vocabulary(first_size, snapshot())

    def follow(self, layer: Any) -> None:
        """`layer` tells which adapter is active."""
        embeddings, *_, head = self._tables.values()
        embeddings.register_forward_pre_hook(
            lambda *_: self._choose(None if layer.disable_adapters else layer.active_adapters[0])
        )
        head.register_forward_hook(lambda _, __, logits: logits[..., : self._wanted[self._active].size])

    @torch.no_grad()
    def _choose(self, name: str | None) -> None:
        if name != self._active:
            self._active = name
            for table, (ids, rows) in (*self._untouched.items(), *self._wanted[name].rows.items()):
                weight = self._tables[table].weight
                weight[ids] = rows.to(weight)
