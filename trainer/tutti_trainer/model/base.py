"""Loads the base model, in the class that its checkpoint declares."""

import copy
import dataclasses
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText, AutoModelForSequenceClassification

from tutti_trainer.model import architectures, classifier, cpu_products, hub, image_parts
from tutti_trainer.runtime import hub_errors
from tutti_trainer.spec import cudnn
from tutti_trainer.spec.config import Model
from tutti_trainer.spec.errors import InputError

# Formats whose kernels have no backward pass. transformers can expand them as it loads.
FOR_INFERENCE = ("fp8", "mxfp4")


def _loader(config: Any) -> Any:
    """For some multimodal checkpoints AutoModelForCausalLM gives a text model, with other names and no vision tower."""
    if classifier.is_classifier(config):
        return AutoModelForSequenceClassification
    whole = architectures.is_multimodal(config) and type(config) in AutoModelForImageTextToText._model_mapping
    text_only = any(name.endswith("ForCausalLM") for name in config.architectures or ())
    return AutoModelForImageTextToText if whole and not text_only else AutoModelForCausalLM


def load(spec: Model, config: Any, dtype: torch.dtype, device: torch.device, compute: torch.dtype) -> Any:
    cudnn.avoid_attention()
    cpu_products.use_fastest_library()
    stored = getattr(config, "quantization_config", None)
    if isinstance(stored, dict) and (method := stored.get("quant_method")) in FOR_INFERENCE:
        if spec.bits:
            message = f"model {spec.name} is stored in {method}, and cannot be quantised again as it loads"
            raise InputError(message, "Remove load_in_4bit and load_in_8bit, or name a copy in bfloat16.")
        config = copy.deepcopy(config)
        config.quantization_config["dequantize"] = True
    options = hub.options(spec)
    if spec.attention == "eager":
        options["attn_implementation"] = "eager"
    if spec.bits:
        options["quantization_config"] = _quantization(spec, compute)
    if quantises_experts(spec, config):
        from tutti_trainer.model import four_bit_quantizer

        four_bit_quantizer.include_experts(options["quantization_config"])
    with hub_errors.explained("model", spec.name):
        model, report = _loader(config).from_pretrained(
            spec.name, config=config, dtype=dtype, device_map={"": device}, output_loading_info=True, **options
        )
    if classifier.is_classifier(config):
        classifier.adopt(model)
    # transformers only warns, and trains on random numbers.
    if missing := sorted(name for name in report["missing_keys"] if not classifier.lacks(model, name)):
        message = f"model {spec.name} lacks {len(missing)} of its weights, such as {missing[0]}"
        raise InputError(message, "Check that it is a whole causal language model.")
    return model


def skeleton(spec: Model, config: Any, dtype: torch.dtype) -> Any:
    """The model with weights that were never written to, which therefore take no memory."""
    from transformers.initialization import no_init_weights

    cudnn.avoid_attention()
    cpu_products.use_fastest_library()
    options = {"attn_implementation": "eager"} if spec.attention == "eager" else {}
    config = copy.deepcopy(config)
    # Its weights are plain numbers, however they are stored.
    vars(config).pop("quantization_config", None)
    with no_init_weights():
        model = _loader(config).from_config(config, dtype=dtype, trust_remote_code=spec.trust_remote_code, **options)
    model.tie_weights()
    if classifier.is_classifier(config):
        classifier.adopt(model)
    return model


def freeze_towers(model: Any, spec: Model) -> None:
    """The parts that read images and sound, unless the recipe trains them."""
    if architectures.is_multimodal(model.config):
        reached = {*architectures.text_model(model).parameters(), *model.get_output_embeddings().parameters()}
        reached |= {p for part in image_parts.unfrozen(model, spec).values() for p in part.parameters(recurse=False)}
        for parameter in set(model.parameters()) - reached:
            parameter.requires_grad_(False)


def is_quantised(config: Any) -> bool:
    """Whether the checkpoint itself is."""
    return getattr(config, "quantization_config", None) is not None


def quantises_experts(spec: Model, config: Any) -> bool:
    """If the model has any. A checkpoint that is stored quantised is taken as it is."""
    return spec.bits == 4 and spec.quantize_experts and not is_quantised(config)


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


def recomputable_layers(model: Any) -> list[Any]:
    """The modules that recompute their activations while their `gradient_checkpointing` is set, which it is not yet."""
    if not model.supports_gradient_checkpointing:
        return []
    enable = getattr(model, "activation_checkpointing_enable", None) or model.gradient_checkpointing_enable
    enable({"use_reentrant": False})
    # Only re-entrant checkpointing needs the embeddings' gradient, which costs the first layer a matmul.
    model.disable_input_require_grads()
    layers = [module for module in model.modules() if getattr(module, "gradient_checkpointing", False)]
    for layer in layers:
        layer.gradient_checkpointing = False
    return layers
