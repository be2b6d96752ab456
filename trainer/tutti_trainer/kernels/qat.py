"""Quantisation-aware training: linear layers compute with rounded weights and inputs, and the exact weights train.

The formats are torchao's. Each function rounds along the last axis, and returns the format that it was given.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from tutti_trainer.model import architectures
from tutti_trainer.model.precision import compute_dtype, is_router
from tutti_trainer.spec import events
from tutti_trainer.spec.config import Train
from tutti_trainer.spec.errors import InputError

Rounding = Callable[[torch.Tensor], torch.Tensor]
_LARGEST_FP4 = 6.0
_FP8, _FP32 = torch.finfo(torch.float8_e4m3fn), torch.finfo(torch.float32)


def _straight_through(exact: torch.Tensor, rounded: torch.Tensor) -> torch.Tensor:
    """The value of `rounded`, with the gradient of `exact`."""
    return rounded.detach().to(exact.dtype) + (exact - exact.detach())


def _whole(values: torch.Tensor) -> torch.Tensor:
    return _straight_through(values, values.round())


def int4(values: torch.Tensor, group: int) -> torch.Tensor:
    """Sixteen levels from each group's least value to its greatest. The gradient moves those two as well."""
    groups = values.float().unflatten(-1, (-1, group))
    least = groups.amin(-1, keepdim=True)
    scale = (groups.amax(-1, keepdim=True) - least).clamp(min=1e-6) / 15
    return (_whole((groups - least) / scale).clamp(0, 15) * scale + least).flatten(-2).to(values.dtype)


def int8(values: torch.Tensor) -> torch.Tensor:
    """256 levels for each token, of which one is 0."""
    wide = values.float()
    least, greatest = wide.detach().aminmax(dim=-1, keepdim=True)
    least = least.clamp(max=0)
    scale = ((greatest.clamp(min=0) - least) / 255).clamp(min=_FP32.smallest_normal)
    zero = (-128 - (least / scale).round()).clamp(-128, 127)
    levels = (_whole(wide * scale.reciprocal()) + zero).clamp(-128, 127)
    return ((levels - zero) * scale).to(values.dtype)


def _fp4(values: torch.Tensor) -> torch.Tensor:
    """To the nearest of 0, 0.5, 1, 1.5, 2, 3, 4 and 6, with their signs."""
    size = values.abs()
    step = torch.where(size < 2, 0.5, torch.where(size < 4, 1.0, 2.0))
    return ((values / step).round() * step).clamp(-_LARGEST_FP4, _LARGEST_FP4)


def mxfp4(values: torch.Tensor) -> torch.Tensor:
    """Each 32 values share a power of two."""
    groups = values.detach().float().unflatten(-1, (-1, 32))
    scale = (groups.abs().amax(-1, keepdim=True) / _LARGEST_FP4).log2().ceil().clamp(min=-126).exp2()
    return _straight_through(values, (_fp4(groups / scale) * scale).flatten(-2))


def nvfp4(values: torch.Tensor, *, per_token: bool = False) -> torch.Tensor:
    """Each 16 values share a scale in FP8, and those share one in float32.

    For inputs that is one for each token, so that nothing depends on how a step is cut into micro-batches.
    """
    groups = values.detach().float().unflatten(-1, (-1, 16))
    largest = groups.abs().amax(-1, keepdim=True)
    overall = largest.amax(-2, keepdim=True) if per_token else largest.amax()
    outer = (overall / (_FP8.max * _LARGEST_FP4)).clamp(min=1e-30)
    inner = (largest / _LARGEST_FP4 / outer).clamp(_FP8.smallest_normal, _FP8.max).to(torch.float8_e4m3fn).float()
    return _straight_through(values, (_fp4(groups * (outer.reciprocal() / inner)) * (outer * inner)).flatten(-2))


_FOR_INPUTS: dict[str, Rounding] = {
    "": lambda values: values,
    "int8": int8,
    "mxfp4": mxfp4,
    "nvfp4": partial(nvfp4, per_token=True),
}


class Qat:
    """Changes the forward passes of `model`. Held-out rows always meet the rounded model, which is the one to serve."""

    def __init__(self, model: Any, train: Train) -> None:
        group = train.qat_group_size
        roundings: dict[str, Rounding] = {"int4": partial(int4, group=group), "mxfp4": mxfp4, "nvfp4": nvfp4}
        self._weights, self._inputs = roundings[train.qat_weights], _FOR_INPUTS[train.qat_activations]
        self._after, self._started = train.qat_after_steps, True
        layers = _layers(model, group)
        for layer in layers:
            layer.forward = partial(self._forward, layer)
        events.notice(
            f"qat: {len(layers)} linear layers compute in {train.qat_weights}, but not the head or the embeddings. "
            "The saved weights are not rounded, so quantise them in the same way to serve them"
        )

    def start_step(self, number: int) -> None:
        self._started = number > self._after

    def _forward(self, layer: nn.Linear, inputs: torch.Tensor) -> torch.Tensor:
        if layer.training and not self._started:
            return functional.linear(inputs, layer.weight, layer.bias)
        inputs = inputs.to(compute_dtype(inputs))
        if not torch.is_grad_enabled():
            return self._product(inputs, layer.weight, layer.bias)
        # Rounding again in the backward pass saves keeping a second copy of every weight.
        outputs: torch.Tensor = checkpoint(
            self._product, inputs, layer.weight, layer.bias, use_reentrant=False, preserve_rng_state=False
        )
        return outputs

    def _product(self, inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        return functional.linear(self._inputs(inputs), self._weights(weight), bias)


def _layers(model: Any, group: int) -> list[Any]:
    modules = dict(architectures.text_model(model).named_modules())
    # These multiply by weights without calling a linear layer.
    if any(architectures.is_experts(module) or hasattr(module, "A_log") for module in modules.values()):
        raise InputError("qat: tutti does not round experts or recurrent layers, which this model has", "Remove qat.")
    layers = {name: layer for name, layer in modules.items() if type(layer) is nn.Linear and not is_router(name)}
    if not layers:
        raise InputError("qat: this model has no plain linear layers", "Remove qat.")
    for name, layer in layers.items():
        if layer.in_features % group:
            message = f"qat: {name} has {layer.in_features} inputs, which are no whole groups of {group}"
            raise InputError(message, "Use int4, with a qat.group_size that divides them.")
    return list(layers.values())
