"""A teacher's weights beside the student's: frozen, on the same kernels, and sharded if the student is."""

from dataclasses import replace
from typing import Any

import torch
from torch import nn

from tutti_trainer.data.encode import Tokens
from tutti_trainer.kernels import choice, context, simulation, tiling
from tutti_trainer.kernels.batch import Batch
from tutti_trainer.kernels.divergence import States
from tutti_trainer.kernels.scorer import Scorer
from tutti_trainer.model import architectures, identity, loading, precision, weights
from tutti_trainer.model import teacher as teachers
from tutti_trainer.objectives.objective import Context
from tutti_trainer.parallel import strategies
from tutti_trainer.spec import events
from tutti_trainer.spec.config import Fsdp
from tutti_trainer.spec.context_length import longest_context
from tutti_trainer.spec.errors import InputError


def check_fits(run: Context, config: Any, longest: int) -> None:
    """`longest` is the most tokens that an example can have."""
    degree, name = run.world.mesh.context, f"the teacher, a {config.model_type},"
    if longest > (positions := longest_context(config)):
        message = f"{name} reads {positions} tokens, and a row with its answer may have {longest}"
        raise InputError(message, "Lower max_length or max_completion_length.")
    if degree > 1 and (not architectures.is_unpadded(config) or config.get_text_config().num_attention_heads % degree):
        raise InputError(f"{name} cannot divide its attention among {degree} ranks", "Set context_parallel_size: 1.")


class Teacher(nn.Module):
    """Every rank makes this, and calls it for each of the student's micro-batches."""

    def __init__(self, run: Context, config: Any, student: Scorer, fsdp: Fsdp | None) -> None:
        super().__init__()
        assert run.settings.teacher
        spec = teachers.as_model(run.settings.teacher)
        # Its experts need not be as many as the student's, so only FSDP divides them.
        world = run.world.laid_out(replace(run.world.layout, experts=0, replicas=run.world.mesh.replicas, shards=0))
        events.phase(f"Loading the teacher, {spec.name}")
        formats, on_gpu = precision.choose(spec, run.train, config, world.device), simulation.is_gpu(world.device)
        sharding = fsdp and replace(fsdp, reshard=True)
        loaded = loading.load(spec, None, sharding, run.train, config, formats, world, (), on_gpu=on_gpu, frozen=True)
        model, gathered, eager = loaded.model, loaded.gathered, spec.attention == "eager"
        options: dict[str, Any] = {"summed": True, "temperature": student.choice.temperature, "sharded": bool(gathered)}
        chosen = choice.install(model, run.kernels, formats, world, eager=eager, in_fp8=False, **options)
        self.scorer = Scorer(model, chosen, world.device, autocast=formats.autocast, noise=0, routers=False)
        self.scorer.context, self.scorer.tiles = (
            context.install(model, world),
            tiling.install(model, chosen.keys, world),
        )
        if student.context:
            # A rank must have the same slice of the tokens in both models.
            chosen.share = student.choice.share = chosen.share and student.choice.share
        self.strategy = strategies.Single(self)
        if loaded.fsdp:
            self.strategy = strategies.Sharded(self, model, loaded.fsdp, gathered, world, adapter=False)
        if loaded.locations:
            weights.fill(model, loaded.locations, world.device)
        self.eval()
        pin = identity.of(spec, [])
        self.identity = pin["weights"] + pin["config"]

    def forward(self, batch: Batch) -> States:
        """FSDP leaves the head gathered afterwards, as it does for all that lies outside the layers."""
        with self.scorer.passing(batch):
            return self.scorer.last_states(batch.own())[0]

    @torch.no_grad()
    def states(self, examples: list[Tokens]) -> States:
        """At the trained positions that this rank has."""
        states: States = self(self.scorer.collate([examples]))
        return states
