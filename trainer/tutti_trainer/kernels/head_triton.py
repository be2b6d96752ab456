"""`head.CrossEntropy` in Triton: two reads and one write of the logits, in their own format."""

import torch
import triton
import triton.language as tl

from tutti_trainer.kernels.head import Chunk

_BLOCK = 8192


@triton.jit
def _capped(values: tl.tensor, CAP: tl.constexpr) -> tl.tensor:
    """CAP * tanh(values / CAP). Not every backend has a tanh."""
    if CAP > 0:
        values = CAP * (2 * tl.sigmoid(values * (2 / CAP)) - 1)
    return values


@triton.jit
def _cross_entropy(
    logits: tl.tensor,
    targets: tl.tensor,
    picked: tl.tensor,
    log_sums: tl.tensor,
    WORDS: tl.constexpr,
    CAP: tl.constexpr,
    GRADIENT: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    logits += row * WORDS
    target = tl.load(targets + row)
    wanted = _capped(tl.load(logits + target).to(tl.float32), CAP)
    # Starting from a real logit keeps infinities out of the subtractions.
    largest = wanted
    total = tl.zeros_like(wanted)
    for start in range(0, WORDS, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        values = _capped(tl.load(logits + columns, columns < WORDS, 0.0).to(tl.float32), CAP)
        values = tl.where(columns < WORDS, values, float("-inf"))
        larger = tl.maximum(largest, tl.max(values))
        total = total * tl.exp(largest - larger) + tl.sum(tl.exp(values - larger))
        largest = larger
    tl.store(picked + row, wanted - largest)
    tl.store(log_sums + row, tl.log(total))
    if GRADIENT:
        # Every thread must have read the logits before any overwrites them.
        tl.debug_barrier()
        for start in range(0, WORDS, BLOCK):
            columns = start + tl.arange(0, BLOCK)
            values = _capped(tl.load(logits + columns, columns < WORDS, 0.0).to(tl.float32), CAP)
            grad = tl.exp(tl.minimum(values - largest, 0.0)) / total - (columns == target).to(tl.float32)
            if CAP > 0:
                grad *= 1 - (values / CAP) * (values / CAP)
            tl.store(logits + columns, grad, columns < WORDS)


def cross_entropy(logits: torch.Tensor, targets: torch.Tensor, cap: float, gradient: bool) -> Chunk:
    rows, words = logits.shape
    picked = logits.new_empty(rows, 1, dtype=torch.float32)
    log_sums = torch.empty_like(picked)
    block = min(_BLOCK, triton.next_power_of_2(words))
    _cross_entropy[(rows,)](logits, targets, picked, log_sums, words, float(cap), gradient, block, num_warps=16)
    return Chunk(picked, log_sums, logits if gradient else None)
