"""Times two ways to do the same work at start-up, where only the card can tell which is faster."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from tutti_trainer.data.encode import Tokens
from tutti_trainer.kernels import pairs
from tutti_trainer.kernels.batch import collate

# The first round warms up. The others have sizes that it lacks, as a run's steps do, so planning anew for each counts.
_ROUNDS = 4
_ROW_TOKENS, _PRODUCT_TOKENS = 4000, 4000
# As between a model's layers, several calls in a row have the same sizes.
_ATTENTION_CALLS = 16


def seconds(work: Callable[[], object], device: torch.device) -> float:
    torch.cuda.synchronize(device)
    began = time.perf_counter()
    work()
    torch.cuda.synchronize(device)
    return time.perf_counter() - began


def _wins(ways: Callable[[int], list[Callable[[], object]]], device: torch.device) -> bool:
    """`ways` gives a round's work, done in the new way and in the usual one. A simulated GPU takes the new way."""
    if device.type != "cuda":
        return True
    new, usual = np.sum([[seconds(work, device) for work in ways(number)] for number in range(_ROUNDS)][1:], axis=0)
    return bool(new < usual)


def paired_products_win(shape: tuple[int, int], dtype: torch.dtype, device: torch.device) -> bool:
    """`shape` is that of each matrix."""

    def ways(number: int) -> list[Callable[[], object]]:
        def random(*sizes: int) -> torch.Tensor:
            return torch.randn(sizes, dtype=dtype, device=device, generator=torch.Generator(device))

        tokens = _PRODUCT_TOKENS + 9 * number
        x, matrices, outputs = (
            random(tokens, shape[1]),
            random(2, *shape).unbind(),
            random(2, tokens, shape[0]).unbind(),
        )
        # In the other order the matrices are no pair.
        return [partial(pairs.add_products, outputs, x, order) for order in (matrices, matrices[::-1])]

    return _wins(ways, device)


def attention_wins(
    new: Callable[..., Any], usual: Callable[..., Any], heads: tuple[int, int], width: int, device: torch.device
) -> bool:
    """Forward and backward, on a long example and some short ones. `heads` are those of queries and of keys."""

    def ways(number: int) -> list[Callable[[], object]]:
        rows = [np.zeros(length, dtype=np.int32) for length in (_ROW_TOKENS + 9 * number, *[50] * number)]
        batch = collate([[Tokens(row, row < 0)] for row in rows], device, padded=False)
        options: dict[str, Any] = {"dtype": torch.bfloat16, "device": device, "generator": torch.Generator(device)}
        shapes = [(1, batch.ids.shape[1], count, width) for count in (*heads, heads[1])]
        states = [torch.randn(shape, **options).transpose(1, 2).requires_grad_() for shape in shapes]

        def work(attend: Callable[..., Any]) -> None:
            for _ in range(_ATTENTION_CALLS):
                attended = attend(None, *states, None, spans=batch.spans)[0]
                torch.autograd.grad(attended, states, attended.detach())

        return [partial(work, new), partial(work, usual)]

    return _wins(ways, device)
