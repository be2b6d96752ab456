"""4-bit base weights: expanding them, and a layer for them that FSDP can shard."""

import copy
from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any, Protocol

import torch
from torch import nn
from torch.nn import functional
from transformers.quantizers.quantizers_utils import should_convert_module

from tutti_trainer.model.precision import compute_dtype
from tutti_trainer.parallel.strategies import first_row, local
from tutti_trainer.spec.config import Model
from tutti_trainer.spec.errors import InputError

# bitsandbytes' block, which has one scale.
BLOCK = 64
_ALIGNMENT = 16

# A matrix's codes and bitsandbytes' state.
Packed = tuple[torch.Tensor, Any]
# Makes the matrices, which were quantised with the same settings.
Expand = Callable[[Sequence[Packed], torch.dtype], Sequence[torch.Tensor]]


class Settings(Protocol):
    @property
    def quant_type(self) -> str: ...

    @property
    def double_quant(self) -> bool: ...


def is_packed(layer: Any) -> bool:
    return isinstance(layer, ShardableLinear) or type(layer).__name__ == "Linear4bit"


def is_dense(layer: Any) -> bool:
    return type(layer) is nn.Linear or type(layer).__name__ == "Conv1D"


def quantise(matrix: torch.Tensor, spec: Settings) -> tuple[torch.Tensor, Any]:
    """The codes and bitsandbytes' state, as transformers would make them."""
    from bitsandbytes.functional import quantize_4bit

    options = {"compress_statistics": spec.double_quant, "quant_type": spec.quant_type}
    codes, state = quantize_4bit(matrix, blocksize=BLOCK, **options)
    return codes, state


def plain_expand(codes: torch.Tensor, state: Any, dtype: torch.dtype) -> torch.Tensor:
    from bitsandbytes.functional import dequantize_4bit

    state = copy.copy(state)
    shape, state.dtype = state.shape, dtype
    if codes.device.type == "cpu" and shape[-1] % state.blocksize:
        # There bitsandbytes 0.50 takes the wrong scales for a block that straddles two rows.
        state.shape = torch.Size((1, shape.numel()))
    expanded: torch.Tensor = dequantize_4bit(codes, state)
    return expanded.view(shape)


def expand_each(matrices: Sequence[Packed], dtype: torch.dtype) -> Sequence[torch.Tensor]:
    return [plain_expand(*packed, dtype) for packed in matrices]


def expand(layers: Sequence[Any], weights: Sequence[torch.Tensor], dtype: torch.dtype) -> Sequence[torch.Tensor]:
    """The matrices, as (outputs, inputs). `weights` are the layers', as they were in the forward pass."""
    matrices = [
        layer.unpack(weight) if isinstance(layer, ShardableLinear) else (weight.data, layer.weight.quant_state)
        for layer, weight in zip(layers, weights, strict=True)
    ]
    # kernels/choice.py gives a layer a faster way.
    chosen: Expand = vars(layers[0]).get("expand_with", expand_each)
    return chosen(matrices, dtype)


class ShardableLinear(nn.Module):
    """bitsandbytes' layer keeps its scales beside its parameter, where FSDP would not shard them, or would lose them.

    Here one parameter holds the bytes of the codes and of the scales. It poses as float32, because PyTorch 2.8 shards
    no integers, and a copy of bf16 may change the bits of what looks like a NaN.
    """

    def __init__(self, dense: Any, spec: Model, device: torch.device) -> None:
        super().__init__()
        self.stored_shape, self._dtype = tuple(dense.weight.shape), dense.weight.dtype
        self._transposed, self._spec, self._device = type(dense) is not nn.Linear, spec, device
        self.out_features, self.in_features = self.stored_shape[:: -1 if self._transposed else 1]
        count = dense.weight.numel()
        self._code_bytes = (count + 1) // 2
        first_scale = -(-self._code_bytes // _ALIGNMENT) * _ALIGNMENT
        self._scales = slice(first_scale, first_scale + -(-count // BLOCK) * (1 if spec.double_quant else 4))
        self.weight = nn.Parameter(torch.empty(-(-self._scales.stop // 4), dtype=torch.float32), requires_grad=False)
        self.bias = dense.bias
        self._state: Any = None

    @torch.no_grad()
    def pack(self, matrix: torch.Tensor) -> None:
        """Quantises the whole matrix as transformers would, and keeps this rank's part."""
        matrix = (matrix.T if self._transposed else matrix).to(self._device, self._dtype).contiguous()
        codes, self._state = quantise(matrix, self._spec)
        whole = codes.new_zeros(4 * self.weight.numel())
        whole[: self._code_bytes] = codes.flatten()
        whole[self._scales] = self._state.absmax.view(torch.uint8)
        self._state.absmax = None
        part, first = local(self.weight), first_row(self.weight)
        part.copy_(whole.view(torch.float32)[first : first + len(part)])

    def unpack(self, weight: torch.Tensor) -> tuple[torch.Tensor, Any]:
        whole, state = weight.detach().view(torch.uint8), copy.copy(self._state)
        state.absmax = whole[self._scales].view(torch.uint8 if self._spec.double_quant else torch.float32)
        return whole[: self._code_bytes, None], state

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return _forward(self, inputs)


def _forward(layer: Any, inputs: torch.Tensor) -> torch.Tensor:
    outputs: torch.Tensor = _Product.apply(inputs.to(compute_dtype(inputs)), layer.weight, layer)
    return outputs if layer.bias is None else outputs + layer.bias.to(outputs.dtype)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: torch.Tensor, weight: torch.Tensor, layer: Any) -> torch.Tensor:
        ctx.save_for_backward(weight)
        ctx.layer = layer
        return functional.linear(inputs, expand([layer], [weight], inputs.dtype)[0])

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return grads[0] @ expand([ctx.layer], ctx.saved_tensors, grads[0].dtype)[0], None, None


def make_shardable(model: Any, spec: Model, device: torch.device, *, loaded: bool) -> None:
    """Replaces the frozen linear layers but the head. Unless they are `loaded`, each is yet to be packed."""
    head = set(model.get_output_embeddings().modules())
    for name, module in list(model.named_modules()):
        # The loader of results (model/quantised.py) goes by transformers' choice, which spares these.
        spared = not should_convert_module(name.removesuffix(".base_layer"), list(model._keep_in_fp32_modules or ()))
        # An adapter's own layers are frozen too when it only answers.
        spared |= ".lora_" in name or ".modules_to_save." in name
        if is_dense(module) and module not in head and not spared and not module.weight.requires_grad:
            layer = ShardableLinear(module, spec, device)
            if loaded:
                layer.pack(module.weight)
            model.set_submodule(name, layer)


def keep_packing(model: Any) -> None:
    """On a CPU with bf16, bitsandbytes repacks its weights for inference at the first evaluation, for good."""
    for module in model.modules():
        if hasattr(module, "support_avx512bf16_for_cpu"):
            module.support_avx512bf16_for_cpu = False
        if _expands_wrongly(module):
            module.forward = MethodType(_forward, module)
        if getattr(module, "lora_variant", None) and _expands_wrongly(module.base_layer):
            message = f"on a CPU, DoRA needs a 4-bit base whose layers' widths are multiples of {BLOCK}"
            raise InputError(message, "Remove use_dora or load_in_4bit.")


def _expands_wrongly(layer: Any) -> bool:
    """Whether bitsandbytes does, unless it is asked as in plain_expand."""
    is_own = hasattr(layer, "support_avx512bf16_for_cpu") and is_packed(layer)
    return bool(is_own and layer.weight.device.type == "cpu" and layer.in_features % BLOCK)
