"""Replays the layers as CUDA graphs, because a small model's time goes to launching kernels. The head stays outside."""

import dataclasses
from collections.abc import Callable
from typing import Any

import torch

from tutti_trainer.kernels.batch import Batch, Spans
from tutti_trainer.kernels.trials import describe
from tutti_trainer.protocol import events

# A graph serves one shape, so sizes are rounded up to these.
TOKENS, KEYS, EXAMPLES = 256, 1024, 64
_MOST_GRAPHS = 32
# FlashAttention's backward pass sums in no fixed order.
_TOLERANCE = 2e-2

States = Callable[[Batch, dict[str, torch.Tensor] | None], torch.Tensor]
Replay = Callable[[], None]


class Recorder:
    """All graphs share one pool of memory, as each forward pass is followed by its own backward pass."""

    def __init__(self) -> None:
        self._pool, self._stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()

    def warm_up(self, work: Callable[[], Any]) -> Any:
        """Kernels compile and libraries set up for a stream in a first pass on it, which cannot be recorded."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            result = work()
        self._stream.synchronize()
        return result

    def record(self, work: Callable[[], Any]) -> tuple[Any, Replay]:
        graph = torch.cuda.CUDAGraph()
        # Other threads, such as NCCL's and the checkpoint's, go on calling CUDA.
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            result = work()
        return result, graph.replay


@dataclasses.dataclass(frozen=True)
class _Graph:
    inputs: Batch
    forward: Replay
    states: torch.Tensor
    incoming: torch.Tensor
    backward: Replay
    sums: torch.Tensor


class Graphs:
    def __init__(self, states: States, parameters: dict[str, torch.nn.Parameter], recorder: Recorder) -> None:
        self._states, self._parameters, self._recorder = states, parameters, recorder
        self._graphs: dict[tuple[int, ...], _Graph] = {}
        self._sums = next(iter(parameters.values())).new_empty(
            sum(parameter.numel() for parameter in parameters.values()), dtype=torch.float32
        )
        self._failed = False

    def __call__(self, batch: Batch) -> torch.Tensor:
        shape = _shape(batch)
        if shape not in self._graphs and len(self._graphs) < _MOST_GRAPHS and not self._failed:
            try:
                self._graphs[shape] = self._record(batch, shape)
            except (RuntimeError, ValueError) as error:
                self._failed = True
                self._graphs.clear()
                events.notice(f"CUDA graphs are off: {describe(error)}")
        if shape not in self._graphs:
            return self._states(batch, None)
        graph = self._graphs[shape]
        _fill(graph.inputs, batch)
        states: torch.Tensor = _Replayed.apply(graph, *self._parameters.values())
        return states

    def _record(self, batch: Batch, shape: tuple[int, ...]) -> _Graph:
        inputs = _blank(batch, shape)
        _fill(inputs, batch)
        # These share the parameters' memory but not DDP's hooks, which belong to another stream.
        stand_ins = {name: parameter.detach().requires_grad_() for name, parameter in self._parameters.items()}

        def backward(states: torch.Tensor, incoming: torch.Tensor) -> None:
            grads = torch.autograd.grad(states, list(stand_ins.values()), incoming)
            torch.cat([grad.flatten().float() for grad in grads], out=self._sums)

        def without_graph() -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
            states = self._states(inputs, stand_ins)
            incoming = torch.randn(states.shape, generator=torch.Generator().manual_seed(0)).to(states)
            backward(states, incoming)
            return states.detach(), incoming, self._sums.clone()

        plain_states, incoming, plain_sums = self._recorder.warm_up(without_graph)
        states, replay_forward = self._recorder.record(lambda: self._states(inputs, stand_ins))
        _, replay_backward = self._recorder.record(lambda: backward(states, incoming))
        self._sums.zero_()
        replay_forward()
        errors = [(states.detach() - plain_states).float().norm() / plain_states.float().norm()]
        replay_backward()
        errors.append((self._sums - plain_sums).norm() / plain_sums.norm())
        if not all(error <= _TOLERANCE for error in errors):
            raise ValueError("a graph's results differ from those without one")
        return _Graph(inputs, replay_forward, states.detach(), incoming, replay_backward, self._sums)


class _Replayed(torch.autograd.Function):
    """Hands autograd copies, because the next replay overwrites what a graph has written."""

    @staticmethod
    def forward(ctx: Any, graph: _Graph, *parameters: torch.Tensor) -> torch.Tensor:
        ctx.graph, ctx.shapes = graph, [parameter.shape for parameter in parameters]
        graph.forward()
        return graph.states.clone()

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        ctx.graph.incoming.copy_(grads[0])
        ctx.graph.backward()
        parts = ctx.graph.sums.clone().split([shape.numel() for shape in ctx.shapes])
        return None, *(part.view(shape) for part, shape in zip(parts, ctx.shapes, strict=True))


def _round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


def _shape(batch: Batch) -> tuple[int, ...]:
    """Tokens, keys or 0 without a shared prefix, bounds, and the longest example. One more example fills the room."""
    spans, real = batch.spans, batch.ids.shape[1]
    assert spans is not None
    tokens = _round_up(real + 1, TOKENS)
    keys = 0 if spans.key_source is None else _round_up(len(spans.key_source) + tokens - real, KEYS)
    longest = _round_up(max(spans.longest, TOKENS + KEYS), KEYS)
    return tokens, keys, _round_up(len(spans.query_starts) + 1, EXAMPLES), longest


def _blank(batch: Batch, shape: tuple[int, ...]) -> Batch:
    tokens, keys, bounds, longest = shape
    starts = (batch.dropout_keys.new_empty(bounds) for _ in range(2))
    return dataclasses.replace(
        batch,
        ids=batch.ids.new_empty(1, tokens),
        positions=batch.ids.new_empty(1, tokens),
        dropout_keys=batch.dropout_keys.new_empty(tokens),
        spans=Spans([], longest, next(starts), next(starts), batch.ids.new_empty(keys) if keys else None),
    )


def _fill(inputs: Batch, batch: Batch) -> None:
    def put(into: torch.Tensor, values: torch.Tensor, rest: int) -> None:
        into.fill_(rest)[..., : values.shape[-1]].copy_(values)

    into, spans, tokens = inputs.spans, batch.spans, inputs.ids.shape[1]
    assert into is not None
    assert spans is not None
    put(inputs.ids, batch.ids, 0)
    put(inputs.positions, batch.positions, 0)
    put(inputs.dropout_keys, batch.dropout_keys, 1)
    put(into.query_starts, spans.query_starts, tokens)
    put(into.key_starts, spans.key_starts, tokens if into.key_source is None else len(into.key_source))
    if into.key_source is not None and spans.key_source is not None:
        put(into.key_source, spans.key_source, tokens - 1)
