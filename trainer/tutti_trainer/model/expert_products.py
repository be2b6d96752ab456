"""Puts rows through the experts that this rank holds, with the adapters as thin products.

peft adds an adapter into a copy of all the experts' weights in every pass, keeps that, and takes its whole gradient.
"""

from functools import partial
from typing import Any

import torch
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from tutti_trainer.model import architectures, four_bit, four_bit_experts
from tutti_trainer.parallel.experts import Spread
from tutti_trainer.spec import limits

# A grouped product wants rows of a multiple of 16 bytes.
_RANK_MULTIPLE = 8


class Products:
    """`adapters` are peft's wrappers around the experts' matrices. `spread` is set under expert parallelism."""

    def __init__(self, experts: Any) -> None:
        self._experts = experts
        self.adapters: list[Any] = []
        self.spread: Spread | None = None

    @property
    def count(self) -> int:
        """How many experts this rank works with."""
        return len(self._experts.down_proj) // (self.spread.degree if self.spread else 1)

    def __call__(self, rows: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
        """`rows` are in the products' format, and sorted by `ids`, their experts' numbers on this rank."""
        experts, numbers = self._experts, torch.arange(self.count, device=ids.device)
        ends = torch.searchsorted(ids, numbers, right=True, out_int32=True)
        first, second = architectures.expert_matrices(experts)
        inner = self._layer(first, rows, ids, ends)
        inner = experts._apply_gate(inner) if experts.has_gate else experts.act_fn(inner)
        outputs = self._layer(second, inner.to(rows.dtype), ids, ends)
        return experts._apply_post_expert_norm(outputs, ids) if experts.has_post_expert_norm else outputs

    def _own(self, weight: torch.Tensor, dtype: torch.dtype, *, interleaved: bool = False) -> torch.Tensor:
        if not self.spread:
            return weight.to(dtype)
        return self.spread.own_columns(weight, dtype, self.count) if interleaved else self.spread.own(weight, dtype)

    def _layer(self, name: str, rows: torch.Tensor, ids: torch.Tensor, ends: torch.Tensor) -> torch.Tensor:
        weight, packing = getattr(self._experts, name), four_bit_experts.packings(self._experts).get(name)
        product = partial(self._product, weight, packing, ids, ends)
        if (
            self.spread
            and torch.is_grad_enabled()
            and self.spread.copies(weight, weight.dtype if packing else rows.dtype)
        ):
            # The copy is made again for the backward pass. Kept, all layers' would outweigh the shards.
            outputs: torch.Tensor = checkpoint(product, rows, use_reentrant=False, preserve_rng_state=False)
        else:
            outputs = product(rows)
        if self._experts.has_bias:
            bias = getattr(self._experts, f"{name}_bias")
            outputs = outputs.add_(self._own(bias, bias.dtype)[ids])
        for wrapper in self.adapters:
            if wrapper.parameter_name == name and not wrapper.disable_adapters and not wrapper.merged:
                for adapter in filter(wrapper.lora_A.__contains__, wrapper.active_adapters):
                    outputs = outputs.add(self._update(wrapper, adapter, rows, ends), alpha=wrapper.scaling[adapter])
        return outputs

    def _product(
        self,
        weight: torch.Tensor,
        packing: four_bit_experts.Packing | None,
        ids: torch.Tensor,
        ends: torch.Tensor,
        rows: torch.Tensor,
    ) -> torch.Tensor:
        if not packing:
            matrices = self._own(weight, rows.dtype)
            return _grouped(rows, matrices if self._experts.is_transposed else matrices.mT, ends)
        packed = self._own(weight, weight.dtype)
        if len(rows) < len(packed):
            # Decoding picks few experts, so each row gets its own expanded.
            packed, ends = packed[ids], torch.arange(1, len(rows) + 1, dtype=ends.dtype, device=ends.device)
        outputs: torch.Tensor = _PackedProduct.apply(rows, packed, ends, packing, self._experts)
        return outputs

    def _update(self, wrapper: Any, adapter: str, rows: torch.Tensor, ends: torch.Tensor) -> torch.Tensor:
        # peft's A has the experts one after another, and its B has them interleaved.
        down = self._own(wrapper.lora_A[adapter].weight, rows.dtype).unflatten(0, (self.count, -1))
        up = self._own(wrapper.lora_B[adapter].weight, rows.dtype, interleaved=True)
        up, spare = up.unflatten(1, (-1, self.count)).permute(2, 0, 1), -down.shape[1] % _RANK_MULTIPLE
        low = _grouped(rows, functional.pad(down, (0, 0, 0, spare)).mT, ends)
        return _grouped(low, functional.pad(up, (0, spare)).contiguous().mT, ends)


def _grouped(rows: torch.Tensor, matrices: torch.Tensor, ends: torch.Tensor) -> torch.Tensor:
    """Each expert's rows times its matrix. `ends` say where each one's rows end."""
    # LLaMA-Factory's transformers lacks this module.
    from transformers.integrations import moe

    # transformers takes an MI200 or MI300 for a Hopper, but ROCm has no grouped product before PyTorch 2.9.
    by_loop = torch.version.hip and torch.__version__ < "2.9"
    product = torch.ops.transformers.grouped_mm_fallback if by_loop else moe._grouped_mm
    outputs: torch.Tensor = product(rows, matrices, ends)
    return outputs


class _PackedProduct(torch.autograd.Function):
    """Expands the experts in each pass, and keeps nothing of that."""

    @staticmethod
    def forward(
        ctx: Any, rows: torch.Tensor, packed: torch.Tensor, ends: torch.Tensor, packing: Any, experts: Any
    ) -> torch.Tensor:
        ctx.save_for_backward(packed, ends)
        # kernels/choice.py gives the experts a faster way.
        ctx.product = partial(_expanding, packing, vars(experts).get("expand_with", four_bit.expand_each))
        ctx.is_transposed = experts.is_transposed
        outputs: torch.Tensor = ctx.product(rows, packed, ends, transpose=not ctx.is_transposed)
        return outputs

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        grad = ctx.product(grads[0].contiguous(), *ctx.saved_tensors, transpose=ctx.is_transposed)
        return grad, None, None, None, None


def _expanding(
    packing: four_bit_experts.Packing,
    with_: four_bit.Expand,
    rows: torch.Tensor,
    packed: torch.Tensor,
    ends: torch.Tensor,
    *,
    transpose: bool,
) -> torch.Tensor:
    def product(rows: torch.Tensor, packed: torch.Tensor, ends: torch.Tensor) -> torch.Tensor:
        matrices = packing.expand(packed, rows.dtype, with_)
        return _grouped(rows, matrices.mT if transpose else matrices, ends)

    at_once = max(1, limits.EXPANDED_NUMBERS // packing.numbers)
    if len(packed) <= at_once:
        return product(rows, packed, ends)
    # Only here does the host wait for the device.
    bounds, outputs = [0, *ends.tolist()], []
    for first in range(0, len(packed), at_once):
        last = min(first + at_once, len(packed))
        if (start := bounds[first]) < bounds[last]:
            outputs.append(product(rows[start : bounds[last]], packed[first:last], ends[first:last] - start))
    return torch.cat(outputs)
