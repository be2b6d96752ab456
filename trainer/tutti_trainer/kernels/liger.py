"""Liger's norms, rotary embeddings and gatings, in the forms that `layers` installs."""

import torch
from liger_kernel.ops import geglu, rms_norm, rope, swiglu

from tutti_trainer.kernels.gating import Gating


def norm(inputs: torch.Tensor, weight: torch.Tensor, epsilon: float, offset: float) -> torch.Tensor:
    # Liger would write into the incoming gradient, which a residual connection may still need.
    in_place = False
    casting = "gemma" if offset else "llama"
    normed: torch.Tensor = rms_norm.LigerRMSNormFunction.apply(inputs, weight, epsilon, offset, casting, in_place)
    return normed


def rotate(
    query: torch.Tensor, key: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Overwrites `query` and `key`, which no layer before it keeps."""
    rotated: tuple[torch.Tensor, torch.Tensor] = rope.LigerRopeFunction.apply(query, key, cos, sin)
    return rotated


def gating(activation: str) -> Gating:
    if activation == "silu":
        return Gating(lambda gate, up: swiglu.swiglu_forward(gate, up)[2], swiglu.swiglu_backward)
    return Gating(lambda gate, up: geglu.geglu_forward(gate, up)[2], geglu.geglu_backward)
