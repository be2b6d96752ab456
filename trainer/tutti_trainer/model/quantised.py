"""The weights that an adapter trained on when bitsandbytes had quantised its base."""

import copy
import dataclasses
import importlib.util
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from transformers.quantizers import HfQuantizer
from transformers.quantizers.quantizers_utils import should_convert_module

from tutti_trainer.model import architectures, four_bit, four_bit_experts, hub, identity, precision
from tutti_trainer.model import base as bases
from tutti_trainer.spec import events
from tutti_trainer.spec.config import Model
from tutti_trainer.spec.errors import InputError

# The ways in which a checkpoint may be stored, for its weights to be had as plain numbers.
EXPANDABLE = ("", "bitsandbytes", *bases.FOR_INFERENCE)
_TYPES = ("nf4", "fp4")
# The rest of a GPU's free memory is left for the answers' caches.
_SHARE_FOR_WEIGHTS = 0.8


def as_recorded(base: Model, record: dict[str, Any]) -> Model:
    """`base` with the quantisation that a result's record states. Without a record it stays as it is."""
    recipe = record.get("recipe") or {}
    if "bits" not in (model := recipe.get("model") or {}):
        return base
    base = dataclasses.replace(base, quantize_experts=bool(record.get(four_bit_experts.RECORDED)))
    if arguments := (recipe.get("factory") or {}).get("arguments"):
        # LLaMA-Factory's names and defaults. It quantises the stored numbers unrounded, as float32 holds them.
        method = arguments.get("quantization_method") or "bnb"
        kind = arguments.get("quantization_type") or "nf4" if method == "bnb" else method
        double = arguments.get("double_quantization", True)
        return dataclasses.replace(base, bits=model["bits"], quant_type=kind, double_quant=double, dtype="float32")
    hardware = record.get("hardware", {})
    dtype = model["dtype"] if hardware.get("bf16", hardware.get("device") == "cuda") else "float32"
    settings = {key: model[key] for key in ("bits", "quant_type", "double_quant")}
    return dataclasses.replace(base, **settings, dtype=dtype)


def as_checkpointed(base: Model, trained_with: dict[str, Any]) -> Model:
    """A run that resumes keeps its experts as they were. Earlier releases quantised none."""
    were_quantised = bool(trained_with.get(four_bit_experts.RECORDED))
    if were_quantised and not base.quantize_experts:
        events.notice("quantize_moe_experts: the experts stay quantised, as they were when this run began")
    return dataclasses.replace(base, quantize_experts=were_quantised)


def alike(one: Model, other: Model) -> bool:
    settings = [(m.bits, m.bits == 4 and (m.quant_type, m.double_quant, m.quantize_experts)) for m in (one, other)]
    return settings[0] == settings[1]


def check_as_adapter(model: Model) -> None:
    """For a run that goes on with an adapter. The launcher takes its quantisation only from a folder that it sees."""
    record = hub.fetch(dataclasses.replace(model, name=model.adapter, revision="main"), identity.RECORD)
    if not record:
        return
    # A record says whether experts were quantised, and a recipe only whether any would be.
    of_experts = architectures.expert_count(config := hub.load_config(model)) > 1 and not stored_method(config)
    model = dataclasses.replace(model, quantize_experts=model.quantize_experts and of_experts)
    if alike(model, then := as_recorded(model, identity.record_of(os.path.dirname(record)))):
        return
    keys = f"load_in_{then.bits}bit: true" if then.bits else "load_in_4bit: false, load_in_8bit: false"
    if then.bits == 4:
        keys += f", bnb_4bit_quant_type: {then.quant_type}, use_bnb_nested_quant: {str(then.double_quant).lower()}"
        keys += f", quantize_moe_experts: {str(then.quantize_experts).lower()}" if of_experts else ""
    if model.bits_as_adapter and not model.bits:
        hint = f"Set {keys}; or load_in_{then.bits}bit: false, to start from other answers than it ended with."
        raise InputError(f"tutti.adapter trained on a {then.bits}-bit base, and the recipe's is not quantised", hint)
    events.notice(
        f"tutti.adapter trained on a base that was quantised otherwise, so it starts from other answers than it "
        f"ended with; to go on exactly, set {keys}"
    )


def stored_method(config: Any) -> str:
    """How a checkpoint itself is quantised, such as `bitsandbytes` or `gptq`, or nothing."""
    stored = getattr(config, "quantization_config", None) or {}
    settings = stored if isinstance(stored, dict) else stored.to_dict()
    method = settings.get("quant_method") or ("bitsandbytes" if settings else "")
    return str(getattr(method, "value", method))


def check(base: Model) -> None:
    """Whether the base can be quantised here as it was in training."""
    remedy = "`tutti export RUN DIR --merge --unquantized-base` merges it into the original weights instead."
    if base.bits and base.quant_type not in _TYPES:
        raise InputError(f"the adapter trained on a base that {base.quant_type} quantised; tutti cannot do so", remedy)
    if not importlib.util.find_spec("bitsandbytes"):
        raise InputError("the adapter trained on a quantised base, and bitsandbytes is not installed here", remedy)


