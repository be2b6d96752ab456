"""Makes a recipe's objective, and refuses data from which it could learn nothing."""

from typing import Any

from tutti_trainer.data.dataset import Dataset
from tutti_trainer.data.post_training import GOOD
from tutti_trainer.objectives.dpo import Dpo
from tutti_trainer.objectives.grpo import Grpo
from tutti_trainer.objectives.kto import Kto
from tutti_trainer.objectives.objective import Objective
from tutti_trainer.objectives.orpo import Orpo
from tutti_trainer.objectives.rollouts.rounds import Rounds
from tutti_trainer.objectives.sft import Sft
from tutti_trainer.parallel.world import World
from tutti_trainer.spec import events
from tutti_trainer.spec.config import SFT, Recipe
from tutti_trainer.spec.errors import InputError

# The paper that introduced KTO advises this ratio of the good answers' weight to that of the bad.
_BALANCED = (1.0, 4 / 3)


def of(recipe: Recipe, data: Dataset, tokenizer: Any, model_config: Any, world: World) -> Objective:
    objective = _make(recipe, data, tokenizer, model_config, world)
    if objective.uses_reference and recipe.model.adapter:
        events.notice("the reference is the model with the adapter that this run starts from, and not its base")
    best = recipe.scoring.best_metric.removeprefix("eval_")
    if best.startswith(("rewards/", "logps/")) and recipe.objective.name != "grpo" and best not in objective.metrics:
        message = f"metric_for_best_model: {recipe.objective.name.upper()} has no {best}"
        raise InputError(message, f"Name one of {', '.join(('loss', *objective.metrics))}.")
    return objective


def _make(recipe: Recipe, data: Dataset, tokenizer: Any, model_config: Any, world: World) -> Objective:
    settings = recipe.objective
    if settings.name == SFT:
        return Sft()
    if settings.sampling:
        rounds = Rounds(recipe, data, tokenizer, model_config, world)
        loss_type, balanced = (settings.loss_types or ["dapo"])[0], bool(recipe.train.router_loss)
        return Grpo(settings.beta, loss_type, settings.sampling, rounds, balanced=balanced)
    if settings.name == "kto":
        _advise_on_labels(recipe, data, world)
        return Kto(settings, data.max_length)
    if settings.name == "dpo":
        return Dpo(settings)
    if recipe.data.completion_only is None:
        events.notice("ORPO also learns the prompts, as in TRL; completion_only_loss: true leaves them out")
    return Orpo(settings.beta, prompts=not recipe.data.completion_only)


def _advise_on_labels(recipe: Recipe, data: Dataset, world: World) -> None:
    settings, labels = recipe.objective, [data.train.store[e].attached == GOOD for e in data.train.examples]
    good, bad = sum(labels), labels.count(False)
    if not (good and bad):
        raise InputError("the rows that are not held out all have one label", "Hold out fewer rows.")
    if not _BALANCED[0] <= settings.desirable_weight * good / (settings.undesirable_weight * bad) <= _BALANCED[1]:
        low, high = (share * settings.undesirable_weight * bad / good for share in _BALANCED)
        events.notice(
            f"{good} answers are good and {bad} bad; a desirable_weight of {low:.3g} to {high:.3g} balances them"
        )
    batch = recipe.train.batch_size * recipe.train.accumulation * world.size
    if batch < 2 and settings.loss_types != ["apo_zero_unpaired"]:
        raise InputError("KTO takes its baseline from a step's other rows", "Use a global batch of 2 or more.")
    steps = [labels[start : start + batch] for start in range(0, len(labels), batch)]
    if not recipe.data.shuffle and sum(len(set(step)) == 1 for step in steps) > 0.9 * len(steps):
        events.notice("the rows are sorted by label, and KTO takes them in order; set train_sampling_strategy: random")
