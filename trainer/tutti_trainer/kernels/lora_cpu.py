"""A LoRA layer for the CPU, where drawing a random number per activation costs a fifth of a step."""

import math
from functools import partial
from typing import Any

import torch
from peft.tuners import lora
from torch import nn
from torch.nn import functional

from tutti_trainer.kernels import gating
from tutti_trainer.model.precision import compute_dtype


def install(model: Any) -> bool:
    """Replaces the forward pass of plain LoRA layers, and of MLPs that end in one, and reports whether there were any.

    Parameters stay peft's.
    """
    for module in model.modules():
        if _is_plain(module):
            module.forward = partial(_forward, module)
        elif gating.activation_of(module) == "silu" and _is_plain(module.down_proj):
            module.forward = partial(_mlp_forward, module)
    return any(map(_is_plain, model.modules()))


def _is_plain(layer: Any) -> bool:
    plain = type(layer) is lora.Linear and type(layer.base_layer) is nn.Linear and not layer.lora_variant
    return plain and not any(parameter.requires_grad for parameter in layer.base_layer.parameters())


def dropped_positions(size: int, rate: float) -> torch.Tensor:
    """Picks each of `size` positions with probability `rate`, by drawing only the gaps between the picks."""
    picks, last = [], -1
    while last < size:
        count = int((size - last) * rate * 1.02) + 64
        gaps = torch.rand(count).neg_().log1p_().div_(math.log1p(-rate)).clamp_(max=size).long().add_(1)
        picks.append(gaps.cumsum_(0).add_(last))
        last = int(picks[-1][-1])
    positions = torch.cat(picks)
    return positions[: int(torch.searchsorted(positions, size))]


def _mlp_forward(mlp: Any, inputs: torch.Tensor) -> torch.Tensor:
    gate = mlp.gate_proj(inputs)
    return _forward(mlp.down_proj, mlp.up_proj(inputs), gate)


def _forward(layer: Any, inputs: torch.Tensor, gate: torch.Tensor | None = None) -> torch.Tensor:
    name = layer.active_adapters[0]
    base, rate = layer.base_layer, getattr(layer.lora_dropout[name], "p", 0.0) if layer.training else 0.0
    dtype = compute_dtype(base.weight)
    outputs: torch.Tensor = _Adapted.apply(
        inputs.reshape(-1, inputs.shape[-1]).to(dtype),
        None if gate is None else gate.reshape(-1, gate.shape[-1]).to(dtype),
        base.weight,
        None if base.bias is None else base.bias.to(dtype),
        layer.lora_A[name].weight.to(dtype),
        layer.lora_B[name].weight.to(dtype),
        layer.scaling[name] / (1 - rate),
        dropped_positions(inputs.numel(), rate) if rate else None,
    )
    return outputs.view(*inputs.shape[:-1], base.out_features)


def _drop(values: torch.Tensor, dropped: torch.Tensor | None, *, in_place: bool) -> torch.Tensor:
    if dropped is not None:
        values = values if in_place else values.clone(memory_format=torch.contiguous_format)
        values.view(-1).index_fill_(0, dropped, 0)
    return values


class _Adapted(torch.autograd.Function):
    """x W' + bias + scale * dropout(x) A' B', keeping no copy of x and no mask.

    With a gate, x is silu(gate) * inputs. Computing that again in the backward pass halves what an MLP keeps.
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
        scale: float,
        dropped: torch.Tensor | None,
    ) -> torch.Tensor:
        x = inputs if gate is None else functional.silu(gate).mul_(inputs)
        outputs = functional.linear(x, weight.to(x.dtype), bias)
        low = (_drop(x, dropped, in_place=gate is not None) @ down.T).mul_(scale)
        ctx.save_for_backward(inputs, gate, weight, down, up, low, dropped)
        ctx.scale = scale
        return outputs.addmm_(low, up.T)

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        inputs, gate, weight, down, up, low, dropped = ctx.saved_tensors
        grad = grads[0].contiguous()
        grad_low, grad_up = (grad @ up).mul_(ctx.scale), grad.T @ low
        opened = None if gate is None else functional.silu(gate)
        x = _drop(inputs if opened is None else opened * inputs, dropped, in_place=opened is not None)
        grad_down = grad_low.T @ x
        grad_inputs = grad_gate = None
        if any(ctx.needs_input_grad[:2]):
            # The next tensor takes over this one's memory, which is still in the cache.
            del x
            grad_inputs = _drop(grad_low @ down, dropped, in_place=True).addmm_(grad, weight.to(grad.dtype))
            if opened is not None:
                opened.mul_(grad_inputs)
                grad_gate = torch.ops.aten.silu_backward(grad_inputs.mul_(inputs), gate, grad_input=grad_inputs)
                grad_inputs = opened
        return grad_inputs, grad_gate, None, None, grad_down, grad_up, None, None
