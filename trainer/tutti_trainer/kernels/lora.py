"""A LoRA layer for the GPU. peft's copies each input to float32, keeps that and a mask, and casts the result back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from peft.tuners import lora
from torch import nn

from tutti_trainer.kernels import dropout, fp8
from tutti_trainer.kernels.batch import send
from tutti_trainer.kernels.gating import Gating
from tutti_trainer.model import four_bit
from tutti_trainer.model.precision import compute_dtype


def is_plain(layer: Any) -> bool:
    """Whether a module is a frozen matrix with an ordinary adapter."""
    if (
        not isinstance(layer, lora.LoraLayer)
        or layer.lora_variant
        or type(layer).__name__ not in ("Linear", "Linear4bit")
    ):
        return False
    base = layer.base_layer
    known = type(base) is nn.Linear or type(base).__name__ == "Conv1D" or four_bit.is_packed(base)
    return known and not base.weight.requires_grad


def rate_of(layer: Any) -> float:
    return float(getattr(layer.lora_dropout[layer.active_adapters[0]], "p", 0.0))


def dense(bases: Sequence[Any], weights: Sequence[torch.Tensor], dtype: torch.dtype) -> Sequence[torch.Tensor]:
    """Frozen matrices of one kind as (outputs, inputs). 4-bit ones are expanded for each product, and never kept."""
    if four_bit.is_packed(bases[0]):
        return four_bit.expand(bases, weights, dtype)
    return [(weight if type(bases[0]) is nn.Linear else weight.T).to(dtype) for weight in weights]


@dataclass(frozen=True)
class Call:
    """What `Adapted` needs besides tensors that have gradients or that FSDP moves."""

    base: Any
    scale: float
    mask: dropout.Mask | None
    products: dropout.Products
    gating: Gating | None = None
    in_fp8: fp8.Products | None = None


class Forward:
    """Stands in for one layer's forward pass. Its parameters stay peft's."""

    def __init__(self, layer: Any, number: int, keys: dropout.CurrentKeys, device: torch.device) -> None:
        self._layer, self._keys = layer, keys
        self.products: dropout.Products = dropout.PlainProducts()
        self.columns = send(dropout.column_keys(layer.in_features, number), device)
        # Both serve training only. The first is a `joint.Group`.
        self.group: Callable[..., torch.Tensor] | None = None
        self.in_fp8: fp8.Products | None = None

    def __call__(
        self, inputs: torch.Tensor, gate: torch.Tensor | None = None, gating: Gating | None = None
    ) -> torch.Tensor:
        layer = self._layer
        training = layer.training and inputs.numel() > 0
        if self.group and training:
            return self.group(layer, inputs, gate, gating)
        base, name, rows = layer.base_layer, layer.active_adapters[0], rows_of(inputs)
        rate = rate_of(layer) if layer.training else 0.0
        mask = dropout.Mask(self._keys.of(rows), self.columns, dropout.threshold(rate)) if rate else None
        call = Call(
            base, layer.scaling[name] / (1 - rate), mask, self.products, gating, self.in_fp8 if training else None
        )
        down, up = layer.lora_A[name].weight, layer.lora_B[name].weight
        gate = None if gate is None else rows_of(gate)
        outputs: torch.Tensor = Adapted.apply(rows, gate, base.weight, base.bias, down, up, call)
        return outputs.view(*inputs.shape[:-1], layer.out_features)


def rows_of(inputs: torch.Tensor) -> torch.Tensor:
    """A matrix in the products' format. Layers with one input, such as q, k and v, share one rounded copy of it."""
    dtype = compute_dtype(inputs)
    if dtype != inputs.dtype:
        notes = vars(inputs)
        if notes.get("rounded_version") != inputs._version:
            notes.update(rounded=inputs.to(dtype), rounded_version=inputs._version)
        inputs = notes["rounded"]
    return inputs.reshape(-1, inputs.shape[-1]).contiguous()


class Adapted(torch.autograd.Function):
    """x W' + bias + scale * dropout(x) A' B'.

    The adapter's result is written first and the large product adds to it, which costs that product nothing. With a
    gate, x is the gating of `gate` and `inputs`, and is computed again in the backward pass rather than kept.
    """

    @staticmethod
    def forward(
        ctx: Any,
        inputs: torch.Tensor,
        gate: torch.Tensor | None,
        weight: torch.Tensor,
        bias: torch.Tensor | None,
        down: torch.Tensor,
        up: torch.Tensor,
        call: Call,
    ) -> torch.Tensor:
        x = call.gating.forward(gate, inputs) if call.gating and gate is not None else inputs
        up = up.to(x.dtype)
        low = call.products.project(x, down, call.scale, call.mask)
        outputs = low @ up.T if bias is None else torch.addmm(bias.to(x.dtype), low, up.T)
        ctx.save_for_backward(inputs, gate, weight, down, up, low)
        ctx.call = call
        matrices = dense([call.base], [weight], x.dtype)
        if call.in_fp8 and call.in_fp8.rounds_forward:
            return outputs.add_(call.in_fp8.forward(x, matrices, [call.base])[0])
        return outputs.addmm_(x, matrices[0].T)

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        inputs, gate, weight, down, up, low = ctx.saved_tensors
        call, grad = ctx.call, grads[0].contiguous()
        x = inputs if gate is None else call.gating.forward(gate, inputs)
        passes_back = any(ctx.needs_input_grad[:2])
        grad_down, grad_inputs = call.products.gradients(x, down, call.scale, call.mask, grad @ up, passes_back)
        del x
        grad_gate = None
        if passes_back:
            matrices = dense([call.base], [weight], grad.dtype)
            if call.in_fp8:
                grad_inputs.add_(call.in_fp8.backward([grad], matrices, [call.base]))
            else:
                grad_inputs.addmm_(grad, matrices[0])
            del matrices
            if gate is not None:
                grad_gate, grad_inputs = call.gating.backward(gate, inputs, grad_inputs)
        grad_bias = grad.sum(0, dtype=torch.float32) if ctx.needs_input_grad[3] else None
        return grad_inputs, grad_gate, None, grad_bias, grad_down, grad.T @ low, None
