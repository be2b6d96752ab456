"""What a run takes of each node's memory, and of its storage."""

import math

from tutti_trainer.planning.memory import Estimate

# An allowance for a rank's Python, PyTorch and the driver's libraries, which has not been measured.
_GPU_RANK_BYTES = 3 << 30


def offloaded_bytes(estimate: Estimate) -> int:
    """What the layout itself keeps on a node's host, and no setting but the layout's avoids."""
    s, own = estimate.setting, estimate.state.own
    state = own.weights + own.gradients * (1 + s.needs.reference) + own.moments if estimate.offloads_state else 0
    return int(s.hardware.procs * (state + estimate.offloaded_activations))


def memory_bytes(estimate: Estimate) -> int:
    """For the first node, which has the most to hold. The system's cache of files is left out."""
    s = estimate.setting
    procs = s.hardware.procs
    if not s.hardware.gpu:
        return procs * estimate.parts.total
    copies = estimate.checkpoint_copy * (procs if s.fsdp or s.experts > 1 else 1)
    # These cannot be read shard by shard, so each rank first loads all of them.
    whole = s.fsdp and (s.base.stored_quantised or (s.recipe.lora and not s.plain_lora))
    loading = procs * s.shape.parameters * s.held if whole else 0
    passing = max(copies, estimate.result_copy, loading)
    return int(procs * _GPU_RANK_BYTES + offloaded_bytes(estimate) + passing)


def checkpoint_bytes(estimate: Estimate) -> int:
    return int(estimate.state.whole.gradients + estimate.state.whole.moments)


def checkpoints(estimate: Estimate) -> int:
    """The most that exist at once. Where the run's length is not known, it is taken to save once by its schedule."""
    s = estimate.setting
    save, output = s.recipe.save, s.recipe.output
    scheduled = int(save.strategy != "no")
    if save.strategy == "epoch":
        scheduled = math.ceil(s.recipe.train.epochs)
    elif save.strategy == "steps":
        scheduled = max(1, math.ceil((s.steps if save.steps >= 1 else 1) / save.steps))
    kept = min(scheduled, output.keep_checkpoints or scheduled) + (output.save_every != 0)
    # An old one goes only once the new one is complete.
    return kept + (output.save_every != 0 or scheduled > kept)


def disk_bytes(estimate: Estimate) -> int:
    """The checkpoints, the result, and the base model unless it is a folder that exists already."""
    s = estimate.setting
    result = estimate.state.whole.gradients if s.recipe.lora else s.shape.parameters * s.held
    base = (
        0
        if s.recipe.model.name.startswith("/") and not s.recipe.model.origin
        else s.base.parameters * s.base.stored_bytes
    )
    return int(checkpoints(estimate) * checkpoint_bytes(estimate) + result + base)
