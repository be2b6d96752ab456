"""`joint.Products` in Triton: each launch serves up to three adapters, and reads its wide tensors once.

Adapters are read as they are held, and rounded in registers. Programs write partial sums that PyTorch adds up.
"""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl

from tutti_trainer.kernels.dropout import Mask

# By the size of a number: the rows of a tile, and the rows that a program sums a weight's gradient over.
_ROWS = {2: (64, 256), 4: (64, 64)}
# The columns that a program sums over, of an input and of an output's gradient.
_INPUT_SPAN, _OUTPUT_SPAN = 1024, 512


@triton.jit
def _load(matrix: tl.tensor, rows: tl.tensor, height: tl.tensor, columns: tl.tensor, width: tl.tensor) -> tl.tensor:
    inside = (rows < height)[:, None] & (columns < width)[None, :]
    return tl.load(matrix + rows[:, None] * width + columns[None, :], inside, 0.0)


@triton.jit
def _store(
    matrix: tl.tensor, rows: tl.tensor, height: tl.tensor, columns: tl.tensor, width: tl.tensor, tile: tl.tensor
) -> None:
    inside = (rows < height)[:, None] & (columns < width)[None, :]
    tl.store(matrix + rows[:, None] * width + columns[None, :], tile, inside)


@triton.jit
def _kept(
    row_bits: tl.tensor, keys: tl.tensor, columns: tl.tensor, threshold: tl.tensor, WIDTH: tl.constexpr
) -> tl.tensor:
    return row_bits[:, None] * tl.load(keys + columns, columns < WIDTH, 0)[None, :] >= threshold


@triton.jit
def _add_projected(total: tl.tensor, values: tl.tensor, kept: tl.tensor, factors: tl.tensor) -> tl.tensor:
    dropped = tl.where(kept, values, tl.zeros_like(values))
    return tl.dot(dropped, tl.trans(factors.to(values.dtype)), total, input_precision="ieee")


