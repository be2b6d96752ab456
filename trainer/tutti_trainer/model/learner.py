"""Assembles the model, its adapter, its kernels and its parallelism for this rank."""

from dataclasses import dataclass
from typing import Any

import torch

from tutti_trainer.distributed import parallel, weights
from tutti_trainer.distributed.world import World
from tutti_trainer.kernels import choice, graphs
from tutti_trainer.kernels.scorer import Scorer
from tutti_trainer.model import architectures, loading, precision
from tutti_trainer.objectives.objective import Criterion, Objective
from tutti_trainer.protocol import events
from tutti_trainer.protocol.config import SFT, Recipe


@dataclass(frozen=True)
class Learner:
    """`adapter` is peft's wrapper around `model`, or None in full fine-tuning.

    `reference` pairs each trained weight with this rank's part of its first value, if the objective needs that.
    """

    model: Any
    adapter: Any
    scorer: Scorer
    criterion: Criterion
    strategy: parallel.Single
    formats: precision.Precision
    reference: list[tuple[torch.nn.Parameter, torch.Tensor]]

    def trainable(self) -> dict[str, torch.nn.Parameter]:
        return {name: parameter for name, parameter in self.model.named_parameters() if parameter.requires_grad}


def build(recipe: Recipe, config: Any, world: World, objective: Objective) -> Learner:
    events.phase(f"Loading {recipe.model.name}")
    formats = precision.choose(recipe, config, world.device)
    loaded = loading.load(recipe, config, formats, world)
    model, adapter, fsdp, gathered = loaded.model, loaded.adapter, loaded.fsdp, loaded.gathered
    if recipe.objective.disable_dropout and recipe.objective.name != SFT:
        _disable_dropout(model)
    chosen = choice.install(model, recipe, formats, world, summed=objective.summed, sharded=gathered is not None)
    scorer = Scorer(
        model,
        chosen,
        world.device,
        autocast=formats.autocast,
        noise=recipe.train.neftune_alpha,
        routers=objective.routers,
    )
    criterion = Criterion(scorer, objective)
    strategy: parallel.Single
    if fsdp:
        strategy = parallel.Sharded(criterion, model, fsdp, gathered, world, adapter=adapter is not None)
    else:
        strategy = parallel.Replicated(criterion) if world.size > 1 else parallel.Single(criterion)
    if loaded.locations:
        weights.fill(model, loaded.locations)
    if recipe.kernels.cuda_graphs:
        _add_graphs(scorer, recipe, sharded=fsdp is not None)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad and objective.uses_reference]
    reference = [(parameter, parallel.local(parameter.detach()).clone()) for parameter in trained]
    return Learner(model, adapter, scorer, criterion, strategy, formats, reference)


def _disable_dropout(model: Any) -> None:
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0
        if isinstance(getattr(module, "attention_dropout", None), float):
            module.attention_dropout = 0.0


def _add_graphs(scorer: Scorer, recipe: Recipe, *, sharded: bool) -> None:
    trained = {name: p for name, p in architectures.text_model(scorer.model).named_parameters() if p.requires_grad}
    obstacles = {
        "they need a GPU": not scorer.choice.on_gpu,
        "they need FlashAttention": scorer.choice.names["attention"] != "flash",
        "recurrent layers run a row for each example": scorer.choice.recurrent,
        "experts get other tokens in every pass": any(map(architectures.is_experts, scorer.model.modules())),
        "FSDP moves the weights that they read": sharded,
        "NEFTune's noise is drawn for each example": recipe.train.neftune_alpha > 0,
        "nothing trains below the head": not trained,
    }
    if obstacle := next((reason for reason, applies in obstacles.items() if applies), ""):
        events.notice(f"CUDA graphs are off: {obstacle}")
        return
    scorer.graphs = graphs.Graphs(scorer.states, trained, graphs.Recorder())
    scorer.choice.names["graphs"] = "cuda"
