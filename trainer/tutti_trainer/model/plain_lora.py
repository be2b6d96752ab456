"""The adapters that can be put on a base model that is serving, and taken off again."""

import re
from collections.abc import Iterable
from typing import Any

from tutti_trainer.model import adapter

_MATRIX = re.compile(r"base_model\.model\..+(?<!lm_head)\.lora_[AB]\.weight")


def obstacle(config: Any, tensors: Iterable[str]) -> str:
    """What keeps an adapter from being one, or nothing. `tensors` are the names in its file."""
    features = {
        "uses DoRA": config.use_dora,
        "trains biases": config.bias != "none" or config.lora_bias,
        "trains whole modules": config.modules_to_save,
        "trains the embeddings of some tokens": config.trainable_token_indices,
        "adapts experts": config.target_parameters,
        "repeats layers": config.layer_replication,
        "is an activated LoRA": config.alora_invocation_tokens,
        "changes its base model's own weights": not adapter.leaves_base(config),
    }
    features |= {f"holds {name:.120}": True for name in tensors if not _MATRIX.fullmatch(name)}
    return next((feature for feature, has in features.items() if has), "")
