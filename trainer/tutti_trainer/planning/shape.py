"""A transformer as the sizes of its parts. Norms' weights and biases are too few to matter."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property


@dataclass(frozen=True)
class Matrix:
    """`path` is its name within a layer. Matrices with the same `input` share the copy kept for the backward pass.

    One that is not `linear` is a bare parameter: a router, or the `copies` of a layer's experts.
    """

    path: str
    input: str
    inputs: int
    outputs: int
    copies: int = 1
    linear: bool = True

    @property
    def count(self) -> int:
        return self.inputs * self.outputs * self.copies


@dataclass(frozen=True, kw_only=True)
class Block:
    """A part of a layer. As it stands it keeps only its matrices' inputs, and `spare` numbers a token."""

    matrices: tuple[Matrix, ...]
    spare: int = 0


@dataclass(frozen=True, kw_only=True)
class Attention(Block):
    heads: int
    key_heads: int
    width: int
    window: int = 0
    # Whether queries and keys are normalised.
    normed: bool = False

    @property
    def queries(self) -> int:
        return self.heads * self.width

    @property
    def keys(self) -> int:
        return self.key_heads * self.width


@dataclass(frozen=True, kw_only=True)
class Recurrence(Block):
    """Each of `heads` has a state of `width` by `state` numbers, and works on `chunk` tokens at a time."""

    heads: int
    width: int
    state: int
    chunk: int
    convolved: int


class DeltaRule(Recurrence):
    pass


class Mamba(Recurrence):
    pass


@dataclass(frozen=True, kw_only=True)
class Convolution(Block):
    width: int


@dataclass(frozen=True, kw_only=True)
class Mlp(Block):
    """Its activation keeps `kept` tensors of the inner width. `fusable` says that tutti may run it in its own way."""

    inner: int
    kept: int = 3
    fusable: bool = False


@dataclass(frozen=True, kw_only=True)
class Experts(Block):
    count: int
    active: int
    width: int
    inner: int
    kept: int = 3


@dataclass(frozen=True)
class Layer:
    """`norms` counts those over the residual stream."""

    blocks: tuple[Block, ...]
    norms: int = 2

    @cached_property
    def matrices(self) -> list[Matrix]:
        return [matrix for block in self.blocks for matrix in block.matrices]


@dataclass(frozen=True, kw_only=True)
class Shape:
    model_type: str
    text_type: str
    # Each kind of layer, and how many the model has.
    layers: tuple[tuple[Layer, int], ...]
    hidden: int
    vocabulary: int
    # The width between two layers.
    stream: int
    # 0 for a model without a limit.
    positions: int
    tied: bool
    # The numbers in other look-up tables, and in the parts that read images and sound.
    tables: int
    towers: int
    # Whether tutti runs its head, and whether it also lays rows end to end.
    known: bool
    unpadded: bool
    attention_dropout: bool
    stored_bytes: int
    # The bits of a checkpoint that is stored quantised and stays so, and whether it is stored quantised at all.
    stored_bits: int
    stored_quantised: bool

    @property
    def prefix(self) -> str:
        """The text model's name within the whole."""
        return "model" if self.model_type == self.text_type else "model.language_model"

    @property
    def depth(self) -> int:
        return sum(count for _, count in self.layers)

    @property
    def table(self) -> int:
        return self.vocabulary * self.hidden

    @property
    def ends(self) -> int:
        """The numbers in the embeddings and in the head."""
        return self.table * (1 if self.tied else 2) + self.tables

    @property
    def parameters(self) -> int:
        return self.ends + self.towers + sum(count * m.count for layer, count in self.layers for m in layer.matrices)

    def blocks(self) -> Iterator[tuple[Block, int]]:
        return ((block, count) for layer, count in self.layers for block in layer.blocks)
