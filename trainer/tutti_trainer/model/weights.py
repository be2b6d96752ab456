"""Reads only this rank's rows of each weight from a model's safetensors files."""

import math
import re
from typing import Any, NamedTuple

import torch
from safetensors import safe_open
from transformers import core_model_loading as conversions
from transformers.conversion_mapping import get_model_conversion_mapping

from tutti_trainer.model import classifier, four_bit_experts, hub, vocabulary
from tutti_trainer.model.four_bit import ShardableLinear
from tutti_trainer.parallel.strategies import first_row, local
from tutti_trainer.runtime import hub_errors
from tutti_trainer.spec.config import Model

# What peft adds to the names of the weights that it wraps or copies.
_WRAPPING = re.compile(r"\.(base_layer|original_module|token_adapter|modules_to_save\.default)(?=\.)")
# Mapped pages count as this process's memory until the file is closed.
_ELEMENTS_PER_READ = 1 << 22
# What follows a weight's name in those of its parts.
_FP8_SCALES, _MXFP4_CODES, _MXFP4_SCALES = "_scale_inv", "_blocks", "_scales"
# The conversions that only lay stored tensors end to end: experts, an expert's gate and up, and slices of rows.
_END_TO_END = ([("MergeModulelist", 0)], [("MergeModulelist", 0), ("Concatenate", 1)], [("Concatenate", 0)])


class Piece(NamedTuple):
    path: str
    key: str
    shape: list[int]
    # The file that has its scales, if it is stored in FP8 or MXFP4.
    scales_in: str = ""


# The stored tensors whose numbers, one after another, are a weight's.
Location = list[Piece]


def unwrapped(name: str) -> str:
    return _WRAPPING.sub("", name)


def locate(spec: Model, model: Any) -> dict[str, Location] | None:
    """Where each of the model's tensors is, or None if transformers would have to compute some."""
    stored: dict[str, Any] = {}
    in_fp8 = set()
    with hub_errors.explained("model", spec.name):
        for path in hub.weight_files(spec):
            with safe_open(path, "pt") as file:
                slices = {key: file.get_slice(key) for key in file.keys()}  # noqa: SIM118
                stored |= {key: Piece(path, key, part.get_shape()) for key, part in slices.items()}
                in_fp8 |= {key for key, part in slices.items() if part.get_dtype().startswith("F8")}
    pieces = [_as_expanded(piece, stored) for piece in stored.values()]
    # FP8 means nothing without its scales.
    pieces = [piece for piece in pieces if piece.scales_in or piece.key not in in_fp8]
    tensors = {n: tensor for n, tensor in model.state_dict(keep_vars=True).items() if not classifier.lacks(model, n)}
    by_name = _by_name(pieces, model, tensors)
    # Tied weights are one tensor, stored under one of its names.
    found = {id(tensors[name]): location for name, location in by_name.items() if _fits(location, tensors[name])}
    if any(id(tensor) not in found for tensor in tensors.values()):
        return None
    return {name: found[id(tensor)] for name, tensor in tensors.items()}


def _as_expanded(piece: Piece, stored: dict[str, Piece]) -> Piece:
    if scales := stored.get(piece.key + _FP8_SCALES):
        # Other arrangements of scales are left to transformers.
        alike = len(scales.shape) == len(piece.shape) > 1
        whole_blocks = alike and not any(size % count for size, count in zip(piece.shape, scales.shape, strict=True))
        return piece._replace(scales_in=scales.path) if whole_blocks else piece
    key = piece.key.removesuffix(_MXFP4_CODES)
    if key != piece.key and len(piece.shape) == 4 and (scales := stored.get(key + _MXFP4_SCALES)):
        experts, outputs, blocks, block_bytes = piece.shape
        return Piece(piece.path, key, [experts, 2 * blocks * block_bytes, outputs], scales.path)
    return piece


def _by_name(pieces: list[Piece], model: Any, tensors: dict[str, torch.Tensor]) -> dict[str, Location]:
    """Follows transformers' own table of how a checkpoint's names and layout differ from the model's."""
    table = get_model_conversion_mapping(model)
    renamings = [entry for entry in table if isinstance(entry, conversions.WeightRenaming)]
    converters = [entry for entry in table if isinstance(entry, conversions.WeightConverter)]
    converter_of = {pattern: converter for converter in converters for pattern in converter.source_patterns}
    sources: dict[str, dict[int, list[Piece]]] = {}
    for piece in sorted(pieces, key=lambda piece: conversions.dot_natural_key(piece.key)):
        name, pattern = conversions.rename_source_key(
            piece.key, renamings, converters, model.base_model_prefix, tensors
        )
        if name not in tensors and piece.key in tensors:
            name, pattern = piece.key, None
        converter = converter_of.get(pattern)
        steps = (
            [(type(step).__name__, getattr(step, "dim", None)) for step in converter.operations] if converter else []
        )
        if name in tensors and (not converter or steps in _END_TO_END):
            position = converter.source_patterns.index(pattern) if converter else 0
            sources.setdefault(name, {}).setdefault(position, []).append(piece)
    # With two sources, each expert's gate is followed by its up.
    return {
        name: [piece for together in zip(*(parts[n] for n in sorted(parts)), strict=False) for piece in together]
        for name, parts in sources.items()
    }


