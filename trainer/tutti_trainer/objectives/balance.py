"""The load-balancing loss of a mixture of experts: how much it weighs in a run."""

from dataclasses import replace
from typing import Any

from tutti_trainer.protocol.config import Recipe
from tutti_trainer.protocol.errors import InputError


def coefficient(recipe: Recipe, config: Any) -> float:
    """The recipe's, or else the model's own where the recipe's dialect or the model's config turns the loss on."""
    text, asked = config.get_text_config(), recipe.train.router_loss
    experts = getattr(text, "num_local_experts", 0) or getattr(text, "num_experts", 0)
    if not (experts and hasattr(text, "output_router_logits")):
        if asked:
            raise InputError(f"router_aux_loss_coef: {config.model_type} has no auxiliary loss", "Remove the key.")
        return 0.0
    if asked is not None:
        return asked
    is_on = recipe.train.model_router_loss or text.output_router_logits
    return float(getattr(text, "router_aux_loss_coef", 0.0)) if is_on else 0.0


def settled(recipe: Recipe, config: Any) -> Recipe:
    """The recipe with the coefficient that applies, or with None if the loss is off, for checkpoints to compare."""
    weight = coefficient(recipe, config)
    return replace(recipe, train=replace(recipe.train, router_loss=weight or None, model_router_loss=False))
