"""The start-up checks of every kernel, on a GPU in the widths of an 8B model."""

import importlib.util
import os
import shutil
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from transformers.activations import get_activation
from transformers.models.llama import modeling_llama

from tutti_trainer.kernels import choice, cudnn_attention, flash, fp8, joint, races, simulation
from tutti_trainer.kernels.checks import Checks
from tutti_trainer.selftest.machine import Machine
from tutti_trainer.selftest.processes import CheckSkippedError


def _checks(machine: Machine, package: str = "") -> Checks:
    """`package` is what the kernel needs besides PyTorch."""
    if obstacle := choice.obstacle(machine.device):
        raise CheckSkippedError(obstacle)
    for needed in ("triton", package) if package else ():
        if not importlib.util.find_spec(needed):
            raise CheckSkippedError(f"{needed} is not installed")
    if package and machine.gpus and not (os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")):
        raise CheckSkippedError("Triton needs a C compiler, so training uses plain PyTorch here")
    if package and not machine.gpus:
        simulation.mend_interpreter()
    if package == "liger_kernel" and not machine.gpus:
        simulation.complete_interpreter()
    return Checks(machine.device, torch.bfloat16 if machine.bf16 else torch.float32)


def _width(machine: Machine, width: int) -> int:
    """The interpreter is slow."""
    return width if machine.gpus else width // 32


def _attention(machine: Machine, *, share: bool, sinks: bool = False) -> None:
    if not machine.gpus:
        raise CheckSkippedError("FlashAttention needs a GPU")
    _checks(machine).attention(flash.all_examples, (32, 8), 128, share=share, sinks=sinks)


def _wide_heads(machine: Machine) -> None:
    """Gemma 4's, which go to another kernel of PyTorch's, a row at a time."""

    def attend(_: None, *states: Any, **options: Any) -> Any:
        layer: Any = SimpleNamespace(num_key_value_groups=4)
        return flash.all_examples(layer, *states, **options)

    _checks(machine).attention(attend, (8, 2), 2 * flash.WIDEST_HEAD, share=True)


def _cudnn(machine: Machine) -> str:
    if not cudnn_attention.is_available(machine.device):
        raise CheckSkippedError("needs a Hopper or Blackwell card, and a PyTorch whose varlen_attn takes cuDNN")
    _checks(machine).attention(cudnn_attention.where_it_can, (32, 8), 128, share=False)
    wins = races.attention_wins(cudnn_attention.where_it_can, flash.all_examples, (32, 8), 128, machine.device)
    return f"; it is {'faster' if wins else 'no faster'} than FlashAttention"


def _pairs(machine: Machine) -> None:
    for width in (1024, 14336):
        _checks(machine).pair((_width(machine, width), _width(machine, 4096)))


def _lora(machine: Machine) -> None:
    checks = _checks(machine, "triton")
    from tutti_trainer.kernels.dropout_triton import TritonProducts

    checks.lora(TritonProducts(), (_width(machine, 14336), _width(machine, 4096)), 16, 0.05)
    checks.lora(TritonProducts(), (_width(machine, 4096), _width(machine, 1024)), 256, 0.1)


def _joint(machine: Machine) -> None:
    checks = _checks(machine, "triton")
    from tutti_trainer.kernels.joint_triton import TritonJointProducts

    for rank, widths in ((16, (14336, 14336)), (joint.LARGEST_RANK, (4096, 1024, 1024))):
        kind = joint.Kind(_width(machine, 4096), rank, 0.05, 2.0, biased=rank > 16, packed=False)
        checks.joint(TritonJointProducts(), kind, [_width(machine, width) for width in widths])


def _fp8(machine: Machine) -> None:
    if obstacle := fp8.obstacle(machine.device):
        raise CheckSkippedError(obstacle)
    checks = _checks(machine, "triton")
    from tutti_trainer.kernels import fp8_triton

    for cast in (fp8.plain_cast, fp8_triton.cast):
        checks.fp8(fp8.Products(cast), (_width(machine, 4096), _width(machine, 14336)))


def _head(machine: Machine) -> None:
    checks = _checks(machine, "triton")
    from tutti_trainer.kernels import head_triton

    for cap in (0.0, 30.0):
        checks.head(head_triton.cross_entropy, 128256, cap)


def _norm(machine: Machine) -> None:
    checks = _checks(machine, "liger_kernel")
    from tutti_trainer.kernels import liger

    checks.norm(liger.norm, modeling_llama.LlamaRMSNorm(4096).to(machine.device))


def _rotary(machine: Machine) -> None:
    checks = _checks(machine, "liger_kernel")
    from tutti_trainer.kernels import liger

    checks.rotary(liger.rotate, modeling_llama.apply_rotary_pos_emb, (32, 8), 128, 128)


def _mlp(machine: Machine) -> None:
    checks = _checks(machine, "liger_kernel")
    from tutti_trainer.kernels import liger

    checks.gating(liger.gating("silu"), get_activation("silu"), 14336)
    checks.gating(liger.gating("gelu"), get_activation("gelu_pytorch_tanh"), 14336)


def _four_bit(machine: Machine) -> None:
    checks = _checks(machine, "bitsandbytes")
    from tutti_trainer.kernels import four_bit_triton

    checks.four_bit(four_bit_triton.expand)


def _optimizer(machine: Machine) -> None:
    checks = _checks(machine, "triton")
    from tutti_trainer.kernels import rounding_triton

    checks.update(rounding_triton.update)


# Each may give more to say.
CHECKS: dict[str, Callable[[Machine], str | None]] = {
    "attention": lambda machine: _attention(machine, share=False),
    "shared prefixes": lambda machine: _attention(machine, share=True),
    "sinks": lambda machine: _attention(machine, share=True, sinks=True),
    "wide heads": _wide_heads,
    "cudnn attention": _cudnn,
    "paired products": _pairs,
    "lora": _lora,
    "joint lora": _joint,
    "fp8": _fp8,
    "head": _head,
    "norm": _norm,
    "rotary": _rotary,
    "mlp": _mlp,
    "4-bit": _four_bit,
    "optimizer": _optimizer,
}


def check(name: str, machine: Machine) -> str:
    more = CHECKS[name](machine) or ""
    return f"outputs and gradients agree with plain PyTorch{'' if machine.gpus else ', on the CPU'}{more}"