def _fits(location: Location, tensor: torch.Tensor) -> bool:
    if len(location) == 1 and len(location[0].shape) == tensor.ndim:
        return location[0].shape == list(tensor.shape)
    alike = all(piece.shape[-1:] == list(tensor.shape[-1:]) for piece in location)
    return alike and sum(math.prod(piece.shape) for piece in location) == tensor.numel()


@torch.no_grad()
def fill(model: Any, locations: dict[str, Location], device: torch.device) -> None:
    """Quantises on `device` what the model holds in four bits."""
    filled, packed = set(), four_bit_experts.of(model)
    for name, layer in model.named_modules():
        if isinstance(layer, ShardableLinear):
            # Scales belong to blocks of the whole matrix, so each rank reads all of one matrix at a time.
            matrix = torch.empty(layer.stored_shape)
            read(locations[unwrapped(f"{name}.weight")], matrix, 0)
            layer.pack(matrix)
            filled.add(id(layer.weight))
    for name, tensor in model.state_dict(keep_vars=True).items():
        location = locations.get(unwrapped(name))
        if location is None or id(tensor) in filled:
            continue
        filled.add(id(tensor))
        if packing := packed.get(tensor):
            matrix = torch.empty(1, *packing.shape)
            for expert, row in enumerate(local(tensor), first_row(tensor)):
                read(location, matrix, expert)
                row.copy_(packing.row(matrix.to(device)))
        else:
            read(location, local(tensor), first_row(tensor))


@torch.no_grad()
def fill_rows(model: Any, values: vocabulary.Rows) -> None:
    """Writes those of the rows that this rank holds."""
    for name, tensor in model.state_dict(keep_vars=True).items():
        for number, value in values.get(unwrapped(name), {}).items():
            if 0 <= (place := number - first_row(tensor)) < len(local(tensor)):
                local(tensor)[place] = value


def rows_in(locations: dict[str, Location], model: Any) -> vocabulary.ReadRows:
    """Reads from the files, for a model whose weights are not filled yet."""

    def read_rows(name: str, first: int, count: int) -> torch.Tensor:
        like = model.get_parameter(name)
        rows = like.new_empty(count, *like.shape[1:])
        read(locations[name], rows, first)
        return rows

    return read_rows


def read(location: Location, into: torch.Tensor, first: int) -> None:
    """Fills `into` with the weight's rows from `first` on."""
    if into.ndim == 0:
        with safe_open(location[0].path, "pt") as file:
            into.copy_(file.get_tensor(location[0].key))
        return
    # Where each piece begins, counted in numbers from the start of `into`.
    numbers, begins = into.view(-1), -first * math.prod(into.shape[1:])
    for piece in location:
        width, ends = math.prod(piece.shape[1:]), begins + math.prod(piece.shape)
        at_once = max(1, _ELEMENTS_PER_READ // width) * width
        for start in range(max(0, begins), min(ends, len(numbers)), at_once):
            part, row = numbers[start : min(start + at_once, ends)], (start - begins) // width
            part.copy_(_rows_of(piece, row, row + len(part) // width, into.dtype).flatten())
        begins = ends


def _rows_of(piece: Piece, first: int, last: int, dtype: torch.dtype) -> torch.Tensor:
    """FP8 and MXFP4 are expanded with transformers' own functions."""
    with safe_open(piece.path, "pt") as file:
        rows: torch.Tensor
        if not piece.scales_in:
            rows = file.get_slice(piece.key)[first:last]
            return rows
        from transformers.integrations import finegrained_fp8, mxfp4

        with safe_open(piece.scales_in, "pt") as beside:
            if piece.key not in file.keys():  # noqa: SIM118
                codes, scales = file.get_slice(piece.key + _MXFP4_CODES), beside.get_slice(piece.key + _MXFP4_SCALES)
                rows = mxfp4.convert_moe_packed_tensors(codes[first:last], scales[first:last])
                return rows
            scales = beside.get_tensor(piece.key + _FP8_SCALES)
        # A row of scales serves a block of rows, or an expert.
        block = piece.shape[0] // len(scales)
        start, stop = first // block, -(-last // block)
        codes = file.get_slice(piece.key)[start * block : stop * block]
        rows = finegrained_fp8.Fp8Dequantize(None)._dequantize_one(codes, scales[start:stop], dtype)
        return rows[first - start * block : last - start * block]
