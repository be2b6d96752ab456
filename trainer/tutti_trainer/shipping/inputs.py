"""Names and fingerprints what a run reads, for a record that has no path of any machine."""

import collections
import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import Any

from tutti_trainer.data import cache
from tutti_trainer.model import identity
from tutti_trainer.spec import user_code

# internal/recipe/rerun.go takes a name that starts with this for a file or a folder.
LOCAL = "./"
# The rest of a recipe says where a run happens and reports to, and not what it learns.
_PRIVATE = ("output", "tracking", "hub", "provenance")
_PUBLIC_OUTPUT = ("keep_checkpoints", "save_every", "log_first_step", "eval_on_start")

# The data's fingerprint has the images that rows name, so their folder, which may hold anything else, gets none.
_IMAGES = "folder of images"

# What an input is for, and the container and key under which the recipe has it.
Slot = tuple[str, Any, Any]


def _sources(source: dict[str, Any] | None) -> list[dict[str, Any]]:
    return (source.get("mixture") or [source]) if source else []


def _teacher(recipe: dict[str, Any]) -> dict[str, Any]:
    return recipe.get("objective", {}).get("teacher") or {}


def _slots(recipe: dict[str, Any]) -> Iterator[Slot]:
    yield "base model", recipe["model"], "name"
    for key in ("tokenizer", "adapter"):
        yield key, recipe["model"], key
    for role, split in (("training data", "train"), ("held-out data", "eval")):
        for source in _sources(recipe["data"][split]):
            yield role, source, "hub"
            yield from ((role, source["files"], number) for number in range(len(source.get("files") or [])))
    yield _IMAGES, recipe["data"], "media_dir"
    sampling = recipe.get("objective", {}).get("sampling") or {}
    for reward in sampling.get("rewards", []):
        yield "reward model", reward, "model"
        yield "reward", reward, "file"
    yield "teacher", _teacher(recipe), "name"
    hooks = {
        "preprocessing function": [recipe["data"].get("preprocess")],
        "loss": [recipe["train"].get("loss")],
        "callback": recipe["train"].get("callbacks", []),
        "metric": recipe.get("scoring", {}).get("functions", []),
        "tool": sampling.get("toolset", {}).get("tools", []),
        "environment": [sampling.get("toolset", {}).get("environment")],
    }
    yield from ((role, function, "file") for role, functions in hooks.items() for function in functions if function)
    yield "retained prompts", recipe["train"].get("retain") or {}, "file"
    for dataset in recipe.get("factory", {}).get("datasets", []):
        yield "data", dataset, "path"
    for key, paths in recipe.get("factory", {}).get("inputs", {}).items():
        yield from ((key, paths, number) for number in range(len(paths)))


def describe(resolved: dict[str, Any]) -> tuple[dict[str, Any], list[dict[str, str]]]:
    """The recipe as it may be published, pinned to the Hub's commits, and its inputs. The base model's comes first."""
    recipe = json.loads(json.dumps({key: value for key, value in resolved.items() if key not in _PRIVATE}))
    recipe["output"] = {key: resolved["output"][key] for key in _PUBLIC_OUTPUT}
    slots = [(role, holder, key) for role, holder, key in _slots(recipe) if isinstance(key, int) or holder.get(key)]
    names = _names([holder[key] for _, holder, key in slots], resolved.get("provenance", {}).get("origins", {}))
    inputs = []
    for role, holder, key in slots:
        place = holder[key]
        entry = {"role": role, "name": names[place]}
        if role == _IMAGES:
            pass
        elif _is_local(place):
            entry["sha256" if os.path.isfile(place) else "fingerprint"] = _fingerprint(Path(place))
            if key == "file" and role != "retained prompts":
                entry["fingerprint"] = user_code.digest_of(place)
        else:
            pinnable = key in ("name", "hub")
            revision = holder.get("revision", "main") if pinnable else "main"
            entry["commit"] = _commit(place, "datasets" if key == "hub" else "models", revision)
            if pinnable and entry["commit"]:
                holder["revision"] = entry["commit"]
        holder[key] = entry["name"]
        inputs.append(entry)
    _remove_other_paths(recipe)
    return recipe, inputs


def _is_local(place: str) -> bool:
    """On Ray, the inputs' paths are relative to the job's folder."""
    return os.path.isabs(place) or os.path.exists(place)


def _names(places: list[str], origins: dict[str, str]) -> dict[str, str]:
    """A Hub id or a URI stays. Of a path only the last part does, numbered if several have the same."""
    names: dict[str, str] = {}
    seen: collections.Counter[str] = collections.Counter()
    for place in dict.fromkeys(places):
        path = PurePath(place)
        root = next((str(folder) for folder in (path, *path.parents) if str(folder) in origins), "")
        if root or not _is_local(place):
            names[place] = origins.get(root, "") + place.removeprefix(root)
            continue
        seen[path.name] += 1
        names[place] = LOCAL + (f"{seen[path.name]}/" if seen[path.name] > 1 else "") + path.name
    return names


def _remove_other_paths(recipe: dict[str, Any]) -> None:
    recipe["model"].pop("origin", None)
    _teacher(recipe).pop("address", None)
    for source in _sources(recipe["data"]["train"]) + _sources(recipe["data"]["eval"]):
        if source.get("name") and source.get("files"):
            source["name"] = PurePath(source["name"]).name
    factory = recipe.get("factory", {})
    for dataset in factory.get("datasets", []):
        if dataset.get("path"):
            dataset["entry"][dataset["key"]] = dataset["path"]
    for key, value in list(factory.get("arguments", {}).items()):
        if key.endswith(("_dir", "_path", "_folder")) and os.path.isabs(str(value)):
            del factory["arguments"][key]


def _fingerprint(path: Path) -> str:
    if path.is_file():
        return cache.sha256(path)
    if weights := identity.of_folder(path):
        return weights
    files = sorted(file for file in path.rglob("*") if file.is_file())
    listing = [(str(file.relative_to(path)), cache.sha256(file)) for file in files]
    return hashlib.sha256(json.dumps(listing).encode()).hexdigest()


def _commit(name: str, kind: str, revision: str) -> str:
    """What the revision stood for when it was loaded, from the Hub's cache."""
    from huggingface_hub import constants

    folder = Path(constants.HF_HUB_CACHE, f"{kind}--{name.replace('/', '--')}")
    if (reference := folder / "refs" / revision).is_file():
        return reference.read_text().strip()
    return revision if (folder / "snapshots" / revision).is_dir() else ""
