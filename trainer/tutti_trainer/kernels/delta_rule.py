"""Qwen's linear attention. transformers runs fla's kernel wherever that is installed, without trying it first."""

import importlib.util
import inspect
import sys
from typing import Any

import torch

_FUNCTION = "torch_chunk_gated_delta_rule"


def layers(model: Any) -> list[Any]:
    return [module for module in model.modules() if type(module).__name__.endswith("GatedDeltaNet")]


def fused(layer: Any) -> Any:
    if not importlib.util.find_spec("fla"):
        raise ModuleNotFoundError("fla-core is not installed")
    function = getattr(sys.modules[type(layer).__module__], _FUNCTION)
    if function is plain(layer):
        raise ValueError("fla has failed before in this process")
    return function


def plain(layer: Any) -> Any:
    function = getattr(sys.modules[type(layer).__module__], _FUNCTION)
    # With the package `kernels` it is wrapped in a module.
    if isinstance(function, torch.nn.Module):
        function = inspect.getclosurevars(type(function).forward).nonlocals["func"]
    return inspect.unwrap(function)


def use_plain(layer: Any) -> None:
    """For all models of this kind in the process, as the fault is the kernel's."""
    setattr(sys.modules[type(layer).__module__], _FUNCTION, plain(layer))
