"""Adds a LoRA adapter to a model, and says which layers it reaches."""

import collections
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import peft
import torch
from peft.tuners import lora as layers

from tutti_trainer.model import (
    adapter_rows,
    architectures,
    by_name,
    classifier,
    experts,
    four_bit_experts,
    image_parts,
    loftq,
    vocabulary,
    weights,
)
from tutti_trainer.runtime import hub_errors
from tutti_trainer.spec import events
from tutti_trainer.spec.config import Lora, Model
from tutti_trainer.spec.errors import InputError

# The values of init_lora_weights that leave the base as it is.
PLAIN_INITS = (True, False, "gaussian")
_IN_WHOLE_MODEL = re.compile(r"\.(language_model|text_model|visual|vision_\w+|connector|multi_modal_projector)\.")


def add(model: Any, spec: Model, lora: Lora, seed: int, new_tokens: Sequence[vocabulary.NewToken] = ()) -> Any:
    """Changes `model` in place, and returns peft's wrapper, which saves the adapter."""
    if earlier := spec.adapter:
        config, saved = read_for(model, earlier)
        classifier.add_head(model, config, saved)
        adapter_rows.add_to_earlier(model, config, saved, new_tokens, earlier)
        adapted = apply(model, config, saved, earlier, trainable=True)
    else:
        with _over_packed_experts(model):
            adapted = _new(model, spec, lora, seed, new_tokens)
    _set_dropout(adapted, lora.dropout)
    config = adapted.peft_config["default"]
    config.base_model_name_or_path = spec.origin or spec.name
    config.revision = None if spec.revision == "main" else spec.revision
    return adapted


@contextmanager
def _over_packed_experts(model: Any) -> Iterator[None]:
    """For while peft adds an adapter. It knows no 4-bit experts."""
    packed = len(four_bit_experts.of(model))
    with four_bit_experts.in_their_shapes(model):
        yield
    if len(four_bit_experts.of(model)) > packed:
        remedy = "Adapt them with lora_target_parameters, or set quantize_moe_experts: false."
        raise InputError("lora_modules_to_save: 4-bit experts cannot train in full", remedy)
    if packed:
        experts.install(model)


def ignores_base(spec: Model, lora: Lora | None) -> bool:
    """Whether the adapter can be added before the base's weights are read, and whatever their format."""
    if not spec.adapter:
        # DoRA starts from the norms of the base weights.
        return lora is not None and not lora.dora
    config, saved = _read(spec.adapter)
    plain = all(re.search(r"\.lora_[AB]\.", name) or name.endswith(vocabulary.STORED_ROWS) for name in saved)
    return leaves_base(config) and plain


def leaves_base(config: Any) -> bool:
    """Other initialisations, such as PiSSA, change the base each time that the adapter is loaded."""
    return getattr(config, "init_lora_weights", True) in PLAIN_INITS


def name_in_model(key: str) -> str:
    """From a key in an adapter's file to the name in the plain model."""
    return weights.unwrapped(key.removeprefix("base_model.model."))


def rows_needed(model: Any, folder: str) -> int:
    """The size of the vocabulary that the adapter in `folder` was trained with, or 0 without one."""
    return vocabulary.needed_by(*read_for(model, folder), model) if folder else 0


def _read(folder: str) -> tuple[Any, dict[str, torch.Tensor]]:
    with hub_errors.explained("adapter", folder):
        config = peft.PeftConfig.from_pretrained(folder)
        if not isinstance(config, peft.LoraConfig):
            raise InputError(f"the adapter in {folder} is not a LoRA adapter")
        saved = peft.load_peft_weights(folder, device="cpu")
    # Once the vocabulary has grown, peft stores two more copies of a module that trained in full, and loads neither.
    return config, {
        name: saved[name] for name in saved if not re.search(r"\.(modules_to_save|original_module)\.", name)
    }


