"""LLaMA-Factory merges some of `adapter_name_or_path` into the base before it trains, and saves none of those."""

import json
from pathlib import Path
from typing import Any

from tutti_trainer.shipping import stacking
from tutti_trainer.spec import events
from tutti_trainer.spec.errors import InputError

_KEY = "adapter_name_or_path"
# In a result's record: how many earlier adapters are a part of its own.
INCLUDED = "included_adapters"


def _names(arguments: dict[str, Any], key: str = _KEY) -> list[str]:
    return [name.strip() for name in (arguments.get(key) or "").split(",") if name.strip()]


def _read(arguments: dict[str, Any], names: list[str]) -> list[stacking.Adapter]:
    place = arguments.get("adapter_folder") or "", arguments.get("model_revision") or "main"
    return [stacking.Adapter.read(name, *place) for name in names]


def _trains_a_new_one(arguments: dict[str, Any]) -> bool:
    """Where LLaMA-Factory cannot merge, it ignores create_new_adapter."""
    deepspeed = arguments.get("deepspeed") or {}
    if isinstance(deepspeed, str):
        deepspeed = json.loads(Path(deepspeed).read_bytes())
    is_zero3 = deepspeed.get("zero_optimization", {}).get("stage") == 3
    cannot_merge = is_zero3 or arguments.get("use_unsloth") or arguments.get("use_kt")
    return bool(arguments.get("create_new_adapter") and not cannot_merge)


def merged(arguments: dict[str, Any]) -> list[stacking.Adapter]:
    """Those on top of which the result trains."""
    names = _names(arguments)
    return _read(arguments, names if _trains_a_new_one(arguments) else names[:-1])


def settle(arguments: dict[str, Any]) -> None:
    """Before training: no adapter counts twice, and the result will be able to hold them all."""
    for key in (_KEY, "ref_model_adapters"):
        if len(names := _names(arguments, key)) > 1:
            kept = [adapter.name for adapter in stacking.without_included(_read(arguments, names))]
            if dropped := [name for name in names if name not in kept]:
                events.notice(f"{key}: {', '.join(dropped)} is not loaded, because a later adapter has it inside")
            arguments[key] = ",".join(kept)
    if not (earlier := merged(arguments)):
        return
    for adapter in earlier:
        stacking.check(adapter, is_last=False)
    if not _trains_a_new_one(arguments):
        stacking.check(_read(arguments, _names(arguments)[-1:])[0], is_last=True)
    elif keys := [key for key in ("use_dora", "pissa_init") if arguments.get(key)]:
        raise InputError(f"{keys[0]}: such an adapter cannot have the earlier ones inside", stacking.MERGE_FIRST)


def include(arguments: dict[str, Any], folder: Path) -> int:
    """Makes the result in `folder` the model that trained. Returns how many adapters that took."""
    if earlier := merged(arguments):
        stacking.put_beneath(folder, earlier)
    return len(earlier)
