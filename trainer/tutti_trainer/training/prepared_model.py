"""Assembles the model, its adapter, its kernels and its parallelism for this rank."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tutti_trainer.data.images.processor import Processor
from tutti_trainer.kernels import choice, context, eaft, graphs, lora, offload, rounding, simulation, tiling, token_rows
from tutti_trainer.kernels.qat import Qat
from tutti_trainer.kernels.scorer import Scorer
from tutti_trainer.model import architectures, image_parts, loading, precision, vocabulary, weights
from tutti_trainer.model.feature_cache import FeatureCache
from tutti_trainer.model.tower import Tower
from tutti_trainer.objectives.objective import Criterion, Objective
from tutti_trainer.parallel import strategies
from tutti_trainer.parallel.experts import ExpertParallel
from tutti_trainer.parallel.world import World
from tutti_trainer.spec import events
from tutti_trainer.spec.config import Recipe
from tutti_trainer.training import osft
from tutti_trainer.training.lisa import Lisa


@dataclass(frozen=True)
class PreparedModel:
    """`adapter` is peft's wrapper around `model`, or None in full fine-tuning.

    `reference` pairs each trained weight with this rank's part of its first value, if the objective needs that.
    """

    model: Any
    adapter: Any
    scorer: Scorer
    criterion: Criterion
    strategy: strategies.Single
    formats: precision.Precision
    reference: list[tuple[torch.nn.Parameter, torch.Tensor]]
    update: rounding.Update
    new_tokens: Sequence[vocabulary.NewToken]
    qat: Qat | None = None
    lisa: Lisa | None = None
    subspaces: osft.Subspaces | None = None

    def trainable(self) -> dict[str, torch.nn.Parameter]:
        return {name: parameter for name, parameter in self.model.named_parameters() if parameter.requires_grad}


def build(
    recipe: Recipe,
    config: Any,
    world: World,
    objective: Objective,
    new_tokens: loading.NewTokens = (),
    processor: Processor | None = None,
) -> PreparedModel:
    """`processor` is for data that has images."""
    events.phase(f"Loading {recipe.model.name}")
    formats = precision.choose(recipe.model, recipe.train, config, world.device)
    world.limit_gpu_memory(recipe.kernels.max_gpu_memory)
    loaded = loading.load(
        recipe.model if processor else image_parts.frozen(recipe.model),
        recipe.lora,
        recipe.fsdp,
        recipe.train,
        config,
        formats,
        world,
        new_tokens,
        on_gpu=simulation.is_gpu(world.device),
    )
    model, adapter, fsdp, gathered = loaded.model, loaded.adapter, loaded.fsdp, loaded.gathered
    if recipe.objective.disable_dropout and objective.has_settings:
        _disable_dropout(model)
    ratio = recipe.train.unfreeze_ratio
    guarded = osft.freeze_the_rest(model, has_new_tokens=bool(loaded.new_tokens)) if ratio else set()
    token_rows.install(model)
    chosen = choice.install(
        model,
        recipe.kernels,
        formats,
        world,
        eager=recipe.model.attention == "eager" or bool(processor and not processor.family.unpadded),
        in_fp8=recipe.train.fp8,
        summed=objective.summed,
        temperature=objective.temperature,
        sharded=gathered is not None,
    )
    if recipe.train.eaft:
        chosen.head = eaft.weighing(chosen.head, model, recipe.train)
    qat = Qat(model, recipe.train) if recipe.train.qat_weights else None
    scorer = Scorer(
        model,
        chosen,
        world.device,
        autocast=formats.autocast,
        noise=recipe.train.neftune_alpha,
        routers=objective.routers,
    )
    scorer.context, scorer.tiles = context.install(model, world), tiling.install(model, chosen.keys, world)
    if world.layout.offload:
        scorer.offload = offload.Offload(world.device, model.config.get_text_config().hidden_size)
    if processor:
        scorer.tower = Tower(model, processor, FeatureCache(world))
        image_parts.gather_with_root(model)
    criterion = Criterion(scorer, objective)
    strategy = _strategy(criterion, loaded, world)
    if loaded.locations:
        weights.fill(model, loaded.locations, world.device)
        weights.fill_rows(model, loaded.first_rows)
    objective.load_beside(scorer, fsdp)
    if recipe.kernels.cuda_graphs and not (fsdp or scorer.context or qat):
        _add_graphs(scorer, recipe, world.device)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad and objective.uses_reference]
    reference = [(parameter, strategies.local(parameter.detach()).clone()) for parameter in trained]
    lisa = Lisa(model, recipe.train) if recipe.train.lisa_layers else None
    subspaces = osft.Subspaces(model, guarded, ratio, world) if ratio else None
    parts = (model, adapter, scorer, criterion, strategy, formats, reference, chosen.update, loaded.new_tokens)
    return PreparedModel(*parts, qat, lisa, subspaces)


def _strategy(criterion: Criterion, loaded: loading.Loaded, world: World) -> strategies.Single:
    model, apart = loaded.model, set(loaded.spread.weights if loaded.spread else ())
    dense: strategies.Single
    if loaded.fsdp:
        adapter = loaded.adapter is not None
        dense = strategies.Sharded(criterion, model, loaded.fsdp, loaded.gathered, world, adapter=adapter, apart=apart)
    # DDP refuses a model in which only the experts train.
    elif world.size > 1 and any(weight.requires_grad and weight not in apart for weight in model.parameters()):
        dense = strategies.Replicated(criterion, apart)
    else:
        dense = strategies.Single(criterion)
    return ExpertParallel(dense, loaded.spread, world) if loaded.spread else dense


def _disable_dropout(model: Any) -> None:
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0
        if isinstance(getattr(module, "attention_dropout", None), float):
            module.attention_dropout = 0.0


def _add_graphs(scorer: Scorer, recipe: Recipe, device: torch.device) -> None:
    """A graph repeats the same kernels on the same memory, so nothing in the layers may vary but their input."""
    body = architectures.text_model(scorer.model)
    trained = {name: parameter for name, parameter in body.named_parameters() if parameter.requires_grad}
    # tutti's LoRA layers never call their Dropout modules.
    unused = {m for layer in body.modules() if isinstance(layer.forward, lora.Forward) for m in layer.modules()}
    varies = (
        scorer.choice.recurrent
        or recipe.train.neftune_alpha > 0
        or any(map(architectures.is_experts, body.modules()))
        or any(isinstance(m, torch.nn.Dropout) and m.p > 0 and m not in unused for m in body.modules())
    )
    if trained and not varies and scorer.choice.replayable and (recorder := graphs.recorder(device)):
        scorer.graphs = graphs.Graphs(scorer.states, trained, recorder)
        scorer.choice.names["graphs"] = "cuda"
