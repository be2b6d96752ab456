"""How long a step takes: its arithmetic at a share of the card's peak, and the bytes that its layout sends."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from tutti_trainer.planning import activations, cards
from tutti_trainer.planning.memory import Estimate
from tutti_trainer.planning.setting import Setting
from tutti_trainer.planning.shape import Attention, Block, Convolution, Experts, Mlp, Recurrence
from tutti_trainer.spec import limits

# The bytes that a card is taken to send in a second: within its node, to other nodes, and to its host.
NODE_RATE, NETWORK_RATE, HOST_RATE = 300e9, 50e9, 25e9
# Layouts are compared as on an H100 where the card is not known.
_USUAL_CARD = "H100"
# The share of the traffic beside the arithmetic that still delays it.
_NEVER_HIDDEN = 0.1


@dataclass(frozen=True)
class Pace:
    """A share of the card's peak, and the seconds that the host needs to launch one layer's passes."""

    utilisation: float
    layer_seconds: float


# On an H100, LoRA on an 8B model reached half of the peak, and the host took 7 ms a layer without CUDA graphs.
FAST, SLOW = Pace(0.55, 3e-3), Pace(0.3, 10e-3)
# Published runs of experts and hybrids reach about 0.7 of a dense model's share. Fewer kernels are fused for them here.
_UNEVEN_SHARE = {FAST: 0.7, SLOW: 0.35}


@dataclass(frozen=True)
class Transfer:
    """The bytes that a rank sends in a step. One that `blocks` cannot run beside the arithmetic."""

    sent: float
    rate: float
    blocks: bool = False


def _operations(s: Setting, block: Block) -> tuple[float, float]:
    """Those of a token in the forward pass, and in the backward pass."""
    used = block.active / block.count if isinstance(block, Experts) else 1
    products = 2 * sum(matrix.count * (used if matrix.copies > 1 else 1) for matrix in block.matrices)
    attention = 0.0
    if isinstance(block, Attention):
        row = s.usual_group * s.row / s.group
        attention = 4 * block.queries * min(row / 2, block.window or row)
    return products + attention, products * (1 if s.recipe.lora else 2) + 2.5 * attention


def _arithmetic(estimate: Estimate) -> float:
    """A rank's operations in a step."""
    s, batch = estimate.setting, estimate.usual_batch
    tiled = s.recipe.layout.tiled and batch.tokens / s.context > limits.TILE_TOKENS
    forwards, head = 1 + s.needs.reference, 2 * s.shape.table * s.trained_share * bool(s.needs.logits)
    each = head * (forwards + (1 if s.recipe.lora else 2)) + 2 * sum(other.parameters for other in s.others)
    for block, count in s.shape.blocks():
        forward, backward = _operations(s, block)
        again = batch.recomputes + bool(tiled and isinstance(block, Mlp | Experts))
        each += count * (forward * (forwards + again) + backward)
    return each * s.step_tokens / s.context


def _exchanged(s: Setting, block: Block) -> float:
    """The numbers of a token that ranks which share rows exchange around a block."""
    if isinstance(block, Attention):
        return 2 * (block.queries + activations.key_heads(block, s.context) * block.width)
    if isinstance(block, Recurrence | Convolution):
        return sum(matrix.outputs for matrix in block.matrices[:-1]) + block.matrices[-1].inputs
    return 0


