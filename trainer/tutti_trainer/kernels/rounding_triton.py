"""`rounding.Update` for AdamW in Triton: one pass over the weight, its gradient and its moments."""

import math
from typing import Any

import torch
import triton
import triton.language as tl

from tutti_trainer.kernels import rounding, simulation

_BLOCK = 2048


@triton.jit
def _rounded(wide: tl.tensor, noise: tl.tensor) -> tl.tensor:
    bits = (wide.to(tl.int32, bitcast=True) + (noise & 0xFFFF)) >> 16
    return bits.to(tl.int16).to(tl.bfloat16, bitcast=True)


@triton.jit(do_not_specialize=["key"])
def _adamw(
    weights: tl.tensor,
    grads: tl.tensor,
    means: tl.tensor,
    squares: tl.tensor,
    steps: tl.tensor,
    count: tl.tensor,
    key: tl.tensor,
    rate: tl.tensor,
    decay: tl.tensor,
    share1: tl.tensor,
    share2: tl.tensor,
    log_beta1: tl.tensor,
    log_beta2: tl.tensor,
    epsilon: tl.tensor,
    FIRST: tl.constexpr,
    SECOND: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = at < count
    weight, grad = tl.load(weights + at, inside).to(tl.float32), tl.load(grads + at, inside).to(tl.float32)
    mean, square = tl.load(means + at, inside).to(tl.float32), tl.load(squares + at, inside).to(tl.float32)
    mean += share1 * (grad - mean)
    square += share2 * (grad * grad - square)
    step = tl.load(steps)
    spread = tl.sqrt(square / (1 - tl.exp(step * log_beta2))) + epsilon
    weight -= rate * decay * weight + rate / (1 - tl.exp(step * log_beta1)) * mean / spread

    noise = (at + key).to(tl.int32)
    noise = (noise ^ ((noise >> 16) & 0xFFFF)) * FIRST
    noise = (noise ^ ((noise >> 16) & 0xFFFF)) * SECOND
    noise = noise ^ ((noise >> 16) & 0xFFFF)
    tl.store(weights + at, _rounded(weight, noise), inside)
    tl.store(means + at, _rounded(mean, noise >> 8), inside)
    tl.store(squares + at, _rounded(square, noise >> 16), inside)


def update(weight: torch.Tensor, grad: torch.Tensor, state: rounding.Slots, group: dict[str, Any], key: int) -> None:
    # FSDP's offload keeps the weights on the host.
    if not state or not simulation.is_gpu(weight.device):
        rounding.plain_update(weight, grad, state, group, key)
        return
    tensors = (weight, grad, state["exp_avg"], state["exp_avg_sq"], state["step"])
    # float32 would lose most digits of 1 - beta.
    shares = [1.0 - beta for beta in group["betas"]]
    logs = [math.log(max(beta, 1e-30)) for beta in group["betas"]]
    settings = (float(group["lr"]), float(group["weight_decay"]), *shares, *logs, float(group["eps"]))
    kernel = _adamw[(triton.cdiv(weight.numel(), _BLOCK),)]
    kernel(*tensors, weight.numel(), rounding.wrapped(key), *settings, *rounding.FACTORS, _BLOCK)
