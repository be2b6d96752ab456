"""A LoRA layer for the CPU, where drawing a random number per activation costs a fifth of a step."""

import math
from functools import partial
from typing import Any

import torch
from peft.tuners import lora
from torch import nn

from tutti_trainer.model.precision import compute_dtype


def install(model: Any) -> None:
    """Replaces the forward pass of plain LoRA layers. Parameters and their names stay peft's."""
    for layer in model.modules():
        plain = type(layer) is lora.Linear and type(layer.base_layer) is nn.Linear and not layer.lora_variant
        if plain and not any(parameter.requires_grad for parameter in layer.base_layer.parameters()):
            layer.forward = partial(_forward, layer)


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


def _forward(layer: Any, inputs: torch.Tensor) -> torch.Tensor:
    name = layer.active_adapters[0]
    base, rate = layer.base_layer, getattr(layer.lora_dropout[name], "p", 0.0) if layer.training else 0.0
    dtype = compute_dtype(base.weight)
    outputs: torch.Tensor = _Adapted.apply(
        inputs.reshape(-1, inputs.shape[-1]).to(dtype),
        base.weight,
        None if base.bias is None else base.bias.to(dtype),
        layer.lora_A[name].weight.to(dtype),
        layer.lora_B[name].weight.to(dtype),
        layer.scaling[name] / (1 - rate),
        dropped_positions(inputs.numel(), rate) if rate else None,
    )
    return outputs.view(*inputs.shape[:-1], -1)


def _without(inputs: torch.Tensor, dropped: torch.Tensor | None) -> torch.Tensor:
    return inputs if dropped is None else inputs.flatten().index_fill(0, dropped, 0).view(inputs.shape)


class _Adapted(torch.autograd.Function):
    """x W' + bias + scale * dropout(x) A' B', keeping no copy of x and no mask."""

    @staticmethod
    def forward(
        ctx: Any,
        inputs: torch.Tensor,
        weight: torch.Tensor,
        bias: torch.Tensor | None,
        down: torch.Tensor,
        up: torch.Tensor,
        scale: float,
        dropped: torch.Tensor | None,
    ) -> torch.Tensor:
        low = (_without(inputs, dropped) @ down.T).mul_(scale)
        ctx.save_for_backward(inputs, weight, down, up, low, dropped)
        ctx.scale = scale
        return nn.functional.linear(inputs, weight.to(inputs.dtype), bias).addmm_(low, up.T)

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        inputs, weight, down, up, low, dropped = ctx.saved_tensors
        grad = grads[0].contiguous()
        grad_low = (grad @ up).mul_(ctx.scale)
        grad_inputs = None
        if ctx.needs_input_grad[0]:
            grad_inputs = grad_low @ down
            if dropped is not None:
                grad_inputs.view(-1).index_fill_(0, dropped, 0)
            grad_inputs.addmm_(grad, weight.to(grad.dtype))
        return grad_inputs, None, None, grad_low.T @ _without(inputs, dropped), grad.T @ low, None, None
