"""Replays the layers as CUDA graphs, because a small model's time goes to launching kernels. The head stays outside."""

import dataclasses
import math
import time
import warnings
from collections.abc import Callable
from typing import Any

import torch

from tutti_trainer.kernels.batch import Batch, Spans
from tutti_trainer.kernels.startup_checks import describe
from tutti_trainer.spec import events

# A graph serves one shape, so sizes are rounded up to these.
TOKENS, KEYS, EXAMPLES = 256, 1024, 64
# Recording stops while it has taken more than these seconds and this share of the run so far.
_FREE_SECONDS, _TIME_SHARE = 15, 0.05
_MOST_GRAPHS = 64
# A replay must take less than this share of a pass without a graph.
PAYING_SHARE = 0.9
# FlashAttention's backward pass sums in no fixed order.
_TOLERANCE = 2e-2

States = Callable[[Batch, dict[str, torch.Tensor] | None], torch.Tensor]
Replay = Callable[[], None]


class Recorder:
    """All graphs share one pool of memory, as each forward pass is followed by its own backward pass."""

    def __init__(self) -> None:
        self._pool, self._stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()
        self.pool_bytes = 0

    def warm_up(self, work: Callable[[], Any]) -> Any:
        """Kernels compile and libraries set up for a stream in a first pass on it, which cannot be recorded."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            result = work()
        self._stream.synchronize()
        return result

    def seconds(self, work: Callable[[], Any]) -> float:
        """Raises if `work` waits for the device. A recording would fail there, and leave CUDA's state broken."""

        def without_waiting() -> None:
            with warnings.catch_warnings(action="ignore"):
                torch.cuda.set_sync_debug_mode("error")
            try:
                work()
            finally:
                torch.cuda.set_sync_debug_mode("default")

        torch.cuda.synchronize()
        began = time.monotonic()
        self.warm_up(without_waiting)
        return time.monotonic() - began

    def record(self, work: Callable[[], Any]) -> tuple[Any, Replay]:
        graph = torch.cuda.CUDAGraph()
        # Other threads, such as NCCL's and the checkpoint's, go on calling CUDA.
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            before = torch.cuda.memory_reserved()
            result = work()
        self.pool_bytes += torch.cuda.memory_reserved() - before
        return result, graph.replay

    def start_afresh(self) -> None:
        """For when all graphs have been dropped, and their pool with them."""
        self._pool, self.pool_bytes = torch.cuda.graph_pool_handle(), 0
        torch.cuda.empty_cache()


def recorder(device: torch.device) -> Recorder | None:
    return Recorder() if device.type == "cuda" else None


def check(replayed: torch.Tensor, plain: torch.Tensor) -> None:
    if not (replayed - plain).float().norm() / plain.float().norm() <= _TOLERANCE:
        raise ValueError("a graph's results differ from those without one")


@dataclasses.dataclass(frozen=True)
class _Graph:
    inputs: Batch
    forward: Replay
    states: torch.Tensor
    incoming: torch.Tensor
    backward: Replay
    sums: torch.Tensor


class Graphs:
    """Records a size of micro-batch only while that pays, and within bounds on memory and time."""

    def __init__(self, states: States, parameters: dict[str, torch.nn.Parameter], recorder: Recorder) -> None:
        self._states, self._parameters, self._recorder = states, parameters, recorder
        self._graphs: dict[tuple[int, ...], _Graph] = {}
        self._count = sum(parameter.numel() for parameter in parameters.values())
        self._spare_bytes = self._token_bytes = self._spent = 0.0
        self._began = time.monotonic()
        # Graphs have paid up to the first number of tokens, and are not tried from the second on.
        self._paying, self._too_many = 0, math.inf

    def allow(self, spare_bytes: float, token_bytes: float) -> None:
        """`token_bytes` is what a token takes in a pass. Checking a graph takes three copies of the gradients."""
        self._spare_bytes, self._token_bytes = spare_bytes - 3 * 4 * self._count, token_bytes

    def __call__(self, batch: Batch) -> torch.Tensor:
        shape = _shape(batch)
        if shape not in self._graphs and self._may_record(shape[0]):
            self._add(batch, shape)
        if shape not in self._graphs:
            return self._states(batch, None)
        graph = self._graphs[shape]
        _fill(graph.inputs, batch)
        states: torch.Tensor = _Replayed.apply(graph, *self._parameters.values())
        return states

    def _may_record(self, tokens: int) -> bool:
        fits = self._recorder.pool_bytes + tokens * self._token_bytes <= self._spare_bytes
        in_time = self._spent <= _FREE_SECONDS + _TIME_SHARE * (time.monotonic() - self._began)
        return fits and in_time and tokens < self._too_many and len(self._graphs) < _MOST_GRAPHS

    def _add(self, batch: Batch, shape: tuple[int, ...]) -> None:
        began, tokens = time.monotonic(), shape[0]
        try:
            if graph := self._record(batch, shape, timed=tokens > 1.25 * self._paying):
                self._graphs[shape] = graph
            else:
                self._too_many = max(0.8 * tokens, self._paying + 1)
        except (RuntimeError, ValueError) as error:
            self._too_many = 0
            self._graphs.clear()
            events.notice(f"CUDA graphs are off, which may be slower: {describe(error)}")
        if not self._graphs:
            self._recorder.start_afresh()
        self._spent += time.monotonic() - began

    def _record(self, batch: Batch, shape: tuple[int, ...], *, timed: bool) -> _Graph | None:
        """Returns nothing if it is `timed` and does not pay."""
        recorder, inputs = self._recorder, _blank(batch, shape)
        _fill(inputs, batch)
        # These share the parameters' memory but not DDP's hooks, which belong to another stream.
        stand_ins = {name: parameter.detach().requires_grad_() for name, parameter in self._parameters.items()}
        other = next(iter(self._graphs.values()), None)
        sums = other.sums if other else batch.ids.new_empty(self._count, dtype=torch.float32)

        def backward(states: torch.Tensor, incoming: torch.Tensor) -> None:
            grads = torch.autograd.grad(states, list(stand_ins.values()), incoming)
            torch.cat([grad.flatten().float() for grad in grads], out=sums)

        def without_graph() -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
            states = self._states(inputs, stand_ins)
            incoming = torch.empty_like(states).normal_(generator=torch.Generator(states.device).manual_seed(0))
            backward(states, incoming)
            return states.detach(), incoming, sums.clone()

        plain_states, incoming, plain_sums = recorder.warm_up(without_graph)
        plain_seconds = recorder.seconds(lambda: backward(self._states(inputs, stand_ins), incoming)) if timed else 0
        states, replay_forward = recorder.record(lambda: self._states(inputs, stand_ins))
        _, replay_backward = recorder.record(lambda: backward(states, incoming))
        sums.zero_()
        replay_forward()
        check(states.detach(), plain_states)
        replay_backward()
        check(sums, plain_sums)
        if timed:
            replay_seconds = recorder.seconds(lambda: [replay() for replay in (replay_forward, replay_backward)])
            if replay_seconds > PAYING_SHARE * plain_seconds:
                return None
            self._paying = shape[0]
        return _Graph(inputs, replay_forward, states.detach(), incoming, replay_backward, sums)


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