def _new(model: Any, spec: Model, lora: Lora, seed: int, new_tokens: Sequence[vocabulary.NewToken]) -> Any:
    _check_names(model, "lora_modules_to_save", lora.modules_to_save or [])
    _check_parameters(model, lora.parameters or [])
    for_images, in_full = image_parts.to_adapt(model, spec, lora)
    config = peft.LoraConfig(
        task_type=classifier.TASK if classifier.is_classifier(model.config) else "CAUSAL_LM",
        r=lora.r,
        lora_alpha=int(lora.alpha) if lora.alpha == int(lora.alpha) else lora.alpha,
        target_modules=_with(_targets(model, lora), for_images),
        target_parameters=lora.parameters or None,
        exclude_modules=_excluded(model, for_images),
        modules_to_save=[*(lora.modules_to_save or []), *in_full] or None,
        bias=lora.bias,
        # peft's own LoftQ would change the base each time that the adapter is loaded.
        init_lora_weights={"true": True, "false": False, loftq.NAME: True}.get(lora.init, lora.init),
        use_rslora=lora.rslora,
        use_dora=lora.dora,
    )
    adapter_rows.add_to_new(model, config, new_tokens)
    # The same seed on every rank, so that all start from one adapter.
    torch.manual_seed(seed)
    try:
        return peft.get_peft_model(model, config)
    except ValueError as error:
        raise InputError(f"LoRA cannot be applied: {error}", "Check lora_target_modules.") from None


def load(model: Any, folder: str, *, trainable: bool) -> Any:
    """Like `add`, for an adapter that exists."""
    return apply(model, *read_for(model, folder), folder, trainable=trainable)


def read_for(model: Any, folder: str) -> tuple[Any, dict[str, torch.Tensor]]:
    """An adapter's config and tensors, under the names that `model` has."""
    config, saved = _read(folder)
    if architectures.is_multimodal(model.config) and not any(_IN_WHOLE_MODEL.search(name) for name in saved):
        # It was trained on the text model alone, whose layers lie one level higher.
        saved = {architectures.name_in_whole_model(name): tensor for name, tensor in saved.items()}
        if not isinstance(config.target_modules, str):
            config.target_modules = {architectures.name_in_whole_model(name) for name in config.target_modules}
        config.exclude_modules = config.exclude_modules or _excluded(model)
    return config, vocabulary.padded(saved, model)


def apply(
    model: Any, config: Any, saved: dict[str, torch.Tensor], folder: str, *, trainable: bool, name: str = "default"
) -> Any:
    """`model` may be peft's wrapper around other adapters already."""
    config.inference_mode = not trainable
    plain = model.get_base_model() if isinstance(model, peft.PeftModel) else model
    vocabulary.grow(plain, vocabulary.needed_by(config, saved, plain))
    try:
        with _over_packed_experts(plain):
            if isinstance(adapted := model, peft.PeftModel):
                adapted.add_adapter(name, config)
            else:
                adapted = peft.get_peft_model(model, config, adapter_name=name)
        result = peft.set_peft_model_state_dict(adapted, saved, adapter_name=name)
    except (KeyError, RuntimeError, ValueError) as error:
        raise InputError(f"the adapter in {folder} does not fit its base model: {error}") from None
    # peft would only warn, and then answer as the base model.
    own = re.compile(rf"\.(lora_\w+|modules_to_save)\.{name}\b")
    if odd := [*result.unexpected_keys, *filter(own.search, result.missing_keys)]:
        raise InputError(f"the adapter in {folder} does not fit its base model: {min(odd)} has no counterpart")
    return adapted


def _targets(model: Any, lora: Lora) -> list[str] | str:
    targets = lora.targets
    if lora.linear:
        targets = sorted({*(targets or []), *by_name.linear_names(model)} - {"all-linear"})
    if not targets:
        # They are spelled out, since peft loses its defaults when it renames Mixtral's targets.
        if defaults := peft.utils.TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING.get(model.config.model_type):
            return defaults if isinstance(defaults, str) else list(defaults)
        if lora.parameters:
            return []
        events.notice(f"peft has no default LoRA targets for {model.config.model_type}, so all linear layers get one")
        return "all-linear"
    if len(targets) == 1 and (targets[0] == "all-linear" or not re.fullmatch(r"[\w.]+", targets[0])):
        return targets[0]
    _check_names(model, "lora_target_modules", targets)
    return targets


