"""Keeps the inputs of recomputed layers in host memory. A side stream copies them while the next layer works."""

from contextlib import AbstractContextManager
from typing import Any

import torch

# PyTorch rounds pinned memory up to a power of two, and keeps it. Pieces of one such size serve rows of any length.
_PIECE_BYTES = 64 << 20


def host_buffer(count: int, dtype: torch.dtype, pinned: bool) -> torch.Tensor:
    return torch.empty(count, dtype=dtype, pin_memory=pinned)


class Offload:
    def __init__(self, device: torch.device, width: int) -> None:
        """`width` is that of the hidden states."""
        self._width, self._stream = width, torch.get_device_module(device).Stream()

    def during(self, tokens: torch.Size) -> AbstractContextManager[None]:
        """For a forward pass whose layers recompute, so that they save nothing but their inputs."""
        last: _Stored | None = None

        def pack(tensor: torch.Tensor) -> "_Stored | torch.Tensor":
            nonlocal last
            if tensor.shape[:-1] != tokens or tensor.shape[-1] < self._width:
                return tensor.detach()
            if last:
                last.leave_device()
            last = _Stored(tensor.detach(), self._stream, last)
            return last

        def unpack(packed: "_Stored | torch.Tensor") -> torch.Tensor:
            return packed.take() if isinstance(packed, _Stored) else packed

        return torch.autograd.graph.saved_tensors_hooks(pack, unpack)


class _Stored:
    """One layer's input. The device's tensor is held for as long as a copy may be using it.

    `earlier` is the input that the backward pass needs next.
    """

    def __init__(self, tensor: torch.Tensor, stream: Any, earlier: "_Stored | None") -> None:
        self._stream, self._earlier, self._shape, self._device = stream, earlier, tensor.shape, tensor.device
        self._streams, self._copied = torch.get_device_module(tensor.device), None
        self._on_device: torch.Tensor | None = tensor.contiguous()
        parts = self._parts(self._on_device)
        self._on_host = [host_buffer(len(part), tensor.dtype, tensor.is_cuda) for part in parts]
        self._copy(parts, self._on_host)

    def _parts(self, tensor: torch.Tensor) -> list[torch.Tensor]:
        return list(tensor.view(-1).split(_PIECE_BYTES // tensor.itemsize))

    def _copy(self, sources: list[torch.Tensor], targets: list[torch.Tensor]) -> None:
        self._stream.wait_stream(self._streams.current_stream())
        with self._streams.stream(self._stream):
            for source, target in zip(sources, targets, strict=True):
                target.copy_(source, non_blocking=True)
        self._copied = self._stream.record_event()

    def leave_device(self) -> None:
        """The device waits for the copy, and not the host."""
        if self._copied is not None:
            self._streams.current_stream().wait_event(self._copied)
        self._on_device = self._copied = None

    # The backward pass stops short of frozen layers, whose input may be on its way back while its memory is freed.
    __del__ = leave_device

    def _fetch(self) -> torch.Tensor:
        if self._on_device is None:
            self._on_device = torch.empty(self._shape, dtype=self._on_host[0].dtype, device=self._device)
            self._copy(self._on_host, self._parts(self._on_device))
        return self._on_device

    def take(self) -> torch.Tensor:
        tensor = self._fetch()
        self.leave_device()
        if earlier := self._earlier:
            self._earlier = None
            earlier._fetch()
        return tensor
