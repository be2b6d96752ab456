"""The large products of training in FP8, through PyTorch's scaled product. Weights and activations stay as they are.

Each operand is scaled by its largest value, and rounded as it is used: inputs and weights to E4M3, gradients to E5M2.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn import functional

from tutti_trainer.model import four_bit
from tutti_trainer.model.precision import compute_dtype, is_router
from tutti_trainer.spec.errors import InputError

VALUES, GRADIENTS = torch.float8_e4m3fn, torch.float8_e5m2
# The scaled product takes only such widths.
MULTIPLE = 16
# Keeps the scale of a matrix of zeros from being 0. A maximum would hide a NaN.
LEAST_SCALE = 1e-30


class Scaled(NamedTuple):
    """Stands for `codes * scale`."""

    codes: torch.Tensor
    scale: torch.Tensor


# Takes a matrix, its largest magnitude, the format, and whether to transpose. Zeros fill each row up to the multiple.
Cast = Callable[[torch.Tensor, torch.Tensor, torch.dtype, bool], Scaled]


def plain_cast(matrix: torch.Tensor, largest: torch.Tensor, dtype: torch.dtype, transposed: bool) -> Scaled:
    limit = torch.finfo(dtype).max
    scale = largest.float() / limit + LEAST_SCALE
    values = (matrix.T if transposed else matrix).float().div(scale).clamp_(-limit, limit)
    return Scaled(functional.pad(values, (0, -values.shape[1] % MULTIPLE)).to(dtype).contiguous(), scale)


def obstacle(device: torch.device) -> str:
    """Why the card has no FP8, if it has none."""
    if device.type == "cuda" and torch.version.hip:
        return "tutti has FP8 only for NVIDIA's cards"
    if device.type == "cuda" and torch.cuda.get_device_capability(device) < (8, 9):
        return f"{torch.cuda.get_device_name(device)} has no FP8, which came with Ada and Hopper"
    return ""


def refusal(cause: str) -> InputError:
    return InputError(f"fp8: {cause}", "Remove fp8: true.")


def _largest(matrix: torch.Tensor) -> torch.Tensor:
    largest: torch.Tensor = torch.linalg.vector_norm(matrix, torch.inf)
    return largest


def _times_transposed(left: Scaled, right: Scaled, dtype: torch.dtype) -> torch.Tensor:
    return torch._scaled_mm(left.codes, right.codes.T, left.scale, right.scale, out_dtype=dtype)


class Products:
    """`matrices` are (outputs, inputs), and `layers` are those that they belong to.

    Without `rounds_forward`, only the backward pass is in FP8, so the log-probabilities are those of bf16.
    """

    def __init__(self, cast: Cast, *, rounds_forward: bool = True) -> None:
        self._cast, self.rounds_forward = cast, rounds_forward
        self._largest_frozen: dict[Any, torch.Tensor] = {}

    def _weight(self, matrix: torch.Tensor, layer: Any, *, transposed: bool) -> Scaled:
        if (largest := self._largest_frozen.get(layer)) is None:
            largest = _largest(matrix)
            if not layer.weight.requires_grad:
                self._largest_frozen[layer] = largest
        return self._cast(matrix, largest, VALUES, transposed)

    def forward(self, x: torch.Tensor, matrices: Sequence[torch.Tensor], layers: Sequence[Any]) -> list[torch.Tensor]:
        """x @ matrix.T for each."""
        if not self.rounds_forward:
            return [functional.linear(x, matrix.to(x.dtype)) for matrix in matrices]
        inputs = self._cast(x, _largest(x), VALUES, False)
        weights = (self._weight(*pair, transposed=False) for pair in zip(matrices, layers, strict=True))
        return [_times_transposed(inputs, weight, x.dtype) for weight in weights]

    def backward(
        self, grads: Sequence[torch.Tensor], matrices: Sequence[torch.Tensor], layers: Sequence[Any]
    ) -> torch.Tensor:
        """The sum of grad @ matrix."""
        total = None
        for grad, matrix, layer in zip(grads, matrices, layers, strict=True):
            scaled = self._cast(grad, _largest(grad), GRADIENTS, False)
            part = _times_transposed(scaled, self._weight(matrix, layer, transposed=True), grad.dtype)
            total = part if total is None else total.add_(part)
        assert total is not None
        return total

    def weight_gradient(self, grad: torch.Tensor, x: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        sides = (self._cast(grad, _largest(grad), GRADIENTS, True), self._cast(x, _largest(x), VALUES, True))
        return _times_transposed(*sides, dtype)


def suited(body: Any) -> list[Any]:
    """The linear layers of `body` that can run in FP8. Adapters and routers need their precision."""
    return [
        layer
        for name, layer in body.named_modules()
        if (type(layer) is nn.Linear or (four_bit.is_packed(layer) and name.endswith(".base_layer")))
        and not (is_router(name) or ".lora_" in name)
        and not (layer.in_features % MULTIPLE or layer.out_features % MULTIPLE)
    ]


def install(layers: Sequence[Any], products: Products) -> None:
    """tutti's LoRA layers do not call their base, and take `products` themselves."""
    for layer in layers:
        if not four_bit.is_packed(layer):
            layer.forward = partial(_forward, layer, products)


def _forward(layer: nn.Linear, products: Products, inputs: torch.Tensor) -> torch.Tensor:
    # Evaluation and decoding show the model as it will be served.
    if not layer.training or not inputs.numel():
        return functional.linear(inputs, layer.weight, layer.bias)
    rows = inputs.reshape(-1, layer.in_features).to(compute_dtype(inputs))
    outputs: torch.Tensor = Linear.apply(rows, layer.weight, layer, products).view(*inputs.shape[:-1], -1)
    return outputs if layer.bias is None else outputs + layer.bias.to(outputs.dtype)


class Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, weight: torch.Tensor, layer: Any, products: Products) -> torch.Tensor:
        ctx.save_for_backward(x if weight.requires_grad else None, weight)
        ctx.layer, ctx.products = layer, products
        return products.forward(x, [weight], [layer])[0]

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        (x, weight), grad = ctx.saved_tensors, grads[0].contiguous()
        grad_x = ctx.products.backward([grad], [weight], [ctx.layer]) if ctx.needs_input_grad[0] else None
        grad_weight = ctx.products.weight_gradient(grad, x, weight.dtype) if ctx.needs_input_grad[1] else None
        return grad_x, grad_weight, None, None
