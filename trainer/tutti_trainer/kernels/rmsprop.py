"""PyTorch's RMSprop, for a rank's part of a weight, with stochastic rounding where that is in bfloat16."""

from typing import Any

import torch
from torch.optim.rmsprop import rmsprop

from tutti_trainer.kernels import rounding

NAME = "rmsprop"
_SETTINGS = ("lr", "alpha", "eps", "weight_decay", "momentum", "centered")


def update(weight: torch.Tensor, grad: torch.Tensor, state: rounding.Slots, group: dict[str, Any], key: int) -> None:
    size, settings = rounding.PIECE[weight.device.type], {name: group[name] for name in _SETTINGS}
    for start in range(0, weight.numel(), size):
        pieces = [tensor.view(-1)[start : start + size] for tensor in (weight, grad, state["square_avg"])]
        wide = [piece.float() for piece in pieces]
        # It counts steps, and never reads the count.
        rmsprop([wide[0]], [wide[1]], [wide[2]], [], [], [torch.zeros(())], foreach=False, **settings)
        if weight.dtype == torch.bfloat16:
            pieces[0].copy_(rounding.rounded(wide[0], key + start))
            pieces[2].copy_(rounding.rounded(wide[2], key + start + (1 << 30)))
