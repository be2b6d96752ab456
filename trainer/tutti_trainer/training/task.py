"""What a run is to learn, settled before any weights load, so that a mistake in the recipe or the data costs little."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tutti_trainer.data import dataset
from tutti_trainer.data import objective as detection
from tutti_trainer.data.plan import Plan
from tutti_trainer.data.settings import DataSettings
from tutti_trainer.evaluation import held_out
from tutti_trainer.evaluation.in_training import Evaluator
from tutti_trainer.evaluation.questions import Question, QuestionMaker
from tutti_trainer.model import hub, quantised
from tutti_trainer.objectives import balance, registry
from tutti_trainer.objectives.objective import Context, Objective
from tutti_trainer.parallel.world import World
from tutti_trainer.spec.config import Recipe
from tutti_trainer.training import layout
from tutti_trainer.training.callbacks import Callbacks
from tutti_trainer.training.retention import Retention


@dataclass(frozen=True)
class Task:
    """Its recipe has one objective and its layout, and its tokenizer the result's chat template."""

    recipe: Recipe
    data: dataset.Dataset
    tokenizer: Any
    model_config: Any
    world: World
    objective: Objective
    plan: Plan
    evaluator: Evaluator
    callbacks: Callbacks
    layout: layout.Settled
    retention: Retention | None


def prepare_task(recipe: Recipe, world: World, objective: Objective | None = None) -> Task:
    """An `objective` takes the place of the recipe's."""
    if recipe.model.adapter:
        quantised.check_as_adapter(recipe.model)
    model_config, tokenizer = hub.load_config(recipe.model), hub.load_tokenizer(recipe.model)
    shape = layout.checked_shape(recipe, model_config, world)
    data = dataset.prepare(DataSettings.of(recipe), registry.ROW_FORMATS, tokenizer, model_config, world)
    settled = layout.settle(_settled(recipe, data.objective, model_config), shape, data.train, world)
    recipe, world = settled.recipe, world.laid_out(settled.recipe.layout)
    context = Context(
        settings=recipe.objective,
        train=recipe.train,
        data_settings=recipe.data,
        sharded=recipe.fsdp is not None or world.mesh.experts > 1,
        trust_remote_code=recipe.model.trust_remote_code,
        data=data,
        tokenizer=tokenizer,
        model_config=model_config,
        world=world,
        rows=DataSettings.of(recipe),
        kernels=recipe.kernels,
        output_dir=recipe.output.dir,
    )
    objective = objective or registry.create(
        context, continues_adapter=bool(recipe.model.adapter), best_metric=recipe.scoring.best_metric
    )
    objective = balance.added_to(objective, recipe.train.router_loss)
    plan = objective.plan(context)
    questions = partial(_held_out_questions, recipe, data, tokenizer, model_config)
    evaluator = Evaluator(
        recipe.scoring, questions, data, plan, tokenizer, model_config, world, sharded=context.sharded
    )
    retention = Retention(recipe.train.retain, objective, context, plan) if recipe.train.retain else None
    tokenizer.chat_template = data.chat_template
    callbacks = Callbacks(recipe.train.callbacks, world)
    return Task(recipe, data, tokenizer, model_config, world, objective, plan, evaluator, callbacks, settled, retention)


def _settled(recipe: Recipe, objective: str, model_config: Any) -> Recipe:
    """The recipe with only this objective, and with the dropout and the router loss that it trains with."""
    recipe = detection.settled(recipe, objective)
    no_dropout = recipe.objective.disable_dropout and registry.OBJECTIVES[objective].has_settings
    return replace(
        recipe,
        objective=replace(recipe.objective, disable_dropout=no_dropout),
        lora=replace(recipe.lora, dropout=0) if recipe.lora and no_dropout else recipe.lora,
        train=balance.settled(recipe.train, model_config),
    )


def _held_out_questions(
    recipe: Recipe, data: dataset.Dataset, tokenizer: Any, config: Any, most: int
) -> list[Question]:
    """`tokenizer` still has the base model's template."""
    maker = QuestionMaker(DataSettings.of(recipe), data.row_format, tokenizer, config, "", data.chat_template)
    return list(maker.questions(held_out.rows(recipe.data, recipe.objective, data, maker.reader, most)))
