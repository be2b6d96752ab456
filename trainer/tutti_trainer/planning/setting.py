"""All that decides how much memory and time a run takes, with the formats and sizes that follow from it."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

from tutti_trainer.planning import adapters, needs, unfrozen
from tutti_trainer.planning.needs import Needs
from tutti_trainer.planning.shape import Matrix, Shape
from tutti_trainer.spec.config import Fsdp, Recipe

# Where neither the recipe, the data nor the model limits a row, and where nothing says how long GRPO's prompts are.
_UNLIMITED_ROW, _ASSUMED_PROMPT = 4096, 512
BYTES = {"float32": 4, "bfloat16": 2, "float16": 2}


@dataclass(frozen=True, kw_only=True)
class Hardware:
    """`memory` is a rank's bytes, and `host_memory` a node's, or 0 if that is not known."""

    nodes: int = 1
    procs: int = 1
    gpu: bool = True
    memory: int
    host_memory: int = 0
    card: str = ""
    bf16: bool = True
    # Whether the cards can exchange tensors through NCCL, and whether fla runs linear attention.
    nccl: bool = True
    fla: bool = True

    @property
    def ranks(self) -> int:
        return self.nodes * self.procs


@dataclass(frozen=True, kw_only=True)
class Rows:
    """What is known of the data, in tokens. All is 0 where it has not been read."""

    count: int = 0
    tokens: int = 0
    trained_tokens: int = 0
    longest: int = 0
    objective: str = ""


@dataclass(frozen=True)
class Setting:
    """What the recipe's layout leaves open counts as off. `others` are the `Needs.other_models` that can be sized."""

    recipe: Recipe
    base: Shape
    hardware: Hardware
    rows: Rows = Rows()
    others: tuple[Shape, ...] = ()

    @cached_property
    def new_tokens(self) -> int:
        """Those that the recipe lists. The few markers that the trainer adds by itself weigh nothing."""
        model = self.recipe.model
        more = (model.special_tokens or {}).get("additional_special_tokens")
        return sum(len(listed or ()) for listed in (model.add_special_tokens, model.tokens, more))

    @cached_property
    def shape(self) -> Shape:
        return replace(self.base, vocabulary=self.base.vocabulary + self.new_tokens) if self.new_tokens else self.base

    @cached_property
    def needs(self) -> Needs:
        return needs.of(self.recipe, self.rows.objective)

    @property
    def known(self) -> bool:
        return self.base.known and self.recipe.model.attention != "eager"

    @property
    def unpadded(self) -> bool:
        return self.known and self.base.unpadded

    @property
    def fused(self) -> bool:
        return self.hardware.gpu and self.known and self.recipe.kernels.fused

    @property
    def bits(self) -> int:
        return self.recipe.model.bits or self.base.stored_bits

    @property
    def plain_lora(self) -> bool:
        return self.recipe.lora is not None and not self.recipe.lora.dora

    @property
    def shardable(self) -> bool:
        return not self.bits or (self.bits == 4 and self.plain_lora and not self.base.stored_quantised)

    @cached_property
    def fsdp(self) -> Fsdp | None:
        asked = self.recipe.fsdp
        useful = self.hardware.ranks > 1 or (asked and asked.offload and self.hardware.gpu)
        return asked if useful and self.shardable else None

    @property
    def context(self) -> int:
        return self.recipe.layout.context or 1

    @property
    def experts(self) -> int:
        return self.recipe.layout.experts or 1

    @cached_property
    def shards(self) -> int:
        """The ranks over which FSDP spreads one copy of the model."""
        layout, ranks = self.recipe.layout, self.hardware.ranks
        if not self.fsdp:
            return 1
        if replicas := layout.replicas or (layout.shards and ranks // (layout.shards * self.context * self.experts)):
            return max(1, ranks // replicas)
        return self.hardware.procs if self.fsdp.hybrid else ranks

    @property
    def expert_shards(self) -> int:
        """The same for the experts."""
        return math.lcm(self.shards, self.experts)

    @cached_property
    def held(self) -> int:
        """The bytes of a number in the weights."""
        return BYTES.get(self.recipe.model.dtype, self.base.stored_bytes) if self.hardware.bf16 else 4

    @cached_property
    def computed(self) -> int:
        """The bytes of a number in a matrix product."""
        autocast = self.hardware.gpu if self.recipe.train.bf16 is None else self.recipe.train.bf16
        return 2 if autocast and self.hardware.bf16 else self.held

    @cached_property
    def passed(self) -> int:
        """The bytes of a number in the residual stream. FSDP rounds what it gathers, unless some of that is packed."""
        return self.computed if self.fsdp and not self.bits else self.held

    @property
    def narrow(self) -> bool:
        """Whether frozen matrices are held in bf16, although the model is in float32."""
        return self.hardware.gpu and self.plain_lora and self.held > self.computed

    @cached_property
    def ranks_of(self) -> dict[Matrix, float]:
        """Each matrix's adapter's mean rank, which is 0 without one."""
        lora = self.recipe.lora
        return {m: adapters.rank(m, self.base, lora) if lora else 0 for x, _ in self.base.layers for m in x.matrices}

    @cached_property
    def unfrozen_shares(self) -> dict[Matrix, float]:
        """Without an adapter, the share of the layers in which each matrix trains."""
        patterns = self.recipe.train.unfrozen
        return {
            m: unfrozen.of_layers(self.base, m.path + ".weight" * (m.copies == 1), patterns) if patterns else 1
            for m in self.ranks_of
        }

    def trains(self, matrix: Matrix) -> bool:
        return not self.recipe.lora or self.ranks_of[matrix] > 0

    @cached_property
    def row(self) -> int:
        """The tokens of the longest row."""
        data, longest = self.recipe.data, self.rows.longest
        if sampling := self.needs.sampling:
            return (longest or data.max_length or _ASSUMED_PROMPT) + sampling.max_tokens
        return longest or self._within_context(data.pack_length or _UNLIMITED_ROW)

    def _within_context(self, tokens: int) -> int:
        return min(tokens, self.base.positions or tokens)

    @property
    def group(self) -> int:
        """The most tokens that cannot be put in different micro-batches. A pair's common prompt is not known here."""
        return self.row * self.needs.rows_together

    @property
    def usual_group(self) -> float:
        read = self.rows.count and not self.needs.sampling
        return max(1, min(self.group, self.rows.tokens / self.rows.count)) if read else self.group

    @cached_property
    def unit(self) -> float:
        """The usual tokens of what the batch size counts: a row, a pair or a pack."""
        if self.recipe.data.packing:
            return self._within_context(self.recipe.data.pack_length or _UNLIMITED_ROW)
        return self.usual_group

    @property
    def step_tokens(self) -> int:
        """Those of a usual step, for a rank, or for the ranks that share rows."""
        return math.ceil(self.unit * self.recipe.train.batch_size * self.recipe.train.accumulation)

    @property
    def trained_share(self) -> float:
        read = self.rows.tokens and self.rows.trained_tokens and not self.needs.sampling
        return self.rows.trained_tokens / self.rows.tokens if read else 1.0

    @property
    def steps(self) -> int:
        """The run's length, or 0 if that takes the data, and it has not been read."""
        train, sampling = self.recipe.train, self.needs.sampling
        tokens = self.rows.tokens
        if sampling:
            tokens = self.rows.count * sampling.generations * sampling.iterations * self.group
        in_a_step = self.step_tokens * max(1, self.hardware.ranks // self.context)
        return train.max_steps or math.ceil(train.epochs * math.ceil(tokens / in_a_step))
