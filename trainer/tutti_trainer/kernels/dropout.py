"""Dropout whose mask follows from the step and the text, and so not from ranks, micro-batches or shared prefixes.

Each token has a key, a hash of the step's seed and of its example up to there, and each input of a layer has a random
one. A value is dropped where the two keys' product, which wraps round at 32 bits, is among the lowest. No mask is kept.
"""

from typing import NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray


class Mask(NamedTuple):
    """The keys are odd, which makes their product uniform."""

    rows: torch.Tensor
    columns: torch.Tensor
    threshold: int

    def kept(self) -> torch.Tensor:
        return torch.outer(self.rows, self.columns) >= self.threshold


def threshold(rate: float) -> int:
    return int(rate * (1 << 32)) - (1 << 31)


def _mixed(bits: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's output function."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def token_keys(ids: NDArray[np.int32], seed: int) -> NDArray[np.int32]:
    placed = np.arange(len(ids), dtype=np.uint64) << np.uint64(32) | ids.astype(np.uint64)
    history = np.cumsum(_mixed(_mixed(placed) + np.uint64(seed)), dtype=np.uint64)
    return (_mixed(history).astype(np.uint32) | np.uint32(1)).view(np.int32)


def column_keys(width: int, layer: int) -> NDArray[np.int32]:
    # No step has this seed.
    return token_keys(np.full(width, layer, dtype=np.int32), 1 << 32)


class CurrentKeys:
    """Hands the micro-batch's token keys to the layers, whose callers pass them nothing but their input."""

    def __init__(self) -> None:
        self.keys: torch.Tensor | None = None

    def of(self, inputs: torch.Tensor) -> torch.Tensor:
        if self.keys is not None and len(self.keys) == len(inputs):
            return self.keys
        # An expert or the head sees only some of the tokens, and which is not known here.
        return torch.randint(-(1 << 31), 1 << 31, (len(inputs),), dtype=torch.int32, device=inputs.device) | 1


class Products(Protocol):
    """The three products of a LoRA layer that dropout takes part in. `down` is the layer's matrix A."""

    def project(self, inputs: torch.Tensor, down: torch.Tensor, scale: float, mask: Mask | None) -> torch.Tensor:
        """scale * dropout(inputs) @ down.T, in the format of `inputs`."""

    def gradients(
        self, inputs: torch.Tensor, down: torch.Tensor, scale: float, mask: Mask | None, grad: torch.Tensor, both: bool
    ) -> tuple[torch.Tensor, torch.Tensor | None]:
        """Those of `project` for `down`, and with `both` for `inputs`."""


class PlainProducts:
    def project(self, inputs: torch.Tensor, down: torch.Tensor, scale: float, mask: Mask | None) -> torch.Tensor:
        dropped = inputs * mask.kept() if mask else inputs
        return (dropped @ down.to(inputs.dtype).T).mul_(scale)

    def gradients(
        self, inputs: torch.Tensor, down: torch.Tensor, scale: float, mask: Mask | None, grad: torch.Tensor, both: bool
    ) -> tuple[torch.Tensor, torch.Tensor | None]:
        grad = grad * scale
        kept = mask.kept() if mask else None
        grad_down = grad.T @ (inputs if kept is None else inputs * kept)
        if not both:
            return grad_down, None
        grad_inputs = grad @ down.to(inputs.dtype)
        return grad_down, grad_inputs if kept is None else grad_inputs.mul_(kept)
