"""`dropout.Products` in Triton: one pass over the layer's input each way, with the mask made in registers.

Programs write partial sums that PyTorch adds up. Atomic additions would not repeat exactly.
"""

import torch
import triton
import triton.language as tl

from tutti_trainer.kernels.dropout import Mask, PlainProducts

# A program holds a whole tile of ranks, and larger ones would not fit its registers.
_LARGEST_RANK = 256
# What one program covers. These give a 2,000-token micro-batch of an 8B model more programs than a card has cores.
_COLUMNS_PER_PROGRAM = 1024
_ROWS_PER_PROGRAM = 256


@triton.jit(do_not_specialize=["threshold", "tokens"])
def _project(
    inputs: tl.tensor,
    down: tl.tensor,
    row_keys: tl.tensor,
    column_keys: tl.tensor,
    partial_sums: tl.tensor,
    threshold: tl.tensor,
    scale: tl.tensor,
    tokens: tl.tensor,
    WIDTH: tl.constexpr,
    RANK: tl.constexpr,
    SPAN: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    RANKS: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    part = tl.program_id(1)
    ranks = tl.arange(0, RANKS)
    row_bits = tl.load(row_keys + rows, rows < tokens, 0)
    total = tl.zeros((ROWS, RANKS), tl.float32)
    for start in range(0, SPAN, COLUMNS):
        columns = part * SPAN + start + tl.arange(0, COLUMNS)
        column_bits = tl.load(column_keys + columns, columns < WIDTH, 0)
        inside = (rows < tokens)[:, None] & (columns < WIDTH)[None, :]
        values = tl.load(inputs + rows[:, None] * WIDTH + columns[None, :], inside, 0.0)
        kept = row_bits[:, None] * column_bits[None, :] >= threshold
        values = tl.where(kept, values, tl.zeros_like(values))
        in_down = (columns < WIDTH)[:, None] & (ranks < RANK)[None, :]
        factors = tl.load(down + ranks[None, :] * WIDTH + columns[:, None], in_down, 0.0).to(values.dtype)
        total = tl.dot(values, factors, total, input_precision=PRECISION)
    at = (part.to(tl.int64) * tokens + rows[:, None]) * RANK + ranks[None, :]
    tl.store(partial_sums + at, total * scale, (rows < tokens)[:, None] & (ranks < RANK)[None, :])


@triton.jit(do_not_specialize=["threshold", "tokens"])
def _gradients(
    inputs: tl.tensor,
    down: tl.tensor,
    row_keys: tl.tensor,
    column_keys: tl.tensor,
    grad: tl.tensor,
    partial_sums: tl.tensor,
    grad_inputs: tl.tensor,
    threshold: tl.tensor,
    scale: tl.tensor,
    tokens: tl.tensor,
    BOTH: tl.constexpr,
    WIDTH: tl.constexpr,
    RANK: tl.constexpr,
    SPAN: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    RANKS: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    part = tl.program_id(0).to(tl.int64)
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    ranks = tl.arange(0, RANKS)
    column_bits = tl.load(column_keys + columns, columns < WIDTH, 0)
    at_down = ranks[:, None] * WIDTH + columns[None, :]
    in_down = (ranks < RANK)[:, None] & (columns < WIDTH)[None, :]
    factors = tl.load(down + at_down, in_down, 0.0).to(inputs.dtype.element_ty)
    total = tl.zeros((RANKS, COLUMNS), tl.float32)
    for start in range(0, SPAN, ROWS):
        rows = part * SPAN + start + tl.arange(0, ROWS)
        row_bits = tl.load(row_keys + rows, rows < tokens, 0)
        kept = row_bits[:, None] * column_bits[None, :] >= threshold
        at = rows[:, None] * WIDTH + columns[None, :]
        inside = (rows < tokens)[:, None] & (columns < WIDTH)[None, :]
        values = tl.load(inputs + at, inside, 0.0)
        in_grad = (rows < tokens)[:, None] & (ranks < RANK)[None, :]
        thin = tl.load(grad + rows[:, None] * RANK + ranks[None, :], in_grad, 0.0)
        total = tl.dot(tl.trans(thin), tl.where(kept, values, tl.zeros_like(values)), total, input_precision=PRECISION)
        if BOTH:
            spread = tl.dot(thin, factors, input_precision=PRECISION) * scale
            tl.store(grad_inputs + at, tl.where(kept, spread, 0.0), inside)
    tl.store(partial_sums + part * RANK * WIDTH + at_down, total * scale, in_down)


def _tiling(inputs: torch.Tensor, down: torch.Tensor) -> dict[str, int | str]:
    """Tiles shrink as ranks and numbers grow, to stay within every card's shared memory."""
    if len(down) > _LARGEST_RANK:
        raise ValueError(f"LoRA's kernels take ranks up to {_LARGEST_RANK}")
    ranks = max(16, triton.next_power_of_2(len(down)))
    small = ranks * inputs.itemsize <= 128
    return {
        "WIDTH": inputs.shape[1],
        "RANK": len(down),
        "RANKS": ranks,
        "ROWS": 64 if small and inputs.itemsize == 2 else 32 if ranks * inputs.itemsize <= 512 else 16,
        "COLUMNS": 64 if small else 32 if ranks * inputs.itemsize <= 512 else 16,
        # Triton would otherwise round float32 to TF32.
        "PRECISION": "ieee",
        "num_warps": 4,
        "num_stages": 3 if small else 2,
    }


class TritonProducts(PlainProducts):
    """Without a mask these are ordinary products, which the vendor's library does best."""

    def project(self, inputs: torch.Tensor, down: torch.Tensor, scale: float, mask: Mask | None) -> torch.Tensor:
        if mask is None or not len(inputs):
            return super().project(inputs, down, scale, mask)
        tokens, width = inputs.shape
        tiling = _tiling(inputs, down)
        span = min(_COLUMNS_PER_PROGRAM, triton.next_power_of_2(width))
        grid = (triton.cdiv(tokens, tiling["ROWS"]), triton.cdiv(width, span))
        sums = inputs.new_empty(grid[1], tokens, len(down))
        keys = (mask.rows, mask.columns)
        _project[grid](inputs, down.contiguous(), *keys, sums, mask.threshold, scale, tokens, SPAN=span, **tiling)
        # Naming the format keeps autocast from choosing float32.
        return sums.sum(0, dtype=sums.dtype)

    def gradients(
        self, inputs: torch.Tensor, down: torch.Tensor, scale: float, mask: Mask | None, grad: torch.Tensor, both: bool
    ) -> tuple[torch.Tensor, torch.Tensor | None]:
        if mask is None or not len(inputs):
            return super().gradients(inputs, down, scale, mask, grad, both)
        tokens, width = inputs.shape
        tiling = _tiling(inputs, down)
        grid = (triton.cdiv(tokens, _ROWS_PER_PROGRAM), triton.cdiv(width, tiling["COLUMNS"]))
        sums = inputs.new_empty(grid[0], *down.shape, dtype=torch.float32)
        grad_inputs = torch.empty_like(inputs) if both else None
        tensors = (inputs, down.contiguous(), mask.rows, mask.columns, grad, sums, grad_inputs)
        _gradients[grid](*tensors, mask.threshold, scale, tokens, BOTH=both, SPAN=_ROWS_PER_PROGRAM, **tiling)
        return sums.sum(0), grad_inputs
