"""A mixture's experts in the products' format, with their adapters as thin products.

peft adds an adapter into a copy of all the experts' weights in every pass, keeps that, and takes its whole gradient.
"""

from functools import partial
from typing import Any

import torch
from peft.tuners.lora import ParamWrapper
from torch.nn import functional
from transformers.integrations import moe

from tutti_trainer.kernels.layers import with_global
from tutti_trainer.model import architectures
from tutti_trainer.model.precision import compute_dtype

# A grouped product wants rows of a multiple of 16 bytes.
_RANK_MULTIPLE = 8
_LINEAR_BY_LOOP = with_global(moe._grouped_linear, "_grouped_mm", torch.ops.transformers.grouped_mm_fallback)


def install(model: Any) -> None:
    adapters: dict[Any, list[Any]] = {module: [] for module in model.modules() if architectures.is_experts(module)}
    for wrapper in model.modules():
        of_experts = isinstance(wrapper, ParamWrapper) and wrapper.get_base_layer() in adapters
        if of_experts and wrapper.num_experts > 1:
            adapters[wrapper.get_base_layer()].append(wrapper)
            wrapper.forward = wrapper.base_layer.__call__
    for experts, wrappers in adapters.items():
        forward = with_global(moe.grouped_mm_experts_forward, "_grouped_linear", partial(_product, wrappers))
        experts.forward = partial(forward, experts)


def _linear(inputs: torch.Tensor, weight: torch.Tensor, offsets: torch.Tensor, *rest: Any) -> torch.Tensor:
    """transformers takes an MI200 or MI300 for a Hopper, but ROCm has no grouped product before PyTorch 2.9."""
    linear = _LINEAR_BY_LOOP if torch.version.hip and torch.__version__ < "2.9" else moe._grouped_linear
    outputs: torch.Tensor = linear(inputs, weight, offsets, *rest)
    return outputs


def _product(
    wrappers: list[Any],
    inputs: torch.Tensor,
    weight: torch.Tensor,
    offsets: torch.Tensor,
    bias: torch.Tensor | None = None,
    is_transposed: bool = False,
) -> torch.Tensor:
    """`inputs` are sorted by expert, and `offsets` say where each one's end."""
    dtype = compute_dtype(weight)
    inputs = inputs.to(dtype)
    outputs = _linear(inputs, weight.to(dtype), offsets, bias, is_transposed)
    for wrapper in wrappers:
        if wrapper.get_param() is weight:
            name, count = wrapper.active_adapters[0], wrapper.num_experts
            # peft's A has the experts one after another, and its B has them interleaved.
            down = wrapper.lora_A[name].weight.to(dtype).unflatten(0, (count, -1))
            up = wrapper.lora_B[name].weight.to(dtype).unflatten(1, (-1, count)).permute(2, 0, 1)
            spare = -down.shape[1] % _RANK_MULTIPLE
            low = _linear(inputs, functional.pad(down, (0, 0, 0, spare)), offsets)
            added = _linear(low, functional.pad(up, (0, spare)).contiguous(), offsets)
            outputs = outputs.add(added, alpha=wrapper.scaling[name])
    return outputs
