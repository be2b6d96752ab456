"""Optimizer steps for bfloat16 weights, with stochastic rounding.

bfloat16 has 8 bits of precision, so rounding to the nearest drops any update below 1/512 of its weight: at a learning
rate of 1e-5, most of them. Adam's second moment, which moves by a thousandth, would stand still too. Here a step is
taken in float32, a piece at a time, and rounded up or down by chance, so that it is right on average.

The chances follow from a key and the place in the tensor. So ranks stay equal, and a resumed run finds the same bits.
"""

from collections.abc import Callable
from typing import Any

import torch

# The factors of MurmurHash3's finaliser, as signed numbers.
FACTORS = (-2048144789, -1028477387)
# Small enough for a processor's cache, or large enough to keep a GPU busy.
PIECE = {"cpu": 1 << 16, "cuda": 1 << 22}

Slots = dict[str, torch.Tensor]
# Takes a weight, its gradient, its state (none for SGD), its parameter group and the key.
Update = Callable[[torch.Tensor, torch.Tensor, Slots, dict[str, Any], int], None]


def wrapped(key: int) -> int:
    """As a signed number of 32 bits."""
    return (key + (1 << 31)) % (1 << 32) - (1 << 31)


def _noise(key: int, like: torch.Tensor) -> torch.Tensor:
    """32 random bits for each element. An element's own key is `key` plus its place."""
    bits = torch.arange(len(like), dtype=torch.int32, device=like.device).add_(wrapped(key))
    for factor in FACTORS:
        bits.bitwise_xor_((bits >> 16).bitwise_and_(0xFFFF)).mul_(factor)
    return bits.bitwise_xor_((bits >> 16).bitwise_and_(0xFFFF))


def _rounded(wide: torch.Tensor, noise: torch.Tensor) -> torch.Tensor:
    """bfloat16 is the upper half of float32, so noise in the lower half carries into it with the right chance."""
    return (noise & 0xFFFF).add_(wide.view(torch.int32)).bitwise_and_(-1 << 16).view(torch.float32)


def rounded(wide: torch.Tensor, key: int) -> torch.Tensor:
    """A vector in float32, moved to numbers that bfloat16 has."""
    return _rounded(wide, _noise(key, wide))


def adamw_settings(group: dict[str, Any]) -> dict[str, Any]:
    """As PyTorch's functions take them."""
    settings = {name: group[name] for name in ("lr", "weight_decay", "eps", "amsgrad", "maximize")}
    return settings | dict(zip(("beta1", "beta2"), group["betas"], strict=True))


def plain_update(weight: torch.Tensor, grad: torch.Tensor, state: Slots, group: dict[str, Any], key: int) -> None:
    tensors = [weight, grad, *([state["exp_avg"], state["exp_avg_sq"]] if state else [])]
    size = PIECE[weight.device.type]
    for start in range(0, weight.numel(), size):
        pieces = [tensor.view(-1)[start : start + size] for tensor in tensors]
        wide, noise = [piece.float() for piece in pieces], _noise(key + start, pieces[0])
        if state:
            torch._fused_adamw_(*([piece] for piece in wide), [], [state["step"]], **adamw_settings(group))  # type: ignore[call-overload]
            pieces[2].copy_(_rounded(wide[2], noise >> 8))
            pieces[3].copy_(_rounded(wide[3], noise >> 16))
        else:
            wide[0].sub_(wide[1].add_(wide[0], alpha=group["weight_decay"]), alpha=group["lr"])
        pieces[0].copy_(_rounded(wide[0], noise))
