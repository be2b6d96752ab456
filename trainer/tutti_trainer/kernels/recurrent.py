"""Runs recurrent and convolution layers on examples laid end to end, without letting one's state reach the next.

Such a layer projects each token, mixes along the row, and projects again. The projections run on the tokens as they
lie. Only the mixing sees a row for each example, padded on the right, where causality makes padding harmless.
"""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from tutti_trainer.kernels import recurrent_heads
from tutti_trainer.kernels.batch import Spans, take

_MIXERS = (
    "GraniteMoeHybridMambaLayer",
    "Lfm2ShortConv",
    "NemotronHMamba2Mixer",
    "Qwen3_5GatedDeltaNet",
    "Qwen3_5MoeGatedDeltaNet",
)


def install(model: Any) -> bool:
    """Reports whether the model has such layers."""
    mixers = [module for module in model.modules() if type(module).__name__ in _MIXERS]
    for mixer in mixers:
        mixer.forward = partial(_forward, mixer)
    return bool(mixers)


def keep_adapters_in_use(model: Any) -> None:
    """For the padded path. In training, Mamba's fused kernel takes the last projection's weight and not its adapter."""
    for mixer in model.modules():
        if hasattr(mixer, "A_log") and hasattr(getattr(mixer, "out_proj", None), "base_layer"):
            mixer.register_forward_pre_hook(lambda module, _: setattr(module, "training", False))


def _forward(mixer: Any, hidden_states: torch.Tensor, *args: Any, spans: Spans | None = None, **options: Any) -> Any:
    if spans is None:
        # The model is generating.
        return type(mixer).forward(mixer, hidden_states, *args, **options)
    assert spans.rows is not None
    inputs = {name: child(hidden_states).squeeze(0) for name, child in mixer.named_children() if "in_proj" in name}
    # transformers' own pass does the mixing, in a copy of the layer whose projections are look-ups.
    stand_in = copy.copy(mixer)
    # Mamba's fused kernel for training would make the last projection too.
    stand_in.training = False
    finish: Callable[[torch.Tensor], torch.Tensor] = torch.nn.Identity()
    if spans.part:
        inputs, finish = recurrent_heads.narrow(stand_in, inputs, spans.part.slices)
    mixed = []
    for index in spans.rows.indexes:
        look_ups = {name: partial(_look_up, projected, index) for name, projected in inputs.items()}
        stand_in._modules = {**stand_in._modules, **look_ups, "out_proj": lambda states: states}
        shape_only = hidden_states.new_zeros(()).expand(*index.shape, hidden_states.shape[-1])
        mixed.append(type(mixer).forward(stand_in, shape_only).flatten(0, 1))
    return mixer.out_proj(finish(torch.cat(mixed).index_select(0, spans.rows.places)).unsqueeze(0))


def _look_up(projected: torch.Tensor, index: torch.Tensor, _: torch.Tensor) -> torch.Tensor:
    return take(projected, 0, index.flatten()).unflatten(0, index.shape)
