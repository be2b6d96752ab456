"""Builds dataclasses from JSON by their annotations, without a library that a pod's image might lack."""

import dataclasses
import functools
import types
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from tutti_trainer.spec.errors import InputError

T = TypeVar("T")


@functools.cache
def _annotations(kind: type) -> dict[str, Any]:
    return get_type_hints(kind)


def _read(kind: Any, raw: Any) -> Any:
    """An unknown or a missing field is a TypeError, as the class raises it."""
    if raw is None:
        return None
    if get_origin(kind) is types.UnionType:
        return _read(get_args(kind)[0], raw)
    if get_origin(kind) is list:
        return [_read(get_args(kind)[0], item) for item in raw]
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return kind(**{name: _read(_annotations(kind).get(name), value) for name, value in raw.items()})
    return raw


def read_recipe(kind: type[T], raw: dict[str, Any], version: int) -> T:
    """Sections that `kind` lacks stay in `resolved`. One that the JSON leaves out is None, or else has its defaults."""
    if raw.get("format") != version:
        raise InputError(f"the resolved recipe has format {raw.get('format')}, not {version}", "Upgrade tutti.")
    sections = {
        name: _read(section, raw.get(name, {} if dataclasses.is_dataclass(section) else None))
        for name, section in get_type_hints(kind).items()
    }
    return kind(**sections | {"resolved": raw})
