"""The objectives, by the names that recipes give them."""

from dataclasses import replace

from tutti_trainer.data import objective as detection
from tutti_trainer.objectives import dpo, grpo, kto, orpo, sft
from tutti_trainer.objectives.objective import Context, Objective
from tutti_trainer.spec import events
from tutti_trainer.spec.config import Recipe
from tutti_trainer.spec.errors import InputError

OBJECTIVES: dict[str, type[Objective]] = {
    "sft": sft.Sft,
    "dpo": dpo.Dpo,
    "kto": kto.Kto,
    "orpo": orpo.Orpo,
    "grpo": grpo.Grpo,
}
ROW_FORMATS = {name: kind.row_format for name, kind in OBJECTIVES.items()}


def settled(recipe: Recipe, name: str) -> Recipe:
    """The recipe with only this objective, and with the dropout that it trains with."""
    recipe = detection.settled(recipe, name)
    no_dropout = recipe.objective.disable_dropout and OBJECTIVES[name].honours_disable_dropout
    return replace(
        recipe,
        objective=replace(recipe.objective, disable_dropout=no_dropout),
        lora=replace(recipe.lora, dropout=0) if recipe.lora and no_dropout else recipe.lora,
    )


def create(context: Context) -> Objective:
    """For a recipe that is `settled`."""
    recipe, name = context.recipe, context.recipe.objective.name
    objective = OBJECTIVES[name].create(context)
    if objective.uses_reference and recipe.model.adapter:
        events.notice("the reference is the model with the adapter that this run starts from, and not its base")
    if not objective.may_report(best := recipe.scoring.best_metric.removeprefix("eval_")):
        hint = f"Name one of {', '.join(('loss', *objective.metrics))}."
        raise InputError(f"metric_for_best_model: {name.upper()} has no {best}", hint)
    return objective
