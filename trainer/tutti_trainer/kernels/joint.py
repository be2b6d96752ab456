"""LoRA layers with one input, such as q, k and v, or gate and up, as one step of autograd with joint thin products.

Their parameters stay peft's. In the forward pass, the frozen products of k and v, or of gate and up, may be one too.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch

from tutti_trainer.kernels import dropout, fp8, lora, pairs
from tutti_trainer.kernels.gating import Gating
from tutti_trainer.model import four_bit

# From here on the adapters' products are wide enough for the vendor's library to do better.
LARGEST_RANK = 64
# In the known architectures, siblings of these names get the same tensor, one after the other.
_SAME_INPUT = (("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj"))

Tensors = Sequence[torch.Tensor]


class Products(Protocol):
    """The thin products of up to three adapters of one rank. `mask.columns` has a row for each."""

    def project(self, inputs: torch.Tensor, downs: Tensors, scale: float, mask: dropout.Mask) -> torch.Tensor:
        """scale * dropout(inputs) @ down.T, as (adapters, tokens, rank)."""

    def spread(self, low: torch.Tensor, ups: Tensors, biases: Tensors, outputs: Tensors, add: bool) -> None:
        """low @ up.T + bias for each, written or added to `outputs`. All have a bias, or `biases` is empty."""

    def gradients(
        self,
        inputs: torch.Tensor,
        downs: Tensors,
        ups: Tensors,
        scale: float,
        mask: dropout.Mask,
        low: torch.Tensor,
        grads: Tensors,
        grad_inputs: torch.Tensor | None,
        add: bool,
    ) -> Tensors:
        """Those of `downs`, then those of `ups`. That of `inputs` is written or, with `add`, added to `grad_inputs`."""


@dataclass(frozen=True)
class Kind:
    """What layers must have in common to be joined, and what a kernel is compiled for."""

    inputs: int
    rank: int
    rate: float
    scale: float
    biased: bool
    packed: bool
    in_fp8: fp8.Products | None = None


def kind_of(layer: Any) -> Kind:
    """Of a layer whose forward pass is a `lora.Forward`."""
    name, base = layer.active_adapters[0], layer.base_layer
    settings = (layer.r[name], lora.rate_of(layer), layer.scaling[name])
    return Kind(layer.in_features, *settings, base.bias is not None, four_bit.is_packed(base), layer.forward.in_fp8)


def groups(body: Any, plain: Iterable[Any]) -> list[list[Any]]:
    """Those of the `plain` layers in `body` that the kernels take, each with its like siblings or alone."""
    suited = {layer for layer in plain if kind_of(layer).rank <= LARGEST_RANK}
    found: dict[tuple[Any, ...], list[Any]] = {}
    for parent in body.modules():
        for name, layer in parent.named_children():
            if layer in suited:
                siblings = next((names for names in _SAME_INPUT if name in names), name)
                found.setdefault((parent, siblings, kind_of(layer)), []).append(layer)
    return list(found.values())


@dataclass(slots=True)
class Call:
    """What `Adapted` needs besides tensors that have gradients or that FSDP moves."""

    bases: Sequence[Any]
    scale: float
    mask: dropout.Mask
    products: Products
    gating: Gating | None = None
    in_fp8: fp8.Products | None = None
    paired: bool = False


class Group:
    """The first layer that is called computes the outputs of all, and the others then find theirs."""

    def __init__(self, layers: Sequence[Any], products: Products, keys: dropout.CurrentKeys) -> None:
        self._products, self._keys, self._kind = products, keys, kind_of(layers[0])
        self._bases = [layer.base_layer for layer in layers]
        name = layers[0].active_adapters[0]
        self._adapters = [layer.lora_A[name] for layer in layers] + [layer.lora_B[name] for layer in layers]
        self._columns = torch.stack([layer.forward.columns for layer in layers])
        self._layers = list(layers)
        # Whether the last two layers' frozen products are one: see pairs.py.
        self.paired = False
        self._waiting: dict[Any, tuple[torch.Tensor, torch.Tensor]] = {}

    def __call__(
        self, layer: Any, inputs: torch.Tensor, gate: torch.Tensor | None, gating: Gating | None
    ) -> torch.Tensor:
        if self._waiting.get(layer, (None,))[0] is not inputs:
            kind, rows = self._kind, lora.rows_of(inputs)
            mask = dropout.Mask(self._keys.of(rows), self._columns, dropout.threshold(kind.rate))
            call = Call(
                self._bases, kind.scale / (1 - kind.rate), mask, self._products, gating, kind.in_fp8, self.paired
            )
            weights = [module.weight for module in (*self._adapters, *self._bases)]
            biases = [base.bias for base in self._bases] if kind.biased else []
            outputs = Adapted.apply(call, rows, None if gate is None else lora.rows_of(gate), *weights, *biases)
            self._waiting = {each: (inputs, own) for each, own in zip(self._layers, outputs, strict=True)}
        return self._waiting.pop(layer)[1].view(*inputs.shape[:-1], -1)


class Adapted(torch.autograd.Function):
    """`lora.Adapted` for several layers. `tensors` are all matrices A, all B, the frozen matrices, and any biases.

    A bf16 product adds to the adapter's result for nothing. An FP8 product cannot, so there the adapter adds.
    """

    @staticmethod
    def forward(
        ctx: Any, call: Call, inputs: torch.Tensor, gate: torch.Tensor | None, *tensors: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        downs, ups, weights, biases = _split(tensors, len(call.bases))
        # Some ways to initialise an adapter leave it transposed in memory.
        downs, ups = [down.contiguous() for down in downs], [up.contiguous() for up in ups]
        x = call.gating.forward(gate, inputs) if call.gating and gate is not None else inputs
        low = call.products.project(x, downs, call.scale, call.mask)
        ctx.save_for_backward(inputs, gate, low, *downs, *ups, *weights)
        ctx.call = call
        matrices = lora.dense(call.bases, weights, x.dtype)
        if call.in_fp8 and call.in_fp8.rounds_forward:
            outputs = call.in_fp8.forward(x, matrices, call.bases)
            call.products.spread(low, ups, biases, outputs, True)
            return tuple(outputs)
        shapes = [(len(x), len(up)) for up in ups]
        outputs = pairs.empty(x, shapes, x.dtype) if call.paired else [x.new_empty(shape) for shape in shapes]
        call.products.spread(low, ups, biases, outputs, False)
        pairs.add_products(outputs, x, matrices)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *incoming: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        (inputs, gate, low, *tensors), call = ctx.saved_tensors, ctx.call
        downs, ups, weights, _ = _split(tensors, len(call.bases))
        grads = [grad.contiguous() for grad in incoming]
        passes_back, grad_inputs, grad_gate = any(ctx.needs_input_grad[1:3]), None, None
        if passes_back and call.in_fp8:
            grad_inputs = call.in_fp8.backward(grads, lora.dense(call.bases, weights, inputs.dtype), call.bases)
        elif passes_back:
            grad_inputs = torch.empty_like(inputs)
        x = inputs if gate is None else call.gating.forward(gate, inputs)
        adds = call.in_fp8 is not None
        of_adapters = call.products.gradients(x, downs, ups, call.scale, call.mask, low, grads, grad_inputs, adds)
        del x
        if grad_inputs is not None and not call.in_fp8:
            for grad, matrix in zip(grads, lora.dense(call.bases, weights, inputs.dtype), strict=True):
                grad_inputs.addmm_(grad, matrix)
        if passes_back and gate is not None:
            grad_gate, grad_inputs = call.gating.backward(gate, inputs, grad_inputs)
        wanted = zip(grads, ctx.needs_input_grad[3 + len(tensors) :], strict=False)
        of_biases = [grad.sum(0, dtype=torch.float32) if needed else None for grad, needed in wanted]
        return None, grad_inputs, grad_gate, *of_adapters, *[None] * len(weights), *of_biases


def _split(tensors: Tensors, count: int) -> list[Tensors]:
    return [tensors[part * count : (part + 1) * count] for part in range(4)]
