"""A mixture's experts in four bits. bitsandbytes' own layers take only a linear layer's matrix."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from tutti_trainer.model import architectures, four_bit
from tutti_trainer.spec.config import Model

# The field of a result's record, and of a checkpoint's `trained_with`, that is true if the experts were quantised.
RECORDED = "quantized_experts"
# With nested quantisation, this many scales have one scale.
_SCALES_PER_BLOCK = 256


@dataclass
class Packing:
    """How one of a layer's stacks of matrices is held: a row for each expert, with its codes and then its scales.

    Each expert is quantised by itself, so a rank that holds any of the rows gets the codes that one rank would. The
    bytes pose as float32, as in `four_bit.ShardableLinear`. `shape` and `dtype` are those of an expert's matrix.
    """

    shape: tuple[int, ...]
    dtype: torch.dtype
    quant_type: str
    double_quant: bool
    _tables: dict[torch.device, tuple[torch.Tensor, torch.Tensor]] = field(default_factory=dict)

    @property
    def numbers(self) -> int:
        return math.prod(self.shape)

    @property
    def _blocks(self) -> int:
        return -(-self.numbers // four_bit.BLOCK)

    @property
    def widths(self) -> list[int]:
        """Of a row's parts: the codes, and the scales or else their codes, their own scales and their offset."""
        nested = [-(-self._blocks // 4), -(-self._blocks // _SCALES_PER_BLOCK), 1]
        return [self._blocks * four_bit.BLOCK // 8, *(nested if self.double_quant else [self._blocks])]

    def row(self, matrix: torch.Tensor) -> torch.Tensor:
        """Quantises one expert's matrix, on its device."""
        codes, state = four_bit.quantise(_padded(matrix.to(self.dtype), four_bit.BLOCK), self)
        parts = [codes, state.absmax, *([state.state2.absmax, state.offset] if self.double_quant else [])]
        return torch.cat([_padded(part.flatten().view(torch.uint8), 4).flatten() for part in parts]).view(torch.float32)

    def rows(self, matrices: torch.Tensor, device: torch.device) -> torch.Tensor:
        return torch.stack([self.row(matrix.to(device)) for matrix in matrices])

    def expand(
        self, rows: torch.Tensor, dtype: torch.dtype, with_: four_bit.Expand = four_bit.expand_each
    ) -> torch.Tensor:
        """The matrices of the experts whose `rows` these are, in one launch."""
        from bitsandbytes.functional import QuantState, create_dynamic_map, get_4bit_type

        if (device := rows.device) not in self._tables:
            self._tables[device] = get_4bit_type(self.quant_type, device=device), create_dynamic_map().to(device)
        values, scale_values = self._tables[device]
        codes, scales, *nested = rows.detach().split(self.widths, dim=1)
        if nested:
            factors, offsets = nested
            scales = scale_values[scales.contiguous().view(torch.uint8)[:, : self._blocks].int()]
            scales = scales * factors.repeat_interleave(_SCALES_PER_BLOCK, dim=1)[:, : self._blocks] + offsets
        shape = torch.Size((scales.numel(), four_bit.BLOCK))
        state = QuantState(scales.contiguous().view(-1), shape, values, four_bit.BLOCK, self.quant_type, dtype)
        (blocks,) = with_([(codes.contiguous().view(torch.uint8).view(-1, 1), state)], dtype)
        return blocks.view(len(rows), -1)[:, : self.numbers].unflatten(1, self.shape).contiguous()


def _padded(numbers: torch.Tensor, multiple: int) -> torch.Tensor:
    """As rows of `multiple`, with zeros at the end."""
    return functional.pad(numbers.flatten(), (0, -numbers.numel() % multiple)).view(-1, multiple)


def packing_of(matrices: torch.Tensor, dtype: torch.dtype, settings: four_bit.Settings) -> Packing:
    return Packing(tuple(matrices.shape[1:]), dtype, settings.quant_type, settings.double_quant)


def packings(module: Any) -> dict[str, Packing]:
    """By the names of a module's weights that are packed experts, if it has any."""
    found: dict[str, Packing] = vars(module).get("packings", {})
    return found


def of(model: Any) -> dict[nn.Parameter, Packing]:
    return {getattr(m, name): packing for m in model.modules() for name, packing in packings(m).items()}


@torch.no_grad()
def pack(model: Any, spec: Model, device: torch.device, *, loaded: bool) -> None:
    """For a model that transformers has not quantised. Unless it is `loaded`, the rows are yet to be written."""
    for experts in filter(architectures.is_experts, model.modules()):
        experts.packings = {}
        for name in architectures.expert_matrices(experts):
            dense = getattr(experts, name)
            packing = experts.packings[name] = packing_of(dense, dense.dtype, spec)
            rows = dense.new_empty(len(dense), sum(packing.widths), dtype=torch.float32)
            if loaded:
                rows.copy_(packing.rows(dense, device))
            setattr(experts, name, nn.Parameter(rows, requires_grad=False))


def unpack(model: Any, dtype: torch.dtype) -> None:
    """Makes transformers' own experts of them again."""
    for weight, packing in of(model).items():
        weight.data = packing.expand(weight, dtype)
    for experts in filter(packings, model.modules()):
        del experts.packings, experts.forward


@contextmanager
def in_their_shapes(model: Any) -> Iterator[None]:
    """peft shapes an adapter like its weight. The stand-ins take no memory."""
    held = {weight: (weight.data, packing) for weight, packing in of(model).items()}
    for weight, (rows, packing) in held.items():
        weight.data = rows.new_zeros((), dtype=packing.dtype).expand(len(rows), *packing.shape)
    try:
        yield
    finally:
        for weight, (rows, _) in held.items():
            weight.data = rows
