"""What a rank holds whatever its tokens: weights, gradients, the optimizer's moments, and FSDP's buffers."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tutti_trainer.planning import adapters, unfrozen
from tutti_trainer.planning.setting import BYTES, Setting
from tutti_trainer.planning.shape import Layer, Matrix, Shape
from tutti_trainer.spec.config import Model, Teacher
from tutti_trainer.spec.limits import ADAM8_BLOCK


@dataclass(frozen=True)
class Held:
    """Some of a model's tensors, in bytes, but for `trained`, which counts numbers."""

    weights: float = 0
    gradients: float = 0
    moments: float = 0
    trained: float = 0
    # The weights in the format in which FSDP gathers them.
    gathered: float = 0

    def times(self, factor: float) -> "Held":
        return Held(*(factor * value for value in vars(self).values()))


def total(parts: Iterable[Held]) -> Held:
    return Held(*map(sum, zip(*(vars(part).values() for part in parts), strict=True)))


def moment_bytes(optimizer: str, sizes: Sequence[int], itemsize: int) -> int:
    """For one weight. 8-bit moments take a byte each, and a float32 scale for each block of a row."""
    if optimizer == "sgd":
        return 0
    if optimizer == "adamw_8bit" and len(sizes) > 1 and 2 * sizes[-1] >= ADAM8_BLOCK:
        return math.prod(sizes[:-1]) * math.ceil(sizes[-1] / ADAM8_BLOCK) * 2 * (ADAM8_BLOCK + 4)
    return 2 * math.prod(sizes) * itemsize


def _trained(s: Setting, rows: int, columns: int, itemsize: int) -> Held:
    count, moments = rows * columns, moment_bytes(s.recipe.optimizer.name, (rows, columns), itemsize)
    return Held(count * itemsize, count * itemsize, moments, count, count * (itemsize if s.bits else s.computed))


def _partly_trained(s: Setting, rows: int, columns: int, share: float) -> Held:
    frozen = _frozen(s, rows * columns, linear=False, packed=False)
    return total([_trained(s, rows, columns, s.held).times(share), frozen.times(1 - share)])


def _packed_size(model: Model, bits: int) -> float:
    """A number's bytes. In 4 bits a scale goes with 64 numbers, and nested quantisation makes it a byte."""
    return 1 if bits == 8 else 0.5 + (1 if model.double_quant else 4) / 64


def _frozen(s: Setting, count: float, *, linear: bool, packed: bool) -> Held:
    if packed:
        size = _packed_size(s.recipe.model, s.bits)
    else:
        size = s.computed if s.narrow and (linear or s.passed == s.computed) else s.held
    return Held(weights=count * size, gathered=count * (size if s.bits else s.computed))


def is_packed(model: Model, shape: Shape, matrix: Matrix) -> bool:
    if matrix.copies > 1:
        return model.bits == 4 and model.quantize_experts and not shape.stored_quantised
    return bool(model.bits or shape.stored_bits) and matrix.linear


def answering_bytes(model: Model, shape: Shape, itemsize: int) -> int:
    """The weights of a model that only answers, with `itemsize` bytes for each number that is not quantised."""
    packed = sum(n * m.count for layer, n in shape.layers for m in layer.matrices if is_packed(model, shape, m))
    return int((shape.parameters - packed) * itemsize + packed * _packed_size(model, model.bits or shape.stored_bits))


def of_matrix(s: Setting, matrix: Matrix) -> Held:
    if not s.recipe.lora:
        return _partly_trained(s, matrix.copies * matrix.outputs, matrix.inputs, s.unfrozen_shares[matrix])
    parts = [_frozen(s, matrix.count, linear=True, packed=is_packed(s.recipe.model, s.base, matrix))]
    if mean := s.ranks_of[matrix] * matrix.copies:
        # peft keeps adapters in float32.
        rank = math.ceil(mean)
        adapter = total([_trained(s, rank, matrix.inputs, 4), _trained(s, matrix.outputs, rank, 4)])
        parts.append(adapter.times(mean / rank))
    return total(parts)


