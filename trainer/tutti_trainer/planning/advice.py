"""Settings under which a run would fit, and settings that cost time and gain nothing."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tutti_trainer.planning import host, layouts
from tutti_trainer.planning.memory import Estimate
from tutti_trainer.planning.setting import Setting
from tutti_trainer.spec.config import Layout, Lora

_MOST_SUGGESTIONS, _MOST_RANKS, _SHORTEST_ROW = 4, 512, 256
_ADAPTER = Lora(
    r=16,
    alpha=16,
    dropout=0.05,
    targets=["all-linear"],
    modules_to_save=None,
    bias="none",
    init="true",
    rslora=False,
    dora=False,
)


@dataclass(frozen=True)
class _Change:
    """`flags` make the same change, and `cost` says what is given up."""

    setting: Setting
    flags: str
    cost: str


def _with(s: Setting, section: str = "", **values: Any) -> Setting:
    changed = {section: replace(getattr(s.recipe, section), **values)} if section else values
    return replace(s, recipe=replace(s.recipe, **changed))


def _can_fit(s: Setting) -> bool:
    return any(map(layouts.fits, layouts.candidates(s, frugal=True)))


def _another_layout(s: Setting) -> _Change | None:
    """Sets otherwise what the recipe sets by hand."""
    recipe, layout = s.recipe, s.recipe.layout
    freed = (
        replace(layout, tiled=None, offload=None) if layout.shards or layout.replicas else Layout(choose_sharding=True)
    )
    offloads = bool(recipe.fsdp and recipe.fsdp.offload)
    keeps_fsdp = offloads or not freed.choose_sharding
    free = _with(_with(s, "train", recompute=None), fsdp=recipe.fsdp if keeps_fsdp else None, layout=freed)
    best = layouts.choose(replace(free, hardware=replace(s.hardware, host_memory=0))).estimate.setting
    changes = {
        "context_parallel_size": (layout.context, best.context),
        "expert_parallel_size": (layout.experts, best.experts),
    }
    flags = [f"{key}={new}" for key, (old, new) in changes.items() if old and old != new]
    degrees = {"context": layout.context and best.context, "experts": layout.experts and best.experts}
    changed = _with(s, "layout", **degrees)
    if best.fsdp and not layout.choose_sharding and best.fsdp != recipe.fsdp:
        changed = _with(changed, fsdp=best.fsdp)
        flags.append(f"fsdp={'hybrid' if best.fsdp.hybrid else 'full'}_shard")
    for key, section, name, wanted in (
        ("gradient_checkpointing", "train", "recompute", Estimate(best).micro_batch.recomputes),
        ("tiled_mlp", "layout", "tiled", best.recipe.layout.tiled),
        ("activation_offloading", "layout", "offload", best.recipe.layout.offload),
    ):
        if wanted and getattr(getattr(recipe, section), name) is False:
            changed = _with(changed, section, **{name: True})
            flags.append(f"{key}=true")
    return _Change(changed, " ".join(f"--set {flag}" for flag in flags), "slower steps") if flags else None


def _smaller_batches(s: Setting) -> _Change | None:
    """A GPU sizes its micro-batches by itself. Less accumulation alone, which is often advised, frees no memory."""
    train, changed = s.recipe.train, s
    rows = train.batch_size * train.accumulation
    for size in range(0 if s.hardware.gpu else train.batch_size - 1, 0, -1):
        if rows % size == 0 and _can_fit(changed := _with(s, "train", batch_size=size, accumulation=rows // size)):
            break
    if Estimate(changed).micro_batch.tokens == Estimate(s).micro_batch.tokens:
        return None
    train = changed.recipe.train
    flags = (
        f"--set per_device_train_batch_size={train.batch_size} --set gradient_accumulation_steps={train.accumulation}"
    )
    return _Change(changed, flags, "more micro-batches")


def _offloading(s: Setting) -> _Change | None:
    if not s.hardware.gpu or not s.shardable or (s.fsdp and s.fsdp.offload):
        return None
    changed = _with(_with(s, "layout", choose_sharding=False), fsdp=replace(layouts.FULL_SHARD, offload=True))
    needed = layouts.size(host.memory_bytes(Estimate(changed)))
    return _Change(changed, "--set 'fsdp=full_shard offload'", f"much slower steps, and {needed} of host memory")


def _more_nodes(s: Setting) -> _Change | None:
    if not s.hardware.gpu or not s.shardable:
        return None
    sharded = s.recipe.layout.choose_sharding or s.recipe.fsdp == layouts.FULL_SHARD
    changed = s if sharded else _with(s, fsdp=layouts.FULL_SHARD)
    while changed.hardware.ranks < _MOST_RANKS:
        changed = replace(changed, hardware=replace(s.hardware, nodes=2 * changed.hardware.nodes))
        if _can_fit(changed):
            break
    flags = f"--nodes {changed.hardware.nodes}{'' if sharded else ' --set fsdp=full_shard'}"
    return _Change(changed, flags, "more GPUs, and a global batch that grows with them")


def _halving(s: Setting) -> _Change | None:
    if s.held == 2 or s.narrow or not s.hardware.bf16:
        return None
    return _Change(_with(s, "model", dtype="bfloat16"), "--set dtype=bfloat16", "weights in bfloat16")


def _small_moments(s: Setting) -> _Change | None:
    if s.recipe.optimizer.name != "adamw":
        return None
    return _Change(_with(s, "optimizer", name="adamw_8bit"), "--set optim=adamw_8bit", "AdamW's moments in 8 bits")


def _adapting(enable: str, s: Setting) -> _Change | None:
    flags = f"--set {enable} --set lora_r={_ADAPTER.r} --set lora_target_modules=all-linear"
    return None if s.recipe.lora else _Change(_with(s, lora=_ADAPTER), flags, "only an adapter trains")


def _quantising(s: Setting) -> _Change | None:
    if s.bits or s.base.stored_quantised:
        return None
    return _Change(
        _with(s, "model", bits=4, quantize_experts=True), "--set load_in_4bit=true", "base weights in 4 bits"
    )


def _shortening(s: Setting) -> _Change | None:
    limit = s.row
    while (limit := limit // 2) >= _SHORTEST_ROW and not s.needs.sampling:
        rows = replace(s.rows, longest=min(limit, s.rows.longest))
        if _can_fit(changed := replace(_with(s, "data", max_length=limit), rows=rows)):
            return _Change(changed, f"--set max_length={limit}", "long rows are cut")
    return None


def suggestions(s: Setting, enable_lora: str) -> list[dict[str, Any]]:
    """For a run that does not fit. `enable_lora` is the setting with which the recipe's dialect asks for an adapter."""
    adapting = partial(_adapting, enable_lora)
    # Each is tried in turn, and each of its remedies only while the run does not fit. The first learns the same.
    plans: list[list[Callable[[Setting], _Change | None]]] = [
        [_smaller_batches, _another_layout],
        [_halving, _small_moments, _another_layout, _smaller_batches],
        [adapting, _halving, _another_layout, _smaller_batches],
        [adapting, _quantising, _halving, _small_moments, _another_layout, _smaller_batches],
        [_more_nodes, _another_layout],
        [_offloading, _another_layout],
        [_shortening],
    ]
    found: dict[str, dict[str, Any]] = {}
    for plan in plans:
        changes: list[_Change] = []
        for remedy in plan:
            if change := remedy(changes[-1].setting if changes else s):
                changes.append(change)
                if _can_fit(change.setting):
                    flags, cost = " ".join(c.flags for c in changes), "; ".join(c.cost for c in changes)
                    peak = layouts.choose(change.setting).estimate.parts.total
                    found[flags] = {"flags": flags, "cost": cost, "peak_bytes": peak}
                    break
        if len(found) == _MOST_SUGGESTIONS:
            break
    return list(found.values())


def waste(s: Setting) -> Iterator[tuple[str, str]]:
    """Each rule's name and message. With half of the memory to spare, the estimate's error does not matter."""

    def is_roomy(changed: Setting) -> bool:
        # Micro-batches would grow to fill any room.
        unlimited = replace(changed, hardware=replace(s.hardware, memory=1 << 60))
        return Estimate(unlimited).parts.total < s.hardware.memory / 2

    if s.hardware.gpu and s.shards > 1 and is_roomy(_with(s, fsdp=None)):
        advice = "and FSDP only adds traffic: use --set fsdp=no_shard"
        yield "needless-sharding", f"the whole model fits on each GPU with room to spare, {advice}"
    # A GPU recomputes only what does not fit.
    asked = s.recipe.train.recompute and not s.hardware.gpu
    if asked and s.rows.longest and is_roomy(_with(s, "train", recompute=False)):
        advice = "use --set gradient_checkpointing=false"
        yield "needless-recompute", f"there is room for all activations, and recomputing them costs time: {advice}"
