"""Settles a run's layout from its real cards and rows, and moves to a smaller one after memory has run out."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import transformers

from tutti_trainer.data.dataset import Split
from tutti_trainer.kernels import simulation
from tutti_trainer.model import precision
from tutti_trainer.parallel.world import World
from tutti_trainer.planning import degrees, layouts, model_config, needs
from tutti_trainer.planning.setting import Hardware, Rows, Setting
from tutti_trainer.planning.shape import Shape
from tutti_trainer.runtime.coordination.store import RankView
from tutti_trainer.spec import events
from tutti_trainer.spec.config import Recipe
from tutti_trainer.spec.errors import ExplainedError, InputError, is_out_of_memory
from tutti_trainer.spec.limits import RUNTIME_BYTES
from tutti_trainer.training import memory

# A note for the restart: the estimated bytes of a layout that has run out of memory.
_TOO_LARGE = "layout-limit-"
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@dataclass(frozen=True)
class Settled:
    """`asked` has the user's recipe. It and `choice` are None for a model that cannot be sized."""

    recipe: Recipe
    asked: Setting | None = None
    choice: layouts.Choice | None = None

    def setup(self) -> dict[str, Any]:
        return {"layout": layouts.describe(self.choice)} if self.choice else {}


def checked_shape(recipe: Recipe, config: Any, world: World) -> Shape | None:
    """Refuses degrees that do not suit the model."""
    try:
        shape = model_config.read(config.to_dict())
    except model_config.UnreadableError:
        if recipe.layout.context > 1 or recipe.layout.experts > 1:
            hint = "Remove context_parallel_size and expert_parallel_size."
            raise InputError(f"the rows and experts of {config.model_type} cannot be spread over ranks", hint) from None
        return None
    if not type(config).__module__.startswith("transformers."):
        shape = replace(shape, known=False, unpadded=False)
    degrees.check(recipe, shape, world.size)
    return shape


def settle(recipe: Recipe, shape: Shape | None, data: Split, world: World) -> Settled:
    """Every rank must call this, and all choose the same."""
    if not shape:
        return Settled(recipe)
    lengths, trained = data.store.lengths[data.examples], data.store.trained_counts[data.examples]
    rows = Rows(
        count=len(lengths) // needs.of(recipe).rows_together,
        tokens=int(lengths.sum()),
        trained_tokens=int(trained.sum()),
        longest=int(lengths.max()),
    )
    hardware = _hardware(recipe, world)
    failed, others = world.gather((RankView().recall(_TOO_LARGE), tuple(_other_shapes(recipe))))[0]
    asked = Setting(recipe, shape, hardware, rows, others)
    choice = layouts.choose(asked, min(failed, default=float("inf")))
    if choice.estimate is choice.plain:
        return Settled(recipe, asked, choice)
    if failed:
        events.notice(f"after running out of memory, the layout is {layouts.summary(choice.estimate)}")
    else:
        events.notice(f"the layout is {layouts.summary(choice.estimate)}: {choice.reason}")
    chosen = choice.estimate.setting
    if recipe.output.sample_prompt and (chosen.fsdp or chosen.experts > 1):
        events.notice("the sample prompt is not answered, since the weights are spread over the ranks")
    return Settled(chosen.recipe, asked, choice)


def _other_shapes(recipe: Recipe) -> Iterator[Shape]:
    for name in needs.of(recipe).other_models:
        # The objective reports a model that cannot be read.
        with suppress(OSError, ValueError, model_config.UnreadableError):
            yield model_config.read(transformers.PretrainedConfig.get_config_dict(name)[0])


def _hardware(recipe: Recipe, world: World) -> Hardware:
    """The least of what any rank has."""
    gpu, host = simulation.is_gpu(world.device), _host_memory()
    own = host // world.local_size
    if gpu:
        own = memory.free_bytes(world, recipe.kernels.max_gpu_memory) + RUNTIME_BYTES
    mine = (own, host, precision.has_bf16(world.device), bool(find_spec("fla")))
    own, host, bf16, fla = map(min, zip(*world.gather(mine), strict=True))
    return Hardware(
        nodes=world.size // world.local_size,
        procs=world.local_size,
        gpu=gpu,
        memory=own,
        host_memory=host,
        card=world.gather(world.device_name())[0],
        bf16=bf16,
        nccl=world.device.type != "cuda" or (dist.is_initialized() and "nccl" in str(dist.get_backend())),
        fla=fla,
    )


def _host_memory() -> int:
    """The machine's, or a container's limit."""
    limits = [Path(file).read_text().strip() for file in _CONTAINER_LIMITS if os.path.exists(file)]
    return min([os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *map(int, filter(str.isdigit, limits))])


@contextmanager
def falling_back(settled: Settled, world: World) -> Iterator[None]:
    """If the device's memory runs out, and smaller micro-batches cannot help, the restart takes a smaller layout."""
    try:
        yield
    except (RuntimeError, MemoryError, ExplainedError) as error:
        explained = isinstance(error, ExplainedError)
        cause = error.__cause__ if isinstance(error, ExplainedError) and error.permanent else error
        # A smaller layout takes more of a GPU's host, and not less.
        on_device = isinstance(cause, torch.OutOfMemoryError) or world.device.type == "cpu"
        if not (cause and is_out_of_memory(cause) and on_device and settled.recipe.train.shrink_on_oom):
            raise
        if not (settled.asked and settled.choice and layouts.has_smaller(settled.asked, settled.choice.estimate)):
            raise
        RankView().remember(_TOO_LARGE, settled.choice.estimate.least)
        what = (
            str(error)
            if explained
            else f"out of {'GPU' if isinstance(cause, torch.OutOfMemoryError) else 'host'} memory"
        )
        message = f"{what}, with the layout {layouts.summary(settled.choice.estimate)}"
        raise ExplainedError("OutOfMemory", message, permanent=False) from cause
