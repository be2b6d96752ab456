"""The middle of a gated MLP, activation(gate) * up, which keeps only its two inputs for the backward pass."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.nn import functional

from tutti_trainer.spec.families import GATED_MLPS

_ACTIVATIONS = {"SiLU": "silu", "SiLUActivation": "silu", "GELUTanh": "gelu"}


class Gating(NamedTuple):
    """`backward` takes gate, up and the product's gradient, and may overwrite the first two with their own."""

    forward: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
    backward: Callable[[torch.Tensor, torch.Tensor, torch.Tensor], tuple[torch.Tensor, torch.Tensor]]


def activation_of(module: Any) -> str | None:
    """`silu`, or `gelu` for its approximation by tanh, if the module is a gated MLP with one of them."""
    built_in = type(module).__module__.startswith("transformers.")
    listed = built_in and type(module).__name__ in GATED_MLPS.values()
    return _ACTIVATIONS.get(type(module.act_fn).__name__) if listed else None


def plain(activation: str) -> Gating:
    options: dict[str, Any] = {"approximate": "tanh"} if activation == "gelu" else {}
    function, derivative = getattr(functional, activation), getattr(torch.ops.aten, f"{activation}_backward")
    return Gating(
        lambda gate, up: function(gate, **options).mul_(up),
        lambda gate, up, grad: (derivative(grad * up, gate, **options), function(gate, **options).mul_(grad)),
    )


class Gated(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gate: torch.Tensor, up: torch.Tensor, gating: Gating) -> torch.Tensor:
        gate, up = gate.contiguous(), up.contiguous()
        ctx.save_for_backward(gate, up)
        ctx.gating = gating
        return gating.forward(gate, up)

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return *ctx.gating.backward(*ctx.saved_tensors, grads[0].contiguous()), None