@triton.jit(do_not_specialize=["threshold", "tokens"])
def _joint_project(
    inputs: tl.tensor,
    downs: tl.tensor,
    row_keys: tl.tensor,
    column_keys: tl.tensor,
    partial_sums: tl.tensor,
    threshold: tl.tensor,
    scale: tl.tensor,
    tokens: tl.tensor,
    COUNT: tl.constexpr,
    WIDTH: tl.constexpr,
    RANK: tl.constexpr,
    RANKS: tl.constexpr,
    SPAN: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    part, ranks = tl.program_id(1), tl.arange(0, RANKS)
    row_bits = tl.load(row_keys + rows, rows < tokens, 0)
    # A loop carries only named values, so each adapter has its lines.
    first = tl.zeros((ROWS, RANKS), tl.float32)
    second = tl.zeros((ROWS, RANKS), tl.float32)
    third = tl.zeros((ROWS, RANKS), tl.float32)
    for start in range(0, SPAN, COLUMNS):
        columns = part * SPAN + start + tl.arange(0, COLUMNS)
        values = _load(inputs, rows, tokens, columns, WIDTH)
        kept = _kept(row_bits, column_keys, columns, threshold, WIDTH)
        first = _add_projected(first, values, kept, _load(downs[0], ranks, RANK, columns, WIDTH))
        if COUNT > 1:
            kept = _kept(row_bits, column_keys + WIDTH, columns, threshold, WIDTH)
            second = _add_projected(second, values, kept, _load(downs[1], ranks, RANK, columns, WIDTH))
        if COUNT > 2:
            kept = _kept(row_bits, column_keys + 2 * WIDTH, columns, threshold, WIDTH)
            third = _add_projected(third, values, kept, _load(downs[2], ranks, RANK, columns, WIDTH))
    sums = partial_sums + part.to(tl.int64) * COUNT * tokens * RANK
    _store(sums, rows, tokens, ranks, RANK, first * scale)
    if COUNT > 1:
        _store(sums + tokens * RANK, rows, tokens, ranks, RANK, second * scale)
    if COUNT > 2:
        _store(sums + 2 * tokens * RANK, rows, tokens, ranks, RANK, third * scale)


@triton.jit(do_not_specialize=["tokens"])
def _joint_spread(
    low: tl.tensor,
    ups: tl.tensor,
    biases: tl.tensor,
    outputs: tl.tensor,
    widths: tl.tensor,
    tokens: tl.tensor,
    ADD: tl.constexpr,
    BIASED: tl.constexpr,
    COUNT: tl.constexpr,
    RANK: tl.constexpr,
    RANKS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    columns, ranks = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS), tl.arange(0, RANKS)
    for n in tl.static_range(COUNT):
        if tl.program_id(1) * COLUMNS < widths[n]:
            thin = _load(low + n * tokens * RANK, rows, tokens, ranks, RANK)
            factors = _load(ups[n], columns, widths[n], ranks, RANK).to(thin.dtype)
            tile = tl.dot(thin, tl.trans(factors), input_precision="ieee")
            if BIASED:
                tile += tl.load(biases[n] + columns, columns < widths[n], 0.0).to(tl.float32)[None, :]
            if ADD:
                tile += _load(outputs[n], rows, tokens, columns, widths[n]).to(tl.float32)
            _store(outputs[n], rows, tokens, columns, widths[n], tile)


@triton.jit(do_not_specialize=["tokens"])
def _joint_up_gradients(
    grads: tl.tensor,
    ups: tl.tensor,
    low: tl.tensor,
    low_sums: tl.tensor,
    weight_sums: tl.tensor,
    widths: tl.tensor,
    weights: tl.tensor,
    tokens: tl.tensor,
    COUNT: tl.constexpr,
    RANK: tl.constexpr,
    RANKS: tl.constexpr,
    SPAN: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    block, part = tl.program_id(0).to(tl.int64), tl.program_id(1)
    rows, ranks = block * ROWS + tl.arange(0, ROWS), tl.arange(0, RANKS)
    up_sums = weight_sums + block * weights
    for n in tl.static_range(COUNT):
        total = tl.zeros((ROWS, RANKS), tl.float32)
        if part * SPAN < widths[n]:
            thin = _load(low + n * tokens * RANK, rows, tokens, ranks, RANK)
            for start in range(0, SPAN, COLUMNS):
                columns = part * SPAN + start + tl.arange(0, COLUMNS)
                tile = _load(grads[n], rows, tokens, columns, widths[n])
                factors = _load(ups[n], columns, widths[n], ranks, RANK).to(tile.dtype)
                total = tl.dot(tile, factors, total, input_precision="ieee")
                _store(up_sums, columns, widths[n], ranks, RANK, tl.dot(tl.trans(tile), thin, input_precision="ieee"))
        _store(low_sums + (part.to(tl.int64) * COUNT + n) * tokens * RANK, rows, tokens, ranks, RANK, total)
        up_sums += widths[n] * RANK


@triton.jit
def _add_gradients(
    total: tl.tensor,
    spread: tl.tensor,
    values: tl.tensor,
    kept: tl.tensor,
    thin: tl.tensor,
    factors: tl.tensor,
    BOTH: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    total = tl.dot(tl.trans(thin), tl.where(kept, values, tl.zeros_like(values)), total, input_precision="ieee")
    if BOTH:
        spread += tl.where(kept, tl.dot(thin, factors, input_precision="ieee"), 0.0)
    return total, spread


@triton.jit(do_not_specialize=["threshold", "tokens"])
def _joint_down_gradients(
    inputs: tl.tensor,
    downs: tl.tensor,
    row_keys: tl.tensor,
    column_keys: tl.tensor,
    grad_low: tl.tensor,
    weight_sums: tl.tensor,
    grad_inputs: tl.tensor,
    threshold: tl.tensor,
    scale: tl.tensor,
    weights: tl.tensor,
    tokens: tl.tensor,
    BOTH: tl.constexpr,
    ADD: tl.constexpr,
    COUNT: tl.constexpr,
    WIDTH: tl.constexpr,
    RANK: tl.constexpr,
    RANKS: tl.constexpr,
    SPAN: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    block, ranks = tl.program_id(0).to(tl.int64), tl.arange(0, RANKS)
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    first = tl.zeros((RANKS, COLUMNS), tl.float32)
    second = tl.zeros((RANKS, COLUMNS), tl.float32)
    third = tl.zeros((RANKS, COLUMNS), tl.float32)
    first_down = _load(downs[0], ranks, RANK, columns, WIDTH).to(inputs.dtype.element_ty)
    if COUNT > 1:
        second_down = _load(downs[1], ranks, RANK, columns, WIDTH).to(inputs.dtype.element_ty)
    if COUNT > 2:
        third_down = _load(downs[2], ranks, RANK, columns, WIDTH).to(inputs.dtype.element_ty)
    for start in range(0, SPAN, ROWS):
        rows = block * SPAN + start + tl.arange(0, ROWS)
        row_bits = tl.load(row_keys + rows, rows < tokens, 0)
        values = _load(inputs, rows, tokens, columns, WIDTH)
        spread = tl.zeros((ROWS, COLUMNS), tl.float32)
        kept = _kept(row_bits, column_keys, columns, threshold, WIDTH)
        thin = _load(grad_low, rows, tokens, ranks, RANK)
        first, spread = _add_gradients(first, spread, values, kept, thin, first_down, BOTH)
        if COUNT > 1:
            kept = _kept(row_bits, column_keys + WIDTH, columns, threshold, WIDTH)
            thin = _load(grad_low + tokens * RANK, rows, tokens, ranks, RANK)
            second, spread = _add_gradients(second, spread, values, kept, thin, second_down, BOTH)
        if COUNT > 2:
            kept = _kept(row_bits, column_keys + 2 * WIDTH, columns, threshold, WIDTH)
            thin = _load(grad_low + 2 * tokens * RANK, rows, tokens, ranks, RANK)
            third, spread = _add_gradients(third, spread, values, kept, thin, third_down, BOTH)
        if BOTH:
            spread *= scale
            if ADD:
                spread += _load(grad_inputs, rows, tokens, columns, WIDTH).to(tl.float32)
            _store(grad_inputs, rows, tokens, columns, WIDTH, spread)
    # The matrices A come last in a row of sums.
    sums = weight_sums + (block + 1) * weights - COUNT * RANK * WIDTH
    _store(sums, ranks, RANK, columns, WIDTH, first * scale)
    if COUNT > 1:
        _store(sums + RANK * WIDTH, ranks, RANK, columns, WIDTH, second * scale)
    if COUNT > 2:
        _store(sums + 2 * RANK * WIDTH, ranks, RANK, columns, WIDTH, third * scale)


def _tiles(size: int, tile: int) -> int:
    """triton.cdiv takes the host many times as long."""
    return -(-size // tile)


def _power_of_two(least: int) -> int:
    return max(16, 1 << (least - 1).bit_length())


def _tiling(count: int, rank: int, itemsize: int) -> dict[str, int]:
    """Tiles narrow as the adapters grow, to stay within every card's shared memory."""
    ranks = _power_of_two(rank)
    small = count * ranks * itemsize <= 192 and ranks <= 32
    sizes = {"COUNT": count, "RANK": rank, "RANKS": ranks}
    return sizes | {"COLUMNS": 64 if small else 32, "num_stages": 3 if small and itemsize == 2 else 2}


class TritonJointProducts:
    def project(self, inputs: torch.Tensor, downs: Sequence[torch.Tensor], scale: float, mask: Mask) -> torch.Tensor:
        (tokens, width), rank, (rows, _) = inputs.shape, downs[0].shape[0], _ROWS[inputs.itemsize]
        tiling = _tiling(len(downs), rank, inputs.itemsize)
        span = min(_INPUT_SPAN, _power_of_two(max(width, tiling["COLUMNS"])))
        grid = (_tiles(tokens, rows), _tiles(width, span))
        sums = inputs.new_empty(grid[1], len(downs), tokens, rank)
        tensors = (inputs, tuple(downs), mask.rows, mask.columns, sums)
        _joint_project[grid](*tensors, mask.threshold, scale, tokens, WIDTH=width, SPAN=span, ROWS=rows, **tiling)
        # Naming the format keeps autocast from choosing float32.
        return sums.sum(0, dtype=sums.dtype)

    def spread(
        self,
        low: torch.Tensor,
        ups: Sequence[torch.Tensor],
        biases: Sequence[torch.Tensor],
        outputs: Sequence[torch.Tensor],
        add: bool,
    ) -> None:
        (count, tokens, rank), widths = low.shape, tuple(up.shape[0] for up in ups)
        rows, columns = 256 // low.itemsize, 128
        sizes = {"COUNT": count, "RANK": rank, "RANKS": _power_of_two(rank), "ROWS": rows, "COLUMNS": columns}
        tensors = (low, tuple(ups), tuple(biases) or None, tuple(outputs))
        grid = (_tiles(tokens, rows), _tiles(max(widths), columns))
        _joint_spread[grid](*tensors, widths, tokens, ADD=add, BIASED=bool(biases), **sizes, num_warps=8)

    def gradients(
        self,
        inputs: torch.Tensor,
        downs: Sequence[torch.Tensor],
        ups: Sequence[torch.Tensor],
        scale: float,
        mask: Mask,
        low: torch.Tensor,
        grads: Sequence[torch.Tensor],
        grad_inputs: torch.Tensor | None,
        add: bool,
    ) -> Sequence[torch.Tensor]:
        (count, tokens, rank), widths = low.shape, tuple(up.shape[0] for up in ups)
        (rows, row_span), width = _ROWS[inputs.itemsize], inputs.shape[1]
        sizes = [rank * side for side in (*widths, *[width] * count)]
        blocks, weights = _tiles(tokens, row_span), sum(sizes)
        weight_sums = inputs.new_empty(blocks, weights, dtype=torch.float32)

        tiling = _tiling(1, rank, inputs.itemsize) | {"num_stages": 2, "num_warps": 8}
        span = min(_OUTPUT_SPAN, _power_of_two(max(*widths, tiling["COLUMNS"])))
        parts = _tiles(max(widths), span)
        low_sums = low.new_empty(parts, count, tokens, rank)
        tensors = (tuple(grads), tuple(ups), low, low_sums, weight_sums)
        tiling |= {"COUNT": count, "SPAN": span, "ROWS": row_span}
        _joint_up_gradients[blocks, parts](*tensors, widths, weights, tokens, **tiling)

        tiling = _tiling(count, rank, inputs.itemsize) | {"WIDTH": width, "SPAN": row_span, "ROWS": rows}
        # Several adapters' sums would not fit the registers of four warps.
        tiling["num_warps"] = 8 if count > 1 else 4
        sources = (inputs, tuple(downs), mask.rows, mask.columns, low_sums.sum(0, dtype=low.dtype))
        numbers = (mask.threshold, scale, weights, tokens)
        _joint_down_gradients[blocks, _tiles(width, tiling["COLUMNS"])](
            *sources, weight_sums, grad_inputs, *numbers, BOTH=grad_inputs is not None, ADD=add, **tiling
        )
        flat = weight_sums.sum(0).split_with_sizes(sizes)
        return [*(part.view(rank, width) for part in flat[count:]), *(part.view(-1, rank) for part in flat[:count])]
