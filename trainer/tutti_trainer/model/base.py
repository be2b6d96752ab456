"""Loads the base model and adds its adapter."""

import copy
import dataclasses
import re
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from tutti_trainer.model import hub
from tutti_trainer.protocol import events
from tutti_trainer.protocol.config import Lora, Model, Recipe
from tutti_trainer.protocol.errors import InputError


def load(spec: Model, config: Any, dtype: torch.dtype, device: torch.device, compute: torch.dtype) -> Any:
    options = hub.options(spec)
    if spec.attention == "eager":
        options["attn_implementation"] = "eager"
    if spec.bits:
        options["quantization_config"] = _quantization(spec, compute)
    with hub.explained("model", spec.name):
        model, report = AutoModelForCausalLM.from_pretrained(
            spec.name, config=config, dtype=dtype, device_map={"": device}, output_loading_info=True, **options
        )
    # transformers only warns, and trains on random numbers.
    if missing := sorted(report["missing_keys"]):
        message = f"model {spec.name} lacks {len(missing)} of its weights, such as {missing[0]}"
        raise InputError(message, "Check that it is a whole causal language model.")
    return model


def skeleton(spec: Model, config: Any, dtype: torch.dtype) -> Any:
    """The model with weights that were never written to, which therefore take no memory."""
    from transformers.initialization import no_init_weights

    options = {"attn_implementation": "eager"} if spec.attention == "eager" else {}
    with no_init_weights():
        model = AutoModelForCausalLM.from_config(
            copy.deepcopy(config), dtype=dtype, trust_remote_code=spec.trust_remote_code, **options
        )
    model.tie_weights()
    return model


def is_quantised(config: Any) -> bool:
    """Whether the checkpoint itself is."""
    return getattr(config, "quantization_config", None) is not None


def unquantised(spec: Model) -> Model:
    return dataclasses.replace(spec, bits=0)


def retype(weights: list[torch.nn.Parameter], dtype: torch.dtype, device: torch.device | None, *, loaded: bool) -> None:
    """One weight at a time, so that the device never holds them all in their old format."""
    for weight in weights:
        weight.data = weight.data.to(device, dtype) if loaded else torch.empty_like(weight, dtype=dtype, device=device)


def _quantization(spec: Model, compute: torch.dtype) -> Any:
    from transformers import BitsAndBytesConfig

    if spec.bits == 8:
        return BitsAndBytesConfig(load_in_8bit=True)
    return BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type=spec.quant_type,
        bnb_4bit_use_double_quant=spec.double_quant,
        bnb_4bit_compute_dtype=compute,
    )


def add_adapter(model: Any, recipe: Recipe, lora: Lora) -> Any:
    """Changes `model` in place, and returns peft's wrapper, which saves the adapter."""
    import peft

    _check_names(model, "lora_modules_to_save", lora.modules_to_save or [])
    config = peft.LoraConfig(
        task_type="CAUSAL_LM",
        revision=None if recipe.model.revision == "main" else recipe.model.revision,
        r=lora.r,
        lora_alpha=int(lora.alpha) if lora.alpha == int(lora.alpha) else lora.alpha,
        lora_dropout=lora.dropout,
        target_modules=_targets(model, lora.targets),
        modules_to_save=lora.modules_to_save or None,
        bias=lora.bias,
        init_lora_weights={"true": True, "false": False}.get(lora.init, lora.init),
        use_rslora=lora.rslora,
        use_dora=lora.dora,
    )
    # The same seed on every rank, so that all start from one adapter.
    torch.manual_seed(recipe.train.seed)
    try:
        adapted = peft.get_peft_model(model, config)
    except ValueError as error:
        raise InputError(f"LoRA cannot be applied: {error}", "Check lora_target_modules.") from None
    adapted.peft_config["default"].base_model_name_or_path = recipe.model.origin or recipe.model.name
    return adapted


def _targets(model: Any, targets: list[str] | None) -> list[str] | str | None:
    from peft.utils import TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING as DEFAULTS

    if not targets:
        if model.config.model_type in DEFAULTS:
            return None
        events.notice(f"peft has no default LoRA targets for {model.config.model_type}, so all linear layers get one")
        return "all-linear"
    if len(targets) == 1 and (targets[0] == "all-linear" or not re.fullmatch(r"[\w.]+", targets[0])):
        return targets[0]
    _check_names(model, "lora_target_modules", targets)
    return targets


def _check_names(model: Any, key: str, wanted: list[str]) -> None:
    """peft skips a misspelt name as long as another one matches."""
    names = [name for name, _ in model.named_modules()]
    if unknown := [w for w in wanted if not any(name == w or name.endswith("." + w) for name in names)]:
        layers = {n.rpartition(".")[2] for n, m in model.named_modules() if getattr(m, "weight", None) is not None}
        message = f"{key}: this model has no {', '.join(unknown)}"
        if len(unknown) == len(wanted):
            raise InputError(message, f"Use all-linear, or choose from {', '.join(sorted(layers))}.")
        events.notice(f"{message}; it has {', '.join(sorted(layers))}")


def recomputable_layers(model: Any) -> list[Any]:
    """The modules that recompute their activations while their `gradient_checkpointing` is set, which it is not yet."""
    if not model.supports_gradient_checkpointing:
        return []
    enable = getattr(model, "activation_checkpointing_enable", None) or model.gradient_checkpointing_enable
    enable({"use_reentrant": False})
    # Only the re-entrant kind needs the embeddings to have a gradient, which would cost the first layer a product.
    model.disable_input_require_grads()
    layers = [module for module in model.modules() if getattr(module, "gradient_checkpointing", False)]
    for layer in layers:
        layer.gradient_checkpointing = False
    return layers
