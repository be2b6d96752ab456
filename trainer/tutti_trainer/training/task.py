"""What a run is to learn, settled before any weights load, so that a mistake in the recipe or the data costs little."""

from dataclasses import dataclass

from tutti_trainer.data import dataset
from tutti_trainer.data.plan import Plan
from tutti_trainer.evaluation.in_training import Evaluator
from tutti_trainer.model import hub
from tutti_trainer.objectives import balance, registry
from tutti_trainer.objectives.objective import Context, Objective
from tutti_trainer.parallel.world import World
from tutti_trainer.spec.config import Recipe


@dataclass(frozen=True)
class Task(Context):
    """Its recipe has one objective, and its tokenizer the chat template that the result is saved with."""

    objective: Objective
    plan: Plan
    evaluator: Evaluator


def prepare_task(recipe: Recipe, world: World, objective: Objective | None = None) -> Task:
    """An `objective` takes the place of the recipe's."""
    model_config, tokenizer = hub.load_config(recipe.model), hub.load_tokenizer(recipe.model)
    data = dataset.prepare(recipe, registry.ROW_FORMATS, tokenizer, model_config, world)
    recipe = balance.settled(registry.settled(recipe, data.objective), model_config)
    context = Context(recipe, data, tokenizer, model_config, world)
    objective = balance.added_to(objective or registry.create(context), recipe.train.router_loss)
    plan = objective.plan(context)
    evaluator = Evaluator(recipe, data, plan, tokenizer, model_config, world)
    tokenizer.chat_template = data.chat_template
    return Task(recipe, data, tokenizer, model_config, world, objective, plan, evaluator)