def transfers(estimate: Estimate) -> Iterator[Transfer]:
    s, held, batch = estimate.setting, estimate.state, estimate.usual_batch
    ranks, passes, tokens = s.hardware.ranks, _passes(estimate), s.step_tokens / s.context

    def among(group: int, size: float, *, span: int = 0, blocks: bool = False) -> Transfer:
        """The ranks of the `group` lie within a run of `span`, by default next to each other."""
        inside = s.hardware.procs % (span or group) == 0
        return Transfer(size * (1 - 1 / group), NODE_RATE if inside else NETWORK_RATE, blocks)

    if s.fsdp:
        reductions, reduced = 1 if s.recipe.lora else passes, 4 * held.dense.trained
        gathered = held.ends.gathered + held.layers.gathered * (1 + s.fsdp.reshard)
        yield among(s.shards, passes * gathered + reductions * reduced)
        yield among(ranks // s.shards, 2 * reductions * reduced / s.shards, span=ranks)
        if estimate.offloads_state:
            # The host also makes the optimizer's step, for which it reads and writes all of the state.
            moved = passes * (2 * held.own.weights + held.own.gradients) + 2 * held.own.moments
            yield Transfer(moved, HOST_RATE, blocks=True)
    else:
        yield among(ranks, 2 * held.dense.gradients)
    trips = s.computed * tokens * (2 + batch.recomputes)
    yield among(s.context, trips * sum(_exchanged(s, block) * count for block, count in s.shape.blocks()), blocks=True)
    routed = sum(2 * b.active * b.width * count for b, count in s.shape.blocks() if isinstance(b, Experts))
    yield among(s.experts, trips * routed, blocks=True)
    fetched = held.experts.gathered * (2 + batch.recomputes) + s.computed * held.experts.trained
    if s.expert_shards > s.experts:
        yield among(s.expert_shards, passes * fetched / s.experts, blocks=True)
    yield among(ranks // s.expert_shards, 2 * held.experts.gradients / s.expert_shards, span=ranks)
    if s.recipe.layout.offload and batch.recomputes:
        yield Transfer(2 * tokens * s.shape.depth * s.passed * s.shape.stream, HOST_RATE, blocks=True)


def _passes(estimate: Estimate) -> int:
    return math.ceil(estimate.setting.step_tokens / estimate.usual_batch.tokens)


def with_traffic(estimate: Estimate, working: float) -> float:
    """The seconds of a step whose arithmetic takes `working`."""
    sent = list(transfers(estimate))
    beside = sum(transfer.sent / transfer.rate for transfer in sent if not transfer.blocks)
    waiting = sum(transfer.sent / transfer.rate for transfer in sent if transfer.blocks)
    return max(working + _NEVER_HIDDEN * beside, beside) + waiting


def step_seconds(estimate: Estimate, pace: Pace = FAST) -> float:
    s = estimate.setting
    peak = cards.peak_rate(s.hardware.card) or cards.peak_rate(_USUAL_CARD) or 0
    launching = _passes(estimate) * s.shape.depth * pace.layer_seconds * (1.3 if estimate.usual_batch.recomputes else 1)
    return with_traffic(estimate, max(launching, _arithmetic(estimate) / (peak * _utilisation(s, pace))))


def _utilisation(s: Setting, pace: Pace) -> float:
    uneven = not s.unpadded or any(isinstance(block, Experts | Recurrence) for block, _ in s.shape.blocks())
    return pace.utilisation * (_UNEVEN_SHARE[pace] if uneven else 1)


def hours(estimate: Estimate) -> dict[str, float | str] | None:
    """None unless the card and the run's length are known. Sampling is not modelled, nor products in float32."""
    s = estimate.setting
    card = cards.find(s.hardware.card)
    if not (card and s.hardware.gpu and s.steps) or s.needs.sampling or s.computed > 2:
        return None
    low, high = (s.steps * step_seconds(estimate, pace) / 3600 for pace in (FAST, SLOW))
    basis = (
        f"{s.steps:,} steps of {s.step_tokens * s.hardware.ranks // s.context:,} tokens at "
        f"{_utilisation(s, SLOW):.0%} to {_utilisation(s, FAST):.0%} of the {s.hardware.card}'s {card.tflops} TFLOP/s"
    )
    if s.hardware.ranks > 1:
        basis += f", with {NODE_RATE / 1e9:.0f} GB/s a card within a node and {NETWORK_RATE / 1e9:.0f} between nodes"
    basis += "; without loading, evaluation and checkpoints"
    return {
        "low": low,
        "high": high,
        "gpu_low": low * s.hardware.ranks,
        "gpu_high": high * s.hardware.ranks,
        "basis": basis,
    }
