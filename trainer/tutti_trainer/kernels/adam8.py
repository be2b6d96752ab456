"""AdamW with its moments in 8 bits, by bitsandbytes' blockwise step. Nothing is paged.

A block never crosses a row of the weight. So any split of the rows over ranks gives the same blocks, a checkpoint
loads under any layout, and a rare token's embedding does not share its scale with a frequent one's.
"""

import functools
from typing import Any

import torch
from torch.nn import functional

from tutti_trainer.kernels import rounding
from tutti_trainer.parallel.strategies import local
from tutti_trainer.spec.limits import ADAM8_BLOCK

NAME = "adamw_8bit"
# Each moment's codes and its blocks' scales, by the name that PyTorch gives the moment.
_SLOTS = {"exp_avg": ("mean_codes", "mean_scales"), "exp_avg_sq": ("square_codes", "square_scales")}
SLOTS = [slot for pair in _SLOTS.values() for slot in pair]


def suits(weight: torch.Tensor) -> bool:
    """Rows that fill less than half of a block would gain nothing."""
    splits_rows = any(placement.is_shard(weight.ndim - 1) for placement in getattr(weight, "placements", ()))
    return weight.ndim > 1 and 2 * weight.shape[-1] >= ADAM8_BLOCK and not splits_rows


def blank(slot: str, weight: torch.Tensor) -> torch.Tensor:
    """One of SLOTS before the first step, sharded as the weight is."""
    blocks = -(-weight.shape[-1] // ADAM8_BLOCK)
    width, dtype = (blocks * ADAM8_BLOCK, torch.uint8) if slot.endswith("codes") else (blocks, torch.float32)
    part = local(weight).new_zeros((*local(weight).shape[:-1], width), dtype=dtype)
    sharded: Any = weight
    if not hasattr(sharded, "placements"):
        return part
    from torch.distributed.tensor import DTensor

    like = torch.empty((*weight.shape[:-1], width), device="meta")
    whole = DTensor.from_local(part, sharded.device_mesh, sharded.placements, shape=like.shape, stride=like.stride())
    # Under FSDP's offload the weight is on the host, and its mesh on the cards.
    return whole.to(part.device)


@functools.cache
def _code(moment: str, device: torch.device) -> torch.Tensor:
    from bitsandbytes.functional import create_dynamic_map

    code: torch.Tensor = create_dynamic_map(signed=moment == "exp_avg")
    return code.to(device)


def _rows(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.view(-1, tensor.shape[-1])


def _in_blocks(rows: torch.Tensor) -> torch.Tensor:
    """In float32, filled up with zeros. It is `rows` itself if that changes nothing."""
    missing = -rows.shape[-1] % ADAM8_BLOCK
    return functional.pad(rows.float(), (0, missing)) if missing else rows.float()


def start(weight: torch.Tensor, state: rounding.Slots) -> None:
    """Gives `state` its slots. Plain moments in it, from a checkpoint, are quantised."""
    from bitsandbytes.functional import quantize_blockwise

    # The library wants a number, which would wait for the card if it were there.
    state["step"] = state.get("step", torch.zeros(())).cpu()
    for moment, (codes, scales) in _SLOTS.items():
        if codes not in state:
            state[codes], state[scales] = blank(codes, weight), blank(scales, weight)
        if (plain := state.pop(moment, None)) is not None and local(plain).numel():
            into = {"out": local(state[codes]), "absmax": local(state[scales]).view(-1)}
            rows = _in_blocks(_rows(local(plain)))
            quantize_blockwise(rows, _code(moment, rows.device), blocksize=ADAM8_BLOCK, **into)


def update(weight: torch.Tensor, grad: torch.Tensor, state: rounding.Slots, group: dict[str, Any], key: int) -> None:
    """A `rounding.Update` for weights of any format. The step is taken in float32, a few rows at a time."""
    from bitsandbytes.functional import optimizer_update_8bit_blockwise

    width, (beta1, beta2) = weight.shape[-1], group["betas"]
    count = max(1, rounding.PIECE[weight.device.type] // width)
    settings = {"beta1": beta1, "beta2": beta2, "beta3": 0.0, "alpha": 0.0, "step": int(state["step"])}
    settings |= {name: group[name] for name in ("lr", "eps", "weight_decay")}
    settings |= {"qmap1": _code("exp_avg", weight.device), "qmap2": _code("exp_avg_sq", weight.device)}
    pieces = (_rows(tensor).split(count) for tensor in (weight, grad, *(state[slot] for slot in SLOTS)))
    for number, (rows, grads, means, mean_scales, squares, square_scales) in enumerate(zip(*pieces, strict=True)):
        wide, scales = _in_blocks(rows), {"absmax1": mean_scales.view(-1), "absmax2": square_scales.view(-1)}
        optimizer_update_8bit_blockwise("adam", _in_blocks(grads), wide, means, squares, **scales, **settings)
        if rows.dtype == torch.bfloat16:
            rows.copy_(rounding.rounded(wide[:, :width].flatten(), key + number * count * width).view_as(rows))
        elif wide is not rows:
            rows.copy_(wide[:, :width])
