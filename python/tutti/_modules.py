"""Copies the user's own modules beside the code that imports them."""

import ast
import importlib.util
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

_NEVER_COPIED = frozenset({"tutti", "tutti_trainer", "__main__", *sys.stdlib_module_names})


def copy_imported(code: Path) -> None:
    """Also copies what those modules import."""
    seen, unread = set(_NEVER_COPIED), [code]
    for file in unread:
        for name in sorted(set(_imported_by(file)) - seen):
            seen.add(name)
            for source, relative in _own_files(name):
                copy = code.parent / relative
                copy.parent.mkdir(parents=True, exist_ok=True)
                unread.append(Path(shutil.copyfile(source, copy)))


def is_own(module: str) -> bool:
    name = module.partition(".")[0]
    return name not in _NEVER_COPIED and any(_own_files(name))


def _imported_by(file: Path) -> Iterator[str]:
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):
        # A package may hold a broken file that nothing imports.
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]


def _own_files(name: str) -> Iterator[tuple[Path, Path]]:
    """Nothing for a module that is installed, or that only the run will have."""
    try:
        spec = importlib.util.find_spec(name)
    except ValueError:
        return
    if spec is None:
        return
    for place in map(Path, spec.submodule_search_locations or [spec.origin or ""]):
        if not {"site-packages", "dist-packages"} & set(place.parts) and not any(place.parent.glob("*.dist-info")):
            for file in [place] if place.suffix == ".py" else sorted(place.rglob("*.py")):
                relative = file.relative_to(place.parent)
                # That leaves out .ipynb_checkpoints and the like.
                if all(part.isidentifier() for part in relative.with_suffix("").parts):
                    yield file, relative
