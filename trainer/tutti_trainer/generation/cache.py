"""What a batch remembers of its rows: keys and values, and recurrent layers' states, in memory that stays in place.

Each row has a slot. A token is written into its cell, so a step copies nothing else, and a CUDA graph can repeat it.
"""

from typing import Any

import numpy as np
import torch
from transformers import DynamicCache

from tutti_trainer.kernels.batch import send

# A cache is made anew for rows that outgrow it, with room for a quarter more tokens, and at least these.
_SPARE_CELLS = 128
# A GPU's attention takes a mask of such a width as it is.
_CELL_MULTIPLE = 16
# It is also made anew once it is this many times too large.
_EXCESS = 4
_STATE_KINDS = ("conv_states", "recurrent_states")


class RecurrentStates(DynamicCache):
    """The cache that transformers' recurrent layers get. Keys and values pass through, to generation/attention.py."""

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any) -> tuple[torch.Tensor, torch.Tensor]:
        return keys, values


def is_recurrent(config: Any) -> bool:
    return any(RecurrentStates(config=config).is_linear)


class Cache:
    """The rows lie in the first slots. Cells past a row's end are zero, since a mask would not hide a NaN."""

    def __init__(self, most_tokens: int) -> None:
        """No row is expected to pass `most_tokens`, so no room is kept past that."""
        self.lengths: list[int] = []
        # For each row, what turns a later token's place into its position. Under M-RoPE an image has fewer positions.
        self.shifts: list[int] = []
        self.slots = self.cells = 0
        # A graph that was recorded before the latest would use memory that is no longer the cache's.
        self.allocations = 0
        self._most_tokens = most_tokens
        # By attention module: keys and values as (slots, 2, heads, cells, width), and the window.
        self._layers: dict[Any, torch.Tensor] = {}
        self._windows: dict[Any, int] = {}
        # By a layer's number, the kind of state, and its number in the layer.
        self.states: dict[tuple[int, str, int], torch.Tensor] = {}

    def layer(self, module: Any, window: int, like: torch.Tensor) -> torch.Tensor:
        """Position p is in cell p % window. `like` gives a new layer its heads, width and format."""
        if module not in self._layers:
            heads, _, width = like.shape[-3:]
            self._layers[module] = like.new_zeros(self.slots, 2, heads, min(self.cells, window), width)
            self._windows[module] = window
        return self._layers[module]

    def reserve(self, rows: int, length: int, *, spare_rows: int = 0) -> None:
        """Makes room for so many rows of `length` tokens, which is no less than any row has."""
        if rows > self.slots:
            self._resize(rows + spare_rows, length)
        elif length > self.cells:
            self._resize(self.slots, length)

    def shrink(self) -> None:
        """Gives memory back once most rows have ended, or the long ones."""
        rows, length = len(self.lengths), max(self.lengths) + 1
        if self.slots >= _EXCESS * rows or self.cells >= _EXCESS * (length + _SPARE_CELLS):
            self._resize(rows, length)

    def _resize(self, slots: int, length: int) -> None:
        cells = max(length, min(length + max(length // 4, _SPARE_CELLS), self._most_tokens))
        self.slots, self.cells = slots, cells + -cells % _CELL_MULTIPLE
        self.allocations += 1
        rows, longest = len(self.lengths), max(self.lengths, default=0)
        # A layer at a time, so that memory never holds two caches.
        for module in list(self._layers):
            old = self._layers.pop(module)[:rows, :, :, :longest]
            self.layer(module, self._windows[module], old)[:rows, :, :, : old.shape[3]] = old
        for name in list(self.states):
            old = self.states.pop(name)[:rows]
            self._state(name, old)[:rows] = old

    def _state(self, name: tuple[int, str, int], like: torch.Tensor) -> torch.Tensor:
        if name not in self.states:
            self.states[name] = like.new_zeros(self.slots, *like.shape[1:])
        return self.states[name]

    def keep(self, places: list[int]) -> None:
        """Goes on with these rows, in this order. Only those that change their place are copied."""
        rows, longest = len(self.lengths), max(self.lengths)
        self.reserve(len(places), longest)
        moved = np.array([(to, source) for to, source in enumerate(places) if to != source]).T
        tensors = [layer[:, :, :, :longest] for layer in self._layers.values()] + list(self.states.values())
        indexes = {device: send(moved, device) for device in {tensor.device for tensor in tensors}}
        for tensor in tensors:
            if moved.size:
                to, source = indexes[tensor.device]
                tensor.index_copy_(0, to, tensor.index_select(0, source))
            tensor[len(places) : rows].zero_()
        self.lengths = [self.lengths[place] for place in places]
        self.shifts = [self.shifts[place] for place in places]

    def join(self, other: "Cache") -> None:
        """Appends the other's rows."""
        lengths, count, longest = self.lengths + other.lengths, len(other.lengths), max(other.lengths)
        self._most_tokens = max(self._most_tokens, other._most_tokens)
        self.reserve(len(lengths), max(lengths), spare_rows=len(lengths) // 4)
        places = slice(len(self.lengths), len(lengths))
        for module, layer in other._layers.items():
            self._layers[module][places, :, :, :longest] = layer[:count, :, :, :longest]
        for name, state in other.states.items():
            self.states[name][places] = state[:count]
        self.lengths, self.shifts = lengths, self.shifts + other.shifts

    def copy_of(self, place: int) -> "Cache":
        """One row, with no room to spare."""
        copy, length, row = Cache(self._most_tokens), self.lengths[place], slice(place, place + 1)
        copy.lengths, copy.slots, copy.cells, copy._windows = [length], 1, length, dict(self._windows)
        copy.shifts = self.shifts[row]
        copy._layers = {module: layer[row, :, :, :length].clone() for module, layer in self._layers.items()}
        copy.states = {name: state[row].clone() for name, state in self.states.items()}
        return copy

    def lend_states(self, config: Any, rows: slice) -> RecurrentStates:
        """The recurrent layers then change these rows' states where they lie."""
        lent = RecurrentStates(config=config)
        for (number, kind, index), state in self.states.items():
            layer = lent.layers[number]
            getattr(layer, kind)[index] = state[rows]
            getattr(layer, f"is_{kind}_initialized")[index] = layer.has_previous_state[index] = True
            if kind == "conv_states":
                layer.conv_kernel_size[index] = state.shape[-1]
        return lent

    def take_states(self, made: RecurrentStates, rows: slice) -> None:
        """Keeps the states that a first pass over these rows has made."""
        for number, layer in enumerate(made.layers):
            for kind in _STATE_KINDS:
                for index, state in getattr(layer, kind, {}).items():
                    if state is not None:
                        self._state((number, kind, index), state)[rows] = state
