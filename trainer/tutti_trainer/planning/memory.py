"""The peak of a rank's memory under one layout: the largest of the moments in a step at which it may come."""

import math
from dataclasses import dataclass
from functools import cached_property

from tutti_trainer.planning import activations, budget, state
from tutti_trainer.planning.activations import Use
from tutti_trainer.planning.setting import Setting
from tutti_trainer.planning.shape import Attention, Layer
from tutti_trainer.spec import limits

# Python with PyTorch and transformers loaded, as measured.
CPU_RUNTIME_BYTES = 430 << 20


@dataclass(frozen=True)
class Parts:
    """Buffers are temporary copies: gathered shards, cast or unpacked weights, the file being loaded."""

    weights: int
    gradients: int
    optimizer: int
    activations: int
    buffers: int
    runtime: int

    @property
    def total(self) -> int:
        return sum(vars(self).values())


@dataclass(frozen=True)
class MicroBatch:
    """Its tokens are those of all the ranks that share rows. `several` says that a step has more."""

    tokens: int
    recomputes: bool
    several: bool


@dataclass(frozen=True)
class _Moment:
    """`gradients` is the share of them that the backward pass has made."""

    activations: float
    buffers: float
    gradients: float


class Estimate:
    def __init__(self, setting: Setting) -> None:
        self.setting, self.state = setting, state.State(setting)
        self.offloads_state = bool(setting.fsdp and setting.fsdp.offload and setting.hardware.gpu)
        self._own = state.Held() if self.offloads_state else self.state.own
        # The reference is a copy of what trains.
        self._weights = self._own.weights + setting.needs.reference * self._own.gradients
        self._weights += state.of_other_models(setting)
        self._input = setting.passed * setting.shape.stream

    @cached_property
    def _budget(self) -> budget.Budget:
        s, asked = self.setting, self.setting.recipe.train.recompute
        chosen = budget.on_cpu(checkpointing=asked)
        if s.hardware.gpu:
            sharded, step = bool(s.fsdp), s.step_tokens
            chosen = budget.choose(
                self._costs(), self._room(), step, checkpointing=asked, sharded=sharded, context=s.context
            )
        return budget.Budget(s.recipe.kernels.micro_batch_tokens or chosen.tokens, chosen.kept)

    def _cut(self, row: int, rows: int) -> MicroBatch:
        """A step's micro-batches are of one size, and hold whole rows. On a CPU the batch size limits them too."""
        s = self.setting
        most = max(1, self._budget.tokens // row)
        if not (s.hardware.gpu or s.recipe.data.packing):
            most = min(most, s.recipe.train.batch_size)
        passes = math.ceil(rows / most)
        tokens = row * math.ceil(rows / passes)
        return MicroBatch(tokens, tokens > self._budget.kept, passes > 1)

    @cached_property
    def micro_batch(self) -> MicroBatch:
        """The largest. A step's rows may all be long, and shorter ones fill the budget better."""
        s = self.setting
        rows = s.recipe.train.batch_size * s.recipe.train.accumulation
        longest = self._cut(s.group, math.ceil(s.step_tokens / s.group) if s.recipe.data.packing else rows)
        return max(longest, self.usual_batch, key=lambda batch: batch.tokens)

    @cached_property
    def usual_batch(self) -> MicroBatch:
        s = self.setting
        row = math.ceil(min(s.unit, s.usual_group))
        return self._cut(row, max(1, round(s.step_tokens / row)))

    @property
    def runtime(self) -> int:
        return limits.RUNTIME_BYTES if self.setting.hardware.gpu else CPU_RUNTIME_BYTES

    @cached_property
    def least(self) -> int:
        """The peak once micro-batches have shrunk as far as they can, as they do after running out of memory."""
        s = self.setting
        return self._parts(MicroBatch(s.group, s.hardware.gpu or self.micro_batch.recomputes, True)).total

    @cached_property
    def parts(self) -> Parts:
        return self._parts(self.micro_batch)

    @property
    def offloaded_activations(self) -> float:
        """The bytes that a rank keeps on its host."""
        s, batch = self.setting, self.micro_batch
        return self._offloads(batch) * s.shape.depth * self._input * batch.tokens / s.context

    def _offloads(self, batch: MicroBatch) -> bool:
        return bool(self.setting.recipe.layout.offload and batch.recomputes and self.setting.hardware.gpu)

    def _uses(self, tokens: float) -> dict[Layer, Use]:
        return {layer: activations.of_layer(self.setting, layer, tokens) for layer, _ in self.setting.shape.layers}

    def _costs(self) -> budget.Costs:
        s, uses = self.setting, self._uses(0)
        kept = sum(uses[layer].kept * count for layer, count in s.shape.layers)
        widest = max(use.widest for use in uses.values()) if s.known else 4 * s.shape.vocabulary
        inputs = s.shape.depth * self._input
        return budget.costs(kept / s.context, widest / s.context, s.shape.depth, inputs / s.context)

    def _room(self) -> float:
        s, uses = self.setting, self._uses(0)
        coming = self._own.gradients + self._own.moments + sum(uses[x].constant * count for x, count in s.shape.layers)
        free = s.hardware.memory - limits.RUNTIME_BYTES - self._weights - self._buckets
        coming += self._gathered() + self._root()
        return budget.room(free, coming, s.known * limits.CHUNK_LOGITS["cuda"], s.shape.table)

    @property
    def _buckets(self) -> float:
        """DDP's. They stay from step to step, and become the gradients in the last micro-batch."""
        return self.state.dense.gradients if self.setting.hardware.ranks > 1 and not self.setting.fsdp else 0

    def _gathered(self) -> float:
        s = self.setting
        if not s.fsdp:
            return 0
        options = {"reshard": s.fsdp.reshard, "reduce_once": bool(s.recipe.lora)}
        return state.gathered_bytes(self.state.largest, self.state.layers, s.computed, **options)

    def _root(self) -> float:
        return state.root_bytes(self.state.ends, self.setting.shape.table) if self.setting.fsdp else 0

    def _expanded(self) -> float:
        """The weights that a product unpacks, or fetches from the other ranks that hold its experts."""
        s, most = self.setting, 0.0
        if s.recipe.lora and s.recipe.lora.dora:
            # peft multiplies an identity matrix by the adapter, to add that to the weights.
            return max(((4 + s.computed) * m.inputs**2 + 4 * m.count for m in s.ranks_of if s.trains(m)), default=0)
        for matrix in s.ranks_of:
            count = matrix.count / (s.experts if matrix.copies > 1 else 1)
            if state.is_packed(s.recipe.model, s.base, matrix):
                # The gate and the up projection are unpacked together, and experts with a copy of their codes.
                count = 2 * count if matrix.copies == 1 else 1.25 * min(count, limits.EXPANDED_NUMBERS)
            elif matrix.copies > 1 and s.expert_shards > s.experts > 1:
                count *= 2
            else:
                continue
            most = max(most, s.computed * count)
        return most

    def _logits(self, tokens: float) -> float:
        s = self.setting
        trained = s.trained_share * tokens * s.shape.vocabulary
        if not s.known:
            return max(12 * trained, s.computed * tokens * s.shape.vocabulary + (8 + s.computed) * trained)
        if not s.hardware.gpu:
            return 8 * min(trained, limits.CHUNK_LOGITS["cpu"])
        return (s.computed + (0 if s.fused else 4)) * min(trained, limits.CHUNK_LOGITS["cuda"])

    def _sampling(self) -> float:
        """GRPO's cache of keys and values, with a copy as it grows, and a few rows of probabilities for each answer."""
        s, sampling, train = self.setting, self.setting.needs.sampling, self.setting.recipe.train
        if not sampling:
            return 0
        completions = sampling.batch // s.hardware.ranks or train.batch_size * train.accumulation * sampling.steps
        most = limits.GPU_DECODED_TOKENS if s.hardware.gpu else limits.CPU_DECODED_TOKENS
        keys = [(block.keys, count) for block, count in s.shape.blocks() if isinstance(block, Attention)]
        cached = 2 * s.computed * (sum(width * count for width, count in keys) + max(keys, default=(0, 0))[0])
        return max(1, min(completions, most / s.row)) * (s.row * cached + 16 * s.shape.vocabulary)

    def _moments(self, batch: MicroBatch) -> list[_Moment]:
        s, tokens = self.setting, math.ceil(batch.tokens / self.setting.context)
        uses, stream, offloads = self._uses(tokens), tokens * self._input, self._offloads(batch)
        kept = tokens * sum(uses[layer].kept * count for layer, count in s.shape.layers)
        constant = sum(uses[layer].constant * count for layer, count in s.shape.layers)
        # Autocast holds the trained weights that it has rounded until the forward pass ends.
        rounded = 0 if batch.recomputes and s.recipe.lora else constant
        # Unpacked weights and a block's widest gradients do not exist together.
        expanded = self._expanded()
        working = {layer: max(tokens * use.working, expanded + stream) for layer, use in uses.items()}
        one = max(tokens * use.kept + working[layer] + use.constant for layer, use in uses.items())
        if batch.recomputes:
            # A layer's input is among what it keeps.
            kept = stream * (1 if offloads else s.shape.depth)
            at_last_layer = at_next_layer = kept + one - stream * (not offloads)
        else:
            at_last_layer = kept + constant + max(working.values())
            at_next_layer = at_last_layer - kept / s.shape.depth

        ends, block, table = self.state.ends, self.state.largest, s.shape.table
        head_trains, adds = ends.trained >= table, batch.several or s.hardware.ranks > 1
        everything = max(1, self.state.whole.gradients)
        of_head, of_layer = head_trains * s.held * table / everything, block.gradients / everything
        # The head's gradient is summed in float32, and each addition is a tensor of its own.
        head = table * (head_trains * (4 + s.computed) + (s.passed > s.computed and not s.narrow) * s.computed)
        at_head = (
            kept + stream * (1 + 2 * s.trained_share + (not s.recipe.lora)) + s.needs.logits * self._logits(tokens)
        )
        if s.fsdp:
            beside_head = ends.gathered + (block if s.fsdp.reshard else self.state.layers).gathered
            reducing = self._gathered() + self._root()
            # No gradients are being reduced yet, and only some of this layer's exist.
            first = beside_head - ends.gathered + self._root() + block.gathered + s.computed * block.trained / 2
            at_end = head_trains * (4 + s.computed) * table + 4 * ends.trained * (1 + 1 / s.shards)
        else:
            # A gradient that is added to an earlier one, or copied into a bucket, first exists by itself.
            first = reducing = adds * (not s.recipe.lora) * s.held * max(matrix.count for matrix in s.ranks_of)
            beside_head, at_end = 0, head_trains * s.held * table * (s.shape.tied + adds)
        return [
            _Moment(at_head, rounded + head + beside_head, 0),
            _Moment(at_last_layer, first, of_head + of_layer / 2),
            _Moment(at_next_layer - stream, reducing, min(1, of_head + of_layer)),
            _Moment(one - stream, reducing, 1 - of_head - of_layer / 4),
            _Moment(stream, at_end, 1),
            _Moment(self._sampling() + expanded, ends.gathered * bool(s.fsdp) + self._gathered(), 0),
        ]

    def _parts(self, batch: MicroBatch) -> Parts:
        s, gradients = self.setting, self._own.gradients
        # Earlier micro-batches have made all the gradients, and a CPU's heap keeps the last step's.
        made = batch.several or not s.hardware.gpu
        loose = gradients if batch.several else gradients - self._buckets

        def beyond_state(moment: _Moment) -> float:
            return moment.activations + moment.buffers - (0 if made else (1 - moment.gradients) * loose)

        worst = max(self._moments(batch), key=beyond_state)
        buffers = min(worst.buffers, beyond_state(worst))
        used, gradients, runtime = beyond_state(worst) - buffers, loose + self._buckets, self.runtime
        if s.hardware.gpu:
            runtime += activations.attention_workspace(s) * batch.tokens // s.context
        else:
            others = gradients + self._own.moments + used
            buffers = max(buffers + self.checkpoint_copy, self._converted() - others, self.result_copy - others)
        return Parts(*map(int, (self._weights, gradients, self._own.moments, used, buffers, runtime)))

    @property
    def saves(self) -> bool:
        return self.setting.recipe.output.save_every != 0 or self.setting.recipe.save.strategy != "no"

    @property
    def checkpoint_copy(self) -> float:
        """A checkpoint is written from a copy on the host, beside the next steps, unless the state lies there."""
        return self.saves * (self._own.gradients + self._own.moments)

    @property
    def result_copy(self) -> float:
        """The first rank gathers a whole adapter, or a model's weights one file at a time."""
        s, trained = self.setting, self.state.whole.gradients
        if not (s.fsdp or s.hardware.gpu):
            return 0
        return trained if s.recipe.lora else min(trained, max(limits.SHARD_BYTES, s.held * s.shape.table))

    def _converted(self) -> float:
        """The file of weights stays mapped until all of it has been converted."""
        s = self.setting
        converts = not s.fsdp and (s.held != s.shape.stored_bytes or s.recipe.model.bits)
        return s.shape.parameters * s.shape.stored_bytes if converts else 0
