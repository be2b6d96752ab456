"""Chooses the fastest layout that fits, in all that a recipe leaves open. No layout changes what is learned."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from tutti_trainer.planning import budget, degrees, host, speed
from tutti_trainer.planning.memory import Estimate
from tutti_trainer.planning.setting import Setting
from tutti_trainer.planning.shape import Shape
from tutti_trainer.spec.config import Fsdp

FULL_SHARD = Fsdp(hybrid=False, reshard=True, offload=False)
# A layout that leaves the allocator little room counts as this much slower, since it may cost a restart.
_TIGHT = 1.3
# Each part of a layout must gain this much to be worth having.
_WORTH = 1.02
# Peaks within this ratio count as the same.
_SAME_PEAK = 1.03


@dataclass(frozen=True)
class Choice:
    """`plain` is the layout with all that the recipe leaves open turned off."""

    estimate: Estimate
    plain: Estimate

    @property
    def reason(self) -> str:
        hardware = self.plain.setting.hardware
        needed, memory = size(self.estimate.parts.total), size(hardware.memory)
        if not fits(self.estimate):
            return f"no layout fits in {memory}, and this one needs the least: about {needed}"
        if self.estimate is self.plain:
            return f"it needs about {needed} of {memory}"
        if not fits(self.plain):
            return (
                f"it is the fastest that fits, with about {needed} of {memory}; "
                f"{summary(self.plain)} would need {size(self.plain.parts.total)}"
            )
        return f"it needs about {needed} of {memory}, and should be faster or safer than {summary(self.plain)}"


def size(count: float) -> str:
    return f"{count / (1 << 30):.1f} GiB" if count >= 1 << 30 else f"{count / (1 << 20):.0f} MiB"


def fits(estimate: Estimate) -> bool:
    return estimate.parts.total <= estimate.setting.hardware.memory and _host_holds(estimate)


def _host_holds(estimate: Estimate) -> bool:
    return not 0 < estimate.setting.hardware.host_memory < host.offloaded_bytes(estimate)


def _is_roomy(estimate: Estimate) -> bool:
    hardware = estimate.setting.hardware
    return not hardware.gpu or estimate.least <= budget.USABLE * hardware.memory


def _teachers(s: Setting) -> tuple[Shape, ...]:
    return s.others if s.needs.teacher else ()


def _may_spread_weights(s: Setting) -> bool:
    """Spread weights need NCCL and a folder that all nodes share, and then only the batched decoder can generate."""
    apart = s.hardware.nodes > 1 and s.recipe.output.mirror
    generates = s.needs.sampling or s.recipe.scoring.metrics or s.recipe.scoring.compare
    unpadded = s.unpadded and all(teacher.unpadded for teacher in _teachers(s))
    return s.hardware.nccl and not apart and (unpadded or not generates)


def _shardings(s: Setting) -> list[Fsdp | None]:
    hardware, found = s.hardware, [s.recipe.fsdp]
    if not (s.recipe.layout.choose_sharding and s.shardable and _may_spread_weights(s)):
        return found
    if hardware.nodes > 1 and hardware.procs > 1:
        found.append(replace(FULL_SHARD, hybrid=True))
    if hardware.ranks > 1:
        found.append(FULL_SHARD)
    # This takes so much of the host that it must be known to have it.
    return [*found, replace(FULL_SHARD, offload=True)] if hardware.gpu and hardware.host_memory else found


def candidates(s: Setting, *, frugal: bool = False) -> Iterator[Estimate]:
    """The plain layout comes first. `frugal` leaves out most of those that another is sure to undercut."""
    recipe, layout, gpu = s.recipe, s.recipe.layout, s.hardware.gpu
    contexts, experts = degrees.allowed(recipe, s.base, s.hardware.ranks)
    for teacher in _teachers(s):
        contexts = [degree for degree in contexts if degree in degrees.allowed(recipe, teacher, s.hardware.ranks)[0]]
    # dp_shard_size counts the ranks that the other degrees leave.
    free = s.hardware.nccl and not layout.shards
    options: list[list[Any]] = [
        contexts if free and not layout.context else [layout.context],
        [False, True] if layout.tiled is None and s.known else [layout.tiled],
        [False, True] if layout.offload is None and gpu and recipe.train.recompute is not False else [layout.offload],
        # A GPU recomputes whatever does not fit.
        [None, True] if recipe.train.recompute is None and not gpu else [recipe.train.recompute],
    ]
    experts = experts if free and not layout.experts and _may_spread_weights(s) else [layout.experts]
    for fsdp, spread in itertools.product(_shardings(s), experts):
        for context, tiled, offload, recompute in itertools.product(*(x[-1:] if frugal else x for x in options)):
            # Ranks that share rows take as many as they would have taken apart.
            accumulation = recipe.train.accumulation * (1 if layout.context else context or 1)
            train = replace(recipe.train, accumulation=accumulation, recompute=recompute)
            chosen = replace(layout, context=context, experts=spread, tiled=tiled, offload=offload)
            yield Estimate(replace(s, recipe=replace(recipe, fsdp=fsdp, layout=chosen, train=train)))


def _cost(estimate: Estimate) -> float:
    s = estimate.setting
    parts = (s.fsdp, s.context > 1, s.experts > 1, s.recipe.layout.tiled, s.recipe.layout.offload)
    return speed.step_seconds(estimate) * _WORTH ** sum(map(bool, parts)) * (1 if _is_roomy(estimate) else _TIGHT)


def choose(s: Setting, below: float = float("inf")) -> Choice:
    """`below` is the `least` of a layout that has run out of memory."""
    others = candidates(s)
    plain = next(others)
    at_ease = not s.hardware.gpu or (_is_roomy(plain) and not plain.usual_batch.recomputes)
    if fits(plain) and at_ease and _undercuts(plain, below):
        return Choice(plain, plain)
    everything = [plain, *filter(_host_holds, others)]
    fitting = [estimate for estimate in everything if fits(estimate) and _undercuts(estimate, below)]
    if not fitting:
        smaller = [estimate for estimate in everything if _undercuts(estimate, below)] or everything
        least = min(estimate.least for estimate in smaller)
        fitting = [estimate for estimate in smaller if estimate.least <= _SAME_PEAK * least]
    return Choice(min(fitting, key=_cost), plain)


def _undercuts(estimate: Estimate, least: float) -> bool:
    """The runtime is the same under any layout."""
    return estimate.least - estimate.runtime < (least - estimate.runtime) / _SAME_PEAK


def has_smaller(s: Setting, failed: Estimate) -> bool:
    return any(_host_holds(other) and _undercuts(other, failed.least) for other in candidates(s))


def strategy(s: Setting) -> str:
    if s.fsdp:
        return "FSDP" if s.shards == s.hardware.ranks else "hybrid FSDP"
    return "DDP" if s.hardware.ranks > 1 else "single process"


def summary(estimate: Estimate) -> str:
    s, recomputes = estimate.setting, estimate.micro_batch.recomputes
    parts = {
        strategy(s): True,
        "shards in host memory": estimate.offloads_state,
        f"rows spread over {s.context} ranks": s.context > 1,
        f"experts divided among {s.experts} ranks": s.experts > 1,
        "recomputation": recomputes,
        "tiled MLPs": s.recipe.layout.tiled,
        "activations in host memory": s.recipe.layout.offload and recomputes,
    }
    return ", ".join(part for part, used in parts.items() if used)


def describe(choice: Choice) -> dict[str, Any]:
    """For `tutti check` and the start event. Where a key sets a part by hand, the part has that key's name."""
    s = choice.estimate.setting
    return {
        "strategy": strategy(s),
        "shards": s.shards,
        "fsdp_offload": choice.estimate.offloads_state,
        "context_parallel_size": s.context,
        "expert_parallel_size": s.experts,
        "gradient_checkpointing": choice.estimate.micro_batch.recomputes,
        "tiled_mlp": bool(s.recipe.layout.tiled),
        "activation_offloading": bool(s.recipe.layout.offload),
        "summary": summary(choice.estimate),
        "reason": choice.reason,
    }
