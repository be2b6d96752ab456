"""A micro-batch as tensors. Whatever depends on its tokens is worked out on the host, so the device is never asked."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tutti_trainer.data.encode import Tokens
from tutti_trainer.data.image_families.family import Family
from tutti_trainer.data.images.image import Image, keyed
from tutti_trainer.data.plan import Indexes
from tutti_trainer.kernels import dropout, prefixes
from tutti_trainer.parallel.context import ContextGroup, Slices

# Stands in where a rank has no example but must still take part in a collective.
_FILLER = Tokens(np.zeros(2, dtype=np.int32), np.zeros(2, dtype=np.bool_))
_ALIKE_SHARE = 0.8


@dataclass(frozen=True)
class Rows:
    """The examples in a row each, for recurrent layers. Those of like length share a matrix, to spare padding.

    `indexes` say which token each place takes, and `places` where each token is among all of them, end to end.
    """

    indexes: list[torch.Tensor]
    places: torch.Tensor


@dataclass(frozen=True)
class Part:
    """This rank's part of a row under context parallelism.

    `places` say which of the trained tokens it has. `counted` indexes its tokens, once for each example that has one.
    """

    slices: Slices
    places: torch.Tensor
    counted: torch.Tensor


@dataclass(frozen=True)
class Spans:
    """Where the examples lie in a row without padding, in the two forms that attention kernels take.

    With a shared prefix, `kept` and `source` are those of `prefixes.Shared`. An example then has queries only for the
    tokens that it adds, and keys for all, which `key_source` finds.
    """

    lengths: list[int]
    longest: int
    query_starts: torch.Tensor
    key_starts: torch.Tensor
    key_source: torch.Tensor | None = None
    kept: torch.Tensor | None = None
    source: torch.Tensor | None = None
    rows: Rows | None = None
    part: Part | None = None
    # For each example, the stretches whose tokens all see each other, and whether they do so only in sliding layers.
    two_way: list[list[tuple[int, int]]] | None = None
    only_sliding: bool = False

    def two_way_in(self, sliding_window: int | None) -> list[list[tuple[int, int]]] | None:
        return self.two_way if sliding_window or not self.only_sliding else None


@dataclass(frozen=True)
class Images:
    """The examples' images in order. With their features end to end, `rows` has each token's row there, or -1."""

    each: list[Image]
    rows: Indexes


@dataclass(frozen=True)
class Batch:
    """Examples end to end in one row with `spans`, or padded on the right in a row each with `mask`.

    `trained` indexes the flattened positions whose next token is in `targets`. They follow each other example by
    example, `trained_counts` for each, and the examples group by group, `group_sizes` for each.
    """

    ids: torch.Tensor
    positions: torch.Tensor
    spans: Spans | None
    mask: torch.Tensor | None
    dropout_keys: torch.Tensor
    trained: torch.Tensor
    targets: torch.Tensor
    lengths: list[int]
    trained_counts: list[int]
    group_sizes: list[int]
    # For each example, a seed that does not depend on its neighbours.
    seeds: list[int]
    # Each example's number in its store, by which an objective finds what it knows of it.
    examples: list[int] = field(default_factory=list)
    images: Images | None = None

    @property
    def part(self) -> Part | None:
        return self.spans.part if self.spans else None

    def own(self) -> "Batch":
        """With only the tokens that this rank puts through the layers. `spans` still describe the whole row."""
        if not (part := self.part):
            return self
        tokens = part.slices.own
        return replace(
            self,
            ids=self.ids[:, tokens],
            positions=self.positions[..., tokens],
            images=self.images and replace(self.images, rows=self.images.rows[tokens]),
            dropout_keys=self.dropout_keys[tokens],
            trained=self.trained[part.places] - tokens.start,
            targets=self.targets[part.places],
        )


def collate(
    groups: list[list[Tokens]],
    device: torch.device,
    *,
    padded: bool,
    share: bool = False,
    recurrent: bool = False,
    seed: int = 0,
    context: ContextGroup | None = None,
    family: Family | None = None,
) -> Batch:
    """`share` computes common prefixes once, `recurrent` asks for `Rows`, and `seed` is the step's.

    Images need their `family`, which may give `positions` a further first axis.
    """
    examples = [example for group in groups for example in group] or [_FILLER]
    lengths = [len(example) for example in examples]
    widths = [max(lengths)] * len(lengths) if padded else lengths

    def joined(parts: list[NDArray[Any]]) -> NDArray[Any]:
        return np.concatenate([np.pad(part, (0, width - len(part))) for part, width in zip(parts, widths, strict=True)])

    ids = joined([example.ids for example in examples]).astype(np.int64)
    positions = np.concatenate([np.arange(width) for width in widths])
    own_keys = [dropout.token_keys(example.ids, seed) for example in examples]
    keys = joined(own_keys)
    # An example's first token never trains, so no label crosses into a neighbour.
    predicted = np.flatnonzero(joined([example.trained for example in examples]))
    trained, targets = predicted - 1, ids[predicted]
    images, content = _images(examples, widths), ids
    if images and not padded:
        assert family
        content = np.concatenate([keyed(example.ids, example.images) for example in examples])
        own_positions = [family.positions(len(example), example.images) for example in examples]
        if axes := [own for own in own_positions if own is not None]:
            positions = np.concatenate(axes, axis=1)
    shared = prefixes.find(content, lengths) if share and not padded else None
    if shared:
        ids, positions, keys = ids[shared.kept], positions[..., shared.kept], keys[shared.kept]
        images = images and replace(images, rows=images.rows[shared.kept])
        trained = shared.source[trained]
    rows = len(examples) if padded else 1
    mask = positions.reshape(rows, -1) < np.array(lengths)[:, None] if padded else None
    spans = None if padded else _spans(lengths, shared, _rows(lengths, shared, device) if recurrent else None, device)
    if spans and images and family and family.two_way:
        stretches = [[(image.start, image.end) for image in example.images] for example in examples]
        spans = replace(spans, two_way=stretches, only_sliding=family.two_way == "sliding")
    if spans and context:
        spans = replace(spans, part=_part(context.slices(len(ids)), trained, shared, device))
    return Batch(
        ids=send(ids.reshape(rows, -1), device),
        positions=send(positions.reshape(*positions.shape[:-1], rows, -1), device),
        spans=spans,
        mask=None if mask is None else send(mask.astype(np.int64), device),
        dropout_keys=send(keys, device),
        trained=send(trained, device),
        targets=send(targets, device),
        lengths=lengths,
        trained_counts=[int(example.trained.sum()) for example in examples],
        group_sizes=[len(group) for group in groups],
        seeds=[int(own[-1]) % (1 << 32) for own in own_keys],
        images=images,
    )


def _images(examples: list[Tokens], widths: list[int]) -> Images | None:
    if not (each := [image for example in examples for image in example.images]):
        return None
    starts, rows = np.cumsum([0, *widths[:-1]]), np.full(sum(widths), -1)
    places = [start + i.places(e.ids) for e, start in zip(examples, starts, strict=True) for i in e.images]
    rows[np.concatenate(places)] = np.arange(sum(map(len, places)))
    return Images(each, rows)


def _spans(lengths: list[int], shared: prefixes.Shared | None, rows: Rows | None, device: torch.device) -> Spans:
    def starts(counts: Indexes) -> torch.Tensor:
        return send(np.concatenate(([0], np.cumsum(counts))).astype(np.int32), device)

    keys = np.array(lengths)
    if not shared:
        bounds = starts(keys)
        return Spans(lengths, max(lengths), bounds, bounds, rows=rows)
    queries = np.diff(np.searchsorted(shared.kept, np.cumsum(keys)), prepend=0)
    # An example that is all prefix is left out, because kernels differ in what they make of keys without queries.
    asking = queries > 0
    return Spans(
        lengths=lengths,
        longest=max(lengths),
        query_starts=starts(queries[asking]),
        key_starts=starts(keys[asking]),
        key_source=send(shared.source[np.repeat(asking, keys)], device),
        kept=send(shared.kept, device),
        source=send(shared.source, device),
        rows=rows,
    )


def _part(slices: Slices, trained: Indexes, shared: prefixes.Shared | None, device: torch.device) -> Part:
    def own(positions: Indexes) -> Indexes:
        return np.flatnonzero((positions >= slices.start) & (positions < slices.start + slices.size))

    counted = shared.source[own(shared.source)] - slices.start if shared else np.arange(slices.size)
    return Part(slices, send(own(trained), device), send(counted, device))


def _rows(lengths: list[int], shared: prefixes.Shared | None, device: torch.device) -> Rows:
    alike: list[list[int]] = []
    for example in sorted(range(len(lengths)), key=lambda example: -lengths[example]):
        if not alike or lengths[example] < _ALIKE_SHARE * lengths[alike[-1][0]]:
            alike.append([])
        alike[-1].append(example)
    ends = np.cumsum(lengths)
    # Padding repeats an example's last token.
    indexes = [
        np.stack([np.minimum(ends[e] - lengths[e] + np.arange(lengths[examples[0]]), ends[e] - 1) for e in examples])
        for examples in alike
    ]
    _, places = np.unique(np.concatenate([index.ravel() for index in indexes]), return_index=True)
    if shared:
        indexes, places = [shared.source[index] for index in indexes], places[shared.kept]
    return Rows([send(index, device) for index in indexes], send(places, device))


def send(array: NDArray[Any], device: torch.device) -> torch.Tensor:
    """Only a copy from pinned memory lets the host go on."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def take(states: torch.Tensor, dim: int, index: torch.Tensor) -> torch.Tensor:
    """index_select for an index that repeats. A GPU would sum the copies' gradients in bf16, and lose the small."""
    if states.is_cpu or states.dtype == torch.float32:
        return states.index_select(dim, index)
    taken: torch.Tensor = SelectWithFloatSums.apply(states, dim, index)
    return taken


class SelectWithFloatSums(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, states: torch.Tensor, dim: int, index: torch.Tensor) -> torch.Tensor:
        ctx.shape, ctx.dim, ctx.index = states.shape, dim, index
        return states.index_select(dim, index)

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        sums = grads[0].new_zeros(ctx.shape, dtype=torch.float32)
        return sums.index_add_(ctx.dim, ctx.index, grads[0].float()).to(grads[0].dtype), None, None