def of_ends(s: Setting) -> Held:
    """The embeddings and the head, which FSDP keeps gathered for a whole micro-batch."""
    shape, lora = s.shape, s.recipe.lora
    if not lora:
        share = unfrozen.of_tables(shape, patterns) if (patterns := s.recipe.train.unfrozen) else 1
        return _partly_trained(s, shape.ends // shape.hidden, shape.hidden, share)
    few, copies = adapters.beside_layers(shape, lora, s.new_tokens)
    head = 0 if shape.tied else shape.table
    frozen = [_frozen(s, head, linear=True, packed=False), _frozen(s, shape.ends - head, linear=False, packed=False)]
    whole = _trained(s, copies // shape.hidden, shape.hidden, 4 if s.fsdp else s.held)
    return total([*frozen, _trained(s, 1, few, 4), whole])


def of_towers(s: Setting) -> Held:
    """The parts that read images and sound. Adapters on them weigh too little to count."""
    if s.recipe.model.freeze_tower is False and not s.recipe.lora:
        return _trained(s, s.shape.towers // s.shape.hidden, s.shape.hidden, s.held)
    return _frozen(s, s.shape.towers, linear=True, packed=bool(s.bits))


def of_other_models(s: Setting) -> float:
    """Their bytes. They only answer, which a GPU does in bf16."""
    if s.needs.teacher:
        return sum(_of_teacher(s, s.needs.teacher, shape) for shape in s.others)
    return sum(other.parameters for other in s.others) * (2 if s.hardware.gpu and s.hardware.bf16 else 4)


def _of_teacher(s: Setting, teacher: Teacher, shape: Shape) -> float:
    """Under FSDP a rank has its share, and gathers the embeddings, the head and two layers beside it."""
    size = BYTES.get(teacher.dtype, shape.stored_bytes) if s.hardware.bf16 else 4
    packed = {4: 0.5 + (1 if teacher.double_quant else 4) / 64, 8: 1}.get(teacher.bits or shape.stored_bits)
    ends, layers = shape.ends * size, (shape.parameters - shape.ends) * (packed or size)
    if s.shards == 1 or teacher.bits == 8 or shape.stored_quantised:
        return ends + layers
    return (ends + layers) / s.shards + ends + 2 * layers / sum(count for _, count in shape.layers)


def _padding(experts: int, shards: int) -> float:
    """FSDP divides by whole experts, and pads for the ranks that get fewer or none."""
    return math.ceil(experts / shards) * shards / experts if experts > 1 else 1


class State:
    """`whole` is the model, and `own` a rank's part. `blocks` are what FSDP would gather of each kind of layer."""

    def __init__(self, s: Setting) -> None:
        def of(layer: Layer, *, spread: bool, shards: int = 1) -> Held:
            own = (m for m in layer.matrices if (m.copies > 1 and s.experts > 1) == spread)
            return total(of_matrix(s, m).times(_padding(m.copies, shards)) for m in own)

        self.blocks = {layer: of(layer, spread=False, shards=s.shards) for layer, _ in s.shape.layers}
        self.layers = total(self.blocks[layer].times(count) for layer, count in s.shape.layers)
        # Only under expert parallelism do the experts lie apart from their layers.
        self.experts = total(of(layer, spread=True).times(count) for layer, count in s.shape.layers)
        self.ends = of_ends(s)
        self.dense = total([self.layers, self.ends, of_towers(s)])
        unpadded = total(of(layer, spread=False).times(count) for layer, count in s.shape.layers)
        self.whole = total([unpadded, self.ends, of_towers(s), self.experts])
        self.own = total([self.dense.times(1 / s.shards), self.experts.times(1 / s.expert_shards)])
        self.largest = max(self.blocks.values(), key=lambda block: block.gathered)


def gathered_bytes(largest: Held, layers: Held, computed: int, *, reshard: bool, reduce_once: bool) -> float:
    """FSDP's buffers for the layers, at their most. Gradients are summed in float32.

    In the forward pass a layer and the one before it have each arrived in a buffer of their own. In the backward pass
    the next layer is arriving, unless it was kept, and the last one's gradients are being reduced beside this one's.
    """
    reduced = 4 * (layers.trained if reduce_once else largest.trained)
    others = 0 if reshard else layers.gathered - largest.gathered
    return others + max(3 * largest.gathered, (1 + reshard) * largest.gathered + computed * largest.trained + reduced)


def root_bytes(ends: Held, head: int) -> float:
    """The embeddings and the head stay gathered. If its `head` numbers train, their gradient waits in float32."""
    return ends.gathered + (4 * head if ends.trained >= head else 0)
