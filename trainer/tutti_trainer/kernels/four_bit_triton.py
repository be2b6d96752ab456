"""`four_bit.Expand` in one Triton launch. bitsandbytes takes three, and more time on the host than on the card."""

from typing import Any

import torch
import triton
import triton.language as tl

from tutti_trainer.model.four_bit import plain_expand

_BLOCKS_PER_PROGRAM = 64


@triton.jit
def _expand(
    codes: tl.tensor,
    values: tl.tensor,
    scales: tl.tensor,
    scale_values: tl.tensor,
    scale_scales: tl.tensor,
    scale_offset: tl.tensor,
    matrix: tl.tensor,
    count: tl.tensor,
    BLOCK: tl.constexpr,
    SCALE_BLOCK: tl.constexpr,
    BLOCKS: tl.constexpr,
) -> None:
    blocks = tl.program_id(0).to(tl.int64) * BLOCKS + tl.arange(0, BLOCKS)
    inside = blocks * BLOCK < count
    scale = tl.load(scales + blocks, inside, 0)
    if SCALE_BLOCK:
        factor = tl.load(scale_scales + blocks // SCALE_BLOCK, inside, 0.0)
        scale = tl.load(scale_values + scale.to(tl.int32)) * factor + tl.load(scale_offset)
    at = blocks[:, None] * (BLOCK // 2) + tl.arange(0, BLOCK // 2)[None, :]
    pairs = tl.load(codes + at, inside[:, None], 0).to(tl.int32)
    # A byte's upper half is the earlier number.
    numbers = tl.interleave(tl.load(values + (pairs >> 4)), tl.load(values + (pairs & 15))) * scale[:, None]
    tl.store(matrix + blocks[:, None] * BLOCK + tl.arange(0, BLOCK)[None, :], numbers, inside[:, None])


def expand(codes: torch.Tensor, state: Any, dtype: torch.dtype) -> torch.Tensor:
    count = state.shape.numel()
    # The kernel takes only whole blocks.
    if count % state.blocksize:
        return plain_expand(codes, state, dtype)
    matrix = codes.new_empty(state.shape, dtype=dtype)
    inner = (state.state2.code, state.state2.absmax, state.offset) if state.nested else (None, None, None)
    sizes = (state.blocksize, state.state2.blocksize if state.nested else 0, _BLOCKS_PER_PROGRAM)
    grid = (triton.cdiv(count, state.blocksize * _BLOCKS_PER_PROGRAM),)
    _expand[grid](codes.view(torch.uint8), state.code, state.absmax, *inner, matrix, count, *sizes)
    return matrix
