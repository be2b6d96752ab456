"""How many tokens a model reads. This imports no torch, so that preparing data can use it."""

from typing import Any

# For a model without positions, such as Mamba.
UNLIMITED = 1 << 30


def longest_context(config: Any) -> int:
    """`config` is transformers' config of the whole model."""
    return getattr(config.get_text_config(), "max_position_embeddings", None) or UNLIMITED
