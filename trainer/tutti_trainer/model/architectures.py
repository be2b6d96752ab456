"""The architectures whose layers tutti may run in its own way. Each is tested against transformers' own loss."""

import re
from typing import Any

from tutti_trainer.spec import families


def is_multimodal(config: Any) -> bool:
    return config.get_text_config() is not config


def is_known(config: Any) -> bool:
    """Whether the logits are the head's output for the text model's last states, but for `scaling` and `cap`."""
    text = config.get_text_config()
    built_in = all(type(part).__module__.startswith("transformers.") for part in (config, text))
    return built_in and families.is_known(config.model_type, text.model_type, lambda name: getattr(text, name, None))


def is_unpadded(config: Any) -> bool:
    return is_known(config) and config.get_text_config().model_type in families.UNPADDED


def scaling(config: Any) -> float:
    """What the logits are divided by."""
    return float(config.logits_scaling) if config.model_type in ("granite", "granitemoehybrid") else 1.0


def cap(config: Any) -> float:
    """The soft cap on the logits, or 0."""
    capped = config.model_type in ("gemma3_text", "gemma4", "gemma4_text")
    return float((capped and config.get_text_config().final_logit_softcapping) or 0)


def text_model(model: Any) -> Any:
    """The embeddings and layers that text goes through, without the head."""
    return model.get_decoder() if is_multimodal(model.config) else model.base_model


def expert_count(config: Any) -> int:
    """In each layer that has any."""
    text = config.get_text_config()
    return int(getattr(text, "num_local_experts", 0) or getattr(text, "num_experts", 0) or 0)


def is_experts(module: Any) -> bool:
    """Whether a module holds all of a layer's experts, in the form that transformers gives them in common."""
    return (
        hasattr(type(module), "_apply_gate") and hasattr(module, "is_transposed") and "down_proj" in module._parameters
    )


def expert_matrices(experts: Any) -> tuple[str, str]:
    """The names of their two stacks of matrices, in the order in which a token meets them."""
    return "gate_up_proj" if experts.has_gate else "up_proj", "down_proj"


def name_in_whole_model(name: str) -> str:
    """From a name in a text model that was loaded by itself to that in the multimodal model around it."""
    return re.sub(r"\bmodel\.(?!model\.|lm_head|language_model\.)", "model.language_model.", name, count=1)