def _with(targets: list[str] | str, layers: list[str]) -> list[str] | str:
    if not layers or targets == "all-linear":
        return targets
    if isinstance(targets, str):
        return "|".join([f"(?:{targets})", *map(re.escape, layers)])
    return [*targets, *layers]


def _excluded(model: Any, for_images: Sequence[str] = ()) -> str | None:
    """An expression for the modules that no adapter could act in, or that peft refuses."""
    if architectures.is_multimodal(model.config):
        reached = (architectures.text_model(model), model.get_output_embeddings())
        names = "|".join(
            re.escape(name) for name, module in model.named_modules() if module in reached or name in for_images
        )
        return rf"(?!({names})(\.|$)).*"
    return r".*\.out_proj" if model.config.model_type == "nemotron_h" else None


def _check_names(model: Any, key: str, wanted: list[str]) -> None:
    """peft skips a misspelt name as long as another one matches."""
    excluded = _excluded(model) or ""
    modules = {name: module for name, module in model.named_modules() if not re.fullmatch(excluded, name)}
    if unknown := [w for w in wanted if not any(name == w or name.endswith("." + w) for name in modules)]:
        known = {name.rpartition(".")[2] for name, m in modules.items() if getattr(m, "weight", None) is not None}
        message = f"{key}: this model has no {', '.join(unknown)}"
        if len(unknown) == len(wanted):
            raise InputError(message, f"Use all-linear, or choose from {', '.join(sorted(known))}.")
        events.notice(f"{message}; it has {', '.join(sorted(known))}")


def _check_parameters(model: Any, wanted: list[str]) -> None:
    names = [name for name, weight in model.named_parameters() if weight.ndim in (2, 3)]
    if unknown := [w for w in wanted if not any(name == w or name.endswith("." + w) for name in names)]:
        known = ", ".join(_expert_weights(model))
        hint = f"Its experts have {known}." if known else "It has no experts; use lora_target_modules."
        raise InputError(f"lora_target_parameters: this model has no {', '.join(unknown)}", hint)


def _expert_weights(model: Any) -> list[str]:
    modules = filter(architectures.is_experts, model.modules())
    return sorted({f"experts.{name}" for module in modules for name in architectures.expert_matrices(module)})


def _set_dropout(adapted: Any, rate: float) -> None:
    """Afterwards, because peft makes and loads no adapter that has both dropout and experts."""
    everything = [module for module in adapted.modules() if isinstance(module, layers.LoraLayer)]
    ordinary = [layer for layer in everything if not isinstance(layer, layers.ParamWrapper)]
    model = adapted.get_base_model()
    # A GPU's masks follow from the tokens, which a tower's inputs are not.
    parts = image_parts.modules(model) if architectures.is_multimodal(model.config) else []
    for_images = {module for part in parts for module in part.modules()}
    for layer in ordinary:
        layer.lora_dropout["default"] = (
            torch.nn.Dropout(rate) if rate and layer not in for_images else torch.nn.Identity()
        )
    if len(ordinary) == len(everything):
        adapted.peft_config["default"].lora_dropout = rate
    elif rate:
        events.notice("lora_dropout applies to the linear layers, and not to experts or routers")


def describe(model: Any) -> dict[str, int]:
    """How many adapters each kind of layer has."""
    counts: dict[str, int] = collections.Counter()
    for name, module in model.named_modules():
        if isinstance(module, layers.LoraLayer):
            kind = name.replace(".base_layer", "").rpartition(".")[2]
            counts[f"{kind}.{module.parameter_name}" if isinstance(module, layers.ParamWrapper) else kind] += 1
    return dict(counts)


def report(model: Any) -> None:
    counts = describe(model)
    events.notice("LoRA adapts " + ", ".join(f"{count} {kind}" for kind, count in counts.items()))
    if (names := ", ".join(_expert_weights(model))) and not any(kind.startswith("experts.") for kind in counts):
        events.notice(f"the experts have no adapter; to give them one, set lora_target_parameters: [{names}]")