def load(base: Model, config: Any, dtype: torch.dtype, device: torch.device) -> Any:
    """Quantises as training did, and expands again. On a GPU that has no room for that, the weights stay packed."""
    check(base)
    # What is quantised decides the codes, so it has training's format.
    spec, first = (
        (bases.unquantised(base), dtype) if stored_method(config) else (base, precision.loaded_dtype(base, config))
    )
    model = bases.load(spec, config, first, device, dtype)
    packed = {name: m for name, m in model.named_modules() if type(m).__name__ in ("Linear4bit", "Linear8bitLt")}
    experts = four_bit_experts.of(model)
    codes = {*experts, *(layer.weight for layer in packed.values())}
    bases.retype([p for p in model.parameters() if p.dtype == first and p not in codes], dtype, None, loaded=True)
    del codes
    numbers = sum(m.in_features * m.out_features for m in packed.values())
    numbers += sum(len(rows) * packing.numbers for rows, packing in experts.items())
    if not has_room(numbers * dtype.itemsize, device):
        four_bit.keep_packing(model)
        return model
    four_bit_experts.unpack(model, dtype)
    # transformers' own dequantize() makes a Linear of GPT-2's Conv1D, which then saves transposed.
    while packed:
        name, layer = packed.popitem()
        model.set_submodule(name, _dense(layer, dtype))
    model.hf_quantizer.remove_quantization_config(model)
    for flag in ("is_loaded_in_4bit", "is_loaded_in_8bit"):
        vars(model).pop(flag, None)
    model.config.dtype = dtype
    return model


def has_room(size: int, device: torch.device) -> bool:
    if device.type != "cuda":
        return True
    torch.cuda.empty_cache()
    return bool(size < _SHARE_FOR_WEIGHTS * torch.cuda.mem_get_info(device)[0])


def _dense(layer: Any, dtype: torch.dtype) -> Any:
    if four_bit.is_packed(layer):
        matrix = four_bit.plain_expand(layer.weight.data, layer.weight.quant_state, dtype)
    else:
        scales = layer.state.SCB if layer.weight.SCB is None else layer.weight.SCB
        matrix = _expand_8_bits(layer.weight.data, scales).to(dtype)
    with torch.device("meta"):
        dense = layer.source_cls(1, 1)
    if type(dense) is torch.nn.Linear:
        dense.out_features, dense.in_features = matrix.shape
    else:
        (dense.nf, dense.nx), matrix = matrix.shape, matrix.T.contiguous()
    dense.weight, dense.bias = torch.nn.Parameter(matrix, requires_grad=False), layer.bias
    return dense


def _expand_8_bits(codes: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
    from bitsandbytes.functional import int8_vectorwise_dequant

    expanded: torch.Tensor = int8_vectorwise_dequant(codes, scales)
    return expanded


def round_trips(model: Any, base: Model, first: torch.dtype) -> dict[str, Callable[[torch.Tensor], torch.Tensor]]:
    """By the name of each weight that `load` quantises, what it makes of that, in float32.

    Training loaded the weights in the format `first`.
    """
    if not base.bits:
        return {}
    trips = {f"{name}.weight": partial(_of_layer, layer, base, first) for name, layer in layers(model).items()}
    for name, module in model.named_modules():
        if architectures.is_experts(module) and bases.quantises_experts(base, model.config):
            names = (f"{name}.{own}" for own in architectures.expert_matrices(module))
            trips |= dict.fromkeys(names, partial(_of_experts, base, first))
    return dict(trips)


def layers(model: Any) -> dict[str, Any]:
    """The linear layers that transformers quantises as it loads this model, by name."""
    # It spares the last weight, and looks before it ties them. Afterwards, a projector's may be the last.
    untied = copy.copy(model)
    untied.named_parameters = partial(model.named_parameters, remove_duplicate=False)
    spared = HfQuantizer.get_modules_to_not_convert(untied, None, model._keep_in_fp32_modules)
    return {
        name: module
        for name, module in model.named_modules()
        if four_bit.is_dense(module) and should_convert_module(name, spared)
    }


def _of_experts(base: Model, first: torch.dtype, matrices: torch.Tensor) -> torch.Tensor:
    packing = four_bit_experts.packing_of(matrices, first, base)
    for matrix in matrices:
        matrix.copy_(packing.expand(packing.row(matrix)[None], torch.float32)[0])
    return matrices


def _of_layer(layer: Any, base: Model, first: torch.dtype, weight: torch.Tensor) -> torch.Tensor:
    from bitsandbytes.functional import int8_vectorwise_quant

    transposed = type(layer) is not torch.nn.Linear
    matrix = weight.T if transposed else weight
    matrix = matrix.to(first).contiguous()
    if base.bits == 8:
        expanded = _expand_8_bits(*int8_vectorwise_quant(matrix.half())[:2])
    else:
        expanded = four_bit.plain_expand(*four_bit.quantise(matrix, base), torch.float32)
    return expanded.T.contiguous() if transposed else expanded
