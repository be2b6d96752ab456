"""`four_bit.Expand` in one Triton launch. bitsandbytes takes three a matrix, and keeps the card waiting."""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl

from tutti_trainer.kernels import pairs
from tutti_trainer.model.four_bit import Packed, expand_each

_BLOCKS_PER_PROGRAM = 64


@triton.jit
def _expand_blocks(
    codes: tl.tensor,
    values: tl.tensor,
    scales: tl.tensor,
    matrix: tl.tensor,
    blocks: tl.tensor,
    inside: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    at = blocks[:, None] * (BLOCK // 2) + tl.arange(0, BLOCK // 2)[None, :]
    both = tl.load(codes + at, inside[:, None], 0).to(tl.int32)
    # A byte's upper half is the earlier number.
    numbers = tl.interleave(tl.load(values + (both >> 4)), tl.load(values + (both & 15))) * scales[:, None]
    tl.store(matrix + blocks[:, None] * BLOCK + tl.arange(0, BLOCK)[None, :], numbers, inside[:, None])


@triton.jit
def _expand(
    codes: tl.tensor,
    values: tl.tensor,
    scales: tl.tensor,
    scale_values: tl.tensor,
    scale_scales: tl.tensor,
    scale_offsets: tl.tensor,
    matrices: tl.tensor,
    counts: tl.tensor,
    COUNT: tl.constexpr,
    BLOCK: tl.constexpr,
    SCALE_BLOCK: tl.constexpr,
    BLOCKS: tl.constexpr,
) -> None:
    """The tables of values serve all matrices. The other arguments are tuples, and `counts` are of blocks."""
    blocks = tl.program_id(0).to(tl.int64) * BLOCKS + tl.arange(0, BLOCKS)
    for n in tl.static_range(COUNT):
        if tl.program_id(0) * BLOCKS < counts[n]:
            inside = blocks < counts[n]
            scale = tl.load(scales[n] + blocks, inside, 0)
            if SCALE_BLOCK:
                factor = tl.load(scale_scales[n] + blocks // SCALE_BLOCK, inside, 0.0)
                scale = tl.load(scale_values + scale.to(tl.int32)) * factor + tl.load(scale_offsets[n])
            _expand_blocks(codes[n], values, scale, matrices[n], blocks, inside, BLOCK)


def expand(packed: Sequence[Packed], dtype: torch.dtype) -> Sequence[torch.Tensor]:
    first, columns = packed[0][1], []
    block, nested = first.blocksize, first.nested
    for codes, state in packed:
        count, rest = divmod(state.shape.numel(), block)
        # The kernel takes only whole blocks.
        if rest:
            return expand_each(packed, dtype)
        inner = (state.state2.absmax, state.offset) if nested else (None, None)
        as_bytes = codes if codes.dtype == torch.uint8 else codes.view(torch.uint8)
        columns.append((as_bytes, state.absmax, *inner, count))
    all_codes, scales, scale_scales, offsets, counts = zip(*columns, strict=True)
    matrices = tuple(pairs.empty(all_codes[0], [state.shape for _, state in packed], dtype))
    of_scales = (first.state2.code, scale_scales, offsets) if nested else (None, None, None)
    sizes = (len(packed), block, first.state2.blocksize if nested else 0, _BLOCKS_PER_PROGRAM)
    grid = (-(-max(counts) // _BLOCKS_PER_PROGRAM),)
    _expand[grid](all_codes, first.code, scales, *of_scales, matrices, counts, *sizes)
    return matrices
