"""Exchanges values between ranks as JSON. Unpickling would run the code of whoever has reached a rank's port."""

import base64
import dataclasses
import io
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist


def gather(value: Any, group: Any = None) -> list[Any]:
    """Every rank's value, by rank. Without a process group there is only this rank."""
    if not dist.is_initialized():
        return [value]
    # A group that has only NCCL takes no tensor on the host.
    device = "cuda" if dist.get_backend(group) == "nccl" else "cpu"
    mine = torch.frombuffer(bytearray(dumps(value)), dtype=torch.uint8).to(device)
    sizes = [torch.zeros(1, dtype=torch.int64, device=device) for _ in range(dist.get_world_size(group))]
    dist.all_gather(sizes, torch.tensor([len(mine)], device=device), group)
    longest = int(max(sizes))
    texts = [mine.new_empty(longest) for _ in sizes]
    dist.all_gather(texts, torch.nn.functional.pad(mine, (0, longest - len(mine))), group)
    return [loads(text[: int(size)].cpu().numpy().tobytes()) for text, size in zip(texts, sizes, strict=True)]


def dumps(value: Any) -> bytes:
    """Takes what JSON does, and tuples, any keys, bytes, paths, arrays and the trainer's classes of data."""
    return json.dumps(_tagged(value), separators=(",", ":")).encode()


def loads(text: bytes) -> Any:
    return json.loads(text, object_hook=_untagged)


def _tagged(value: Any) -> Any:
    """Every JSON object has one key, which names the type of its value."""
    match value:
        case None | bool() | int() | float() | str():
            return value
        case list() | tuple() if type(value).__module__.startswith("tutti_trainer."):
            parts = [list(value), getattr(value, "__dict__", {})]
            return {"sequence": [type(value).__module__, type(value).__name__, *map(_tagged, parts)]}
        case list():
            return [_tagged(item) for item in value]
        case tuple():
            return {"tuple": _tagged(list(value))}
        case dict():
            return {"dict": [[_tagged(key), _tagged(item)] for key, item in value.items()]}
        case Path():
            return {"path": str(value)}
        case bytes():
            return {"bytes": base64.b64encode(value).decode()}
        case np.generic():
            return value.item()
        case np.ndarray():
            np.save(buffer := io.BytesIO(), value, allow_pickle=False)
            return {"array": _tagged(buffer.getvalue())}
    if not dataclasses.is_dataclass(value):
        raise TypeError(f"a {type(value).__name__} cannot be sent to other ranks")
    fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return {"dataclass": [type(value).__module__, type(value).__name__, _tagged(fields)]}


def _untagged(tagged: dict[str, Any]) -> Any:
    match tagged:
        case {"tuple": items}:
            return tuple(items)
        case {"dict": pairs}:
            return dict(pairs)
        case {"path": path}:
            return Path(path)
        case {"bytes": encoded}:
            return base64.b64decode(encoded)
        case {"array": saved}:
            return np.load(io.BytesIO(saved), allow_pickle=False)
        case {"sequence": [module, name, items, attributes]} if module.startswith("tutti_trainer."):
            kind = getattr(sys.modules.get(module), name, None)
            if isinstance(kind, type) and issubclass(kind, tuple):
                return tuple.__new__(kind, items)
            if isinstance(kind, type) and issubclass(kind, list):
                listed = list.__new__(kind)
                listed.extend(items)
                vars(listed).update(attributes)
                return listed
        case {"dataclass": [module, name, fields]} if module.startswith("tutti_trainer."):
            kind = getattr(sys.modules.get(module), name, None)
            if isinstance(kind, type) and dataclasses.is_dataclass(kind):
                # No constructor runs, so a sender can only fill in fields.
                value = object.__new__(kind)
                vars(value).update({field.name: fields[field.name] for field in dataclasses.fields(kind)})
                return value
    raise ValueError("another rank has sent a value of an unknown type")
