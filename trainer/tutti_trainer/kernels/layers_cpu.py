"""RMS norms and rotary embeddings for the CPU, in half the passes over memory that autograd would make.

Small tensors, as in decoding, and formats other than float32 keep the model's own code.
"""

from functools import partial
from typing import Any

import torch

from tutti_trainer.kernels import layers

# With fewer values, Python takes longer than the passes that are saved.
_SMALLEST = 1 << 16


def install(model: Any) -> None:
    for module in layers.norms(model):
        if module.weight.dtype == torch.float32:
            module.forward = partial(_norm, module)
    for module in layers.rotating(model):
        if _turns_halves(own := layers.own_rotation(module)):
            layers.set_rotation(module, partial(_rotate, own))


def _suit(states: torch.Tensor, *others: torch.Tensor) -> bool:
    return states.numel() >= _SMALLEST and all(tensor.dtype == torch.float32 for tensor in (states, *others))


def _norm(module: Any, inputs: torch.Tensor) -> Any:
    if not _suit(inputs, module.weight):
        return type(module).forward(module, inputs)
    epsilon, offset = layers.norm_settings(module)
    return _Norm.apply(inputs, module.weight + offset, epsilon)


class _Norm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: torch.Tensor, weight: torch.Tensor, epsilon: float) -> torch.Tensor:
        outputs = inputs * inputs
        scale = outputs.mean(-1, keepdim=True).add_(epsilon).rsqrt_()
        ctx.save_for_backward(inputs, weight, scale)
        return torch.mul(inputs, scale, out=outputs).mul_(weight)

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        inputs, weight, scale = ctx.saved_tensors
        scaled = grads[0] * scale
        products = scaled * inputs
        grad_weight = products.flatten(0, -2).sum(0) if ctx.needs_input_grad[1] else None
        along_inputs = (products @ weight)[..., None] * scale.square() / len(weight)
        return scaled.mul_(weight).addcmul_(inputs, along_inputs, value=-1), grad_weight, None


def _turns_halves(own: layers.Rotate) -> bool:
    """Whether a family pairs each value of a head's first half with one of the second. Some pair neighbours."""
    states, cos, sin = torch.arange(24.0, device="cpu").view(3, 1, 1, 8)
    return torch.equal(own(states[None], states[None], cos, sin)[0], _Rotation.apply(states[None], cos, sin))


def _rotate(own: layers.Rotate, *tensors: torch.Tensor, **options: Any) -> Any:
    query, key, cos, sin, *more = tensors
    if more or options or cos.shape[-1] != query.shape[-1] or not _suit(query, key, cos, sin):
        return own(*tensors, **options)
    return _Rotation.apply(query, cos[:, None], sin[:, None]), _Rotation.apply(key, cos[:, None], sin[:, None])


class _Rotation(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, states: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
        ctx.save_for_backward(cos, sin)
        return _turned(states, cos, *sin.chunk(2, -1), sign=1)

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        cos, sin = ctx.saved_tensors
        return _turned(grads[0], cos, *reversed(sin.chunk(2, -1)), sign=-1), None, None


def _turned(
    states: torch.Tensor, cos: torch.Tensor, first_sin: torch.Tensor, second_sin: torch.Tensor, *, sign: int
) -> torch.Tensor:
    turned, half = states * cos, states.shape[-1] // 2
    turned[..., :half].addcmul_(states[..., half:], first_sin, value=-sign)
    turned[..., half:].addcmul_(states[..., :half], second_sin, value=sign)
    return turned
