"""Keeps a model's files small enough for the layers of OCI registries, of which some take at most 10 GB."""

import json
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

import torch
from safetensors.torch import save_file

from tutti_trainer.model import identity
from tutti_trainer.spec.limits import SHARD_BYTES

INDEX = "model.safetensors.index.json"
_COPY_BYTES = 1 << 24


def names(count: int) -> list[str]:
    if count == 1:
        return ["model.safetensors"]
    return [f"model-{number + 1:05}-of-{count:05}.safetensors" for number in range(count)]


def write(folder: Path, tensors: Iterable[tuple[str, torch.Tensor]]) -> None:
    """Holds one shard's tensors at a time."""
    parts: list[Path] = []
    shard: dict[str, torch.Tensor] = {}

    def close() -> None:
        parts.append(folder / f".part-{len(parts)}.partial")
        save_file(shard, parts[-1], {"format": "pt"})
        shard.clear()

    size = 0
    for name, tensor in tensors:
        if shard and size + tensor.nbytes > SHARD_BYTES:
            close()
            size = 0
        shard[name], size = tensor.contiguous(), size + tensor.nbytes
    close()
    _number(folder, parts)


def write_header(file: BinaryIO, tensors: dict[str, Any]) -> None:
    header = json.dumps({"__metadata__": {"format": "pt"}, **tensors}).encode()
    header += b" " * (-len(header) % 8)
    file.write(len(header).to_bytes(8, "little") + header)


def write_index(shards: list[Path]) -> None:
    places, size = {}, 0
    for shard in shards:
        with shard.open("rb") as file:
            for key, tensor in identity.header_of(file).items():
                places[key] = shard.name
                size += tensor["data_offsets"][1] - tensor["data_offsets"][0]
    index = {"metadata": {"total_size": size}, "weight_map": places}
    shards[0].with_name(INDEX).write_text(json.dumps(index, indent=2, sort_keys=True))


def copy_with_room(source: Path, copy: Path, reshaped: dict[str, tuple[str, list[int]]]) -> None:
    """Copies a file but for the tensors `reshaped`, whose numbers are yet to be written.

    Each of those has the key of a tensor in the file whose format it takes, and its shape.
    """
    with source.open("rb") as old, copy.open("wb") as new:
        stored, data_start = identity.header_of(old), old.tell()
        tensors, size = {}, 0
        for key in dict.fromkeys([*sorted(stored, key=lambda key: stored[key]["data_offsets"]), *reshaped]):
            like, shape = reshaped.get(key) or (key, stored[key]["shape"])
            start, end = stored[like]["data_offsets"]
            length = (end - start) * math.prod(shape) // max(1, math.prod(stored[like]["shape"]))
            tensors[key] = {**stored[like], "shape": shape, "data_offsets": [size, size + length]}
            size += length
        write_header(new, tensors)
        new_start = new.tell()
        for key in (key for key in tensors if key not in reshaped):
            start, end = stored[key]["data_offsets"]
            old.seek(data_start + start)
            new.seek(new_start + tensors[key]["data_offsets"][0])
            for at in range(start, end, _COPY_BYTES):
                new.write(old.read(min(_COPY_BYTES, end - at)))


def split_large(folder: Path) -> None:
    """For weights that others have laid out. The usual shards of 5 GB stay as they are."""
    files = sorted([*folder.glob("model.safetensors"), *folder.glob("model-*-of-*.safetensors")])
    largest = SHARD_BYTES * 3 // 2
    if all(file.stat().st_size <= largest for file in files):
        return
    parts = [part for file in files for part in (_split(file) if file.stat().st_size > largest else [file])]
    _number(folder, parts)


def _number(folder: Path, parts: list[Path]) -> None:
    # Renamed in two steps, since one shard may have the name that another is about to get.
    drafts = [part.replace(folder / f".model-{number}.partial") for number, part in enumerate(parts)]
    shards = [draft.replace(folder / name) for draft, name in zip(drafts, names(len(drafts)), strict=True)]
    if len(shards) > 1:
        write_index(shards)


def _split(path: Path) -> list[Path]:
    """Copies bytes from the end, and cuts the file as it goes, so that it needs room for only one more shard."""
    with path.open("r+b") as source:
        tensors = identity.header_of(source)
        data_start = source.tell()
        groups: list[tuple[int, dict[str, Any]]] = []
        for key, tensor in sorted(tensors.items(), key=lambda item: item[1]["data_offsets"]):
            start, end = tensor["data_offsets"]
            if not groups or end - groups[-1][0] > SHARD_BYTES:
                groups.append((start, {}))
            first, group = groups[-1]
            group[key] = {**tensor, "data_offsets": [start - first, end - first]}
        parts = [path.with_name(f".{path.name}.{number}.partial") for number in range(len(groups))]
        for part, (first, group) in reversed(list(zip(parts, groups, strict=True))):
            source.seek(data_start + first)
            with part.open("wb") as target:
                write_header(target, group)
                while block := source.read(_COPY_BYTES):
                    target.write(block)
            source.truncate(data_start + first)
    path.unlink()
    return parts
