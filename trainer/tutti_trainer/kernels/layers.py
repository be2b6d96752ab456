"""Finds a model's norms, rotary embeddings and gated MLPs, and gives them other forward passes.

Only the modules of this model change, and their parameters stay where they are.
"""

import inspect
import types
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from tutti_trainer.kernels import gating, lora

Norm = Callable[[torch.Tensor, torch.Tensor, float, float], torch.Tensor]
Rotate = Callable[[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor], tuple[torch.Tensor, torch.Tensor]]

# What each RMS norm adds to its weight.
_NORM_OFFSETS = {
    **dict.fromkeys(("Gemma4", "GptOss", "Granite", "GraniteMoeHybrid", "Lfm2", "Llama", "Ministral3", "Mistral"), 0.0),
    **dict.fromkeys(("NemotronH", "Olmo2", "Phi3", "Qwen2", "Qwen3", "Qwen3Moe", "SmolLM3"), 0.0),
    **dict.fromkeys(("Gemma", "Gemma3", "Qwen3_5", "Qwen3_5Moe"), 1.0),
}
# These turn their heads with functions of another form.
_OTHER_ROTATIONS = ("Gemma4", "GptOss", "Qwen4")
_ROTATE = "apply_rotary_pos_emb"


def norms(model: Any) -> list[Any]:
    weighted = (module for module in model.modules() if hasattr(module, "weight"))
    return [module for module in weighted if type(module).__name__.removesuffix("RMSNorm") in _NORM_OFFSETS]


def norm_settings(module: Any) -> tuple[float, float]:
    """Epsilon and the offset."""
    epsilon = module.variance_epsilon if hasattr(module, "variance_epsilon") else module.eps
    return epsilon, _NORM_OFFSETS[type(module).__name__.removesuffix("RMSNorm")]


def replace_norms(model: Any, norm: Norm) -> None:
    for module in norms(model):
        module.forward = partial(_norm_forward, module, norm, *norm_settings(module))


def _norm_forward(module: Any, norm: Norm, epsilon: float, offset: float, inputs: torch.Tensor) -> torch.Tensor:
    return norm(inputs, module.weight, epsilon, offset)


def _own_forward(module: Any) -> Any:
    return inspect.unwrap(type(module).forward)


def rotating(model: Any) -> list[Any]:
    """The attention modules that apply rotary embeddings."""
    modules = (module for module in model.modules() if not type(module).__name__.startswith(_OTHER_ROTATIONS))
    return [module for module in modules if _ROTATE in _own_forward(module).__code__.co_names]


def own_rotation(module: Any) -> Rotate:
    rotate: Rotate = _own_forward(module).__globals__[_ROTATE]
    return rotate


def with_global(function: Any, name: str, value: Any) -> Any:
    """A copy of `function` for which a global has another value. Changing the global would change all models."""
    own = inspect.unwrap(function)
    copy = types.FunctionType(own.__code__, {**own.__globals__, name: value}, None, own.__defaults__)
    copy.__kwdefaults__ = own.__kwdefaults__
    return copy


def set_rotation(module: Any, rotate: Rotate) -> None:
    module.forward = partial(with_global(type(module).forward, _ROTATE, rotate), module)


def replace_rotation(model: Any, rotate: Rotate) -> None:
    for module in rotating(model):
        set_rotation(module, rotate)


def gated_mlps(model: Any) -> list[Any]:
    return [module for module in model.modules() if gating.activation_of(module)]


def replace_gating(model: Any, gatings: Callable[[str], gating.Gating]) -> None:
    for module in gated_mlps(model):
        module.forward = partial(_mlp_forward, module, gatings(gating.activation_of(module) or ""))


def _mlp_forward(mlp: Any, chosen: gating.Gating, inputs: torch.Tensor) -> torch.Tensor:
    gate, up = mlp.gate_proj(inputs), mlp.up_proj(inputs)
    # A quantised layer answers in its input's format, which may be wider than its neighbour's.
    if gate.dtype != up.dtype:
        gate, up = gate.float(), up.float()
    outputs: torch.Tensor
    if isinstance(mlp.down_proj.forward, lora.Forward):
        outputs = mlp.down_proj(up, gate, chosen)
    else:
        outputs = mlp.down_proj(gating.Gated.apply(gate, up, chosen))
    return outputs
