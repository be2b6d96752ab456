"""Finds the local modules that a user's Python file imports, without running it.

internal/storage/outbound/modules.go sends the same files to clusters. Both pass tests/rules/local_imports.json.
"""

import ast
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_PACKAGE = "__init__.py"


class Imports(NamedTuple):
    """`modules` has the file itself too. `texts` are the strings in them that may name files."""

    root: Path
    modules: list[Path]
    texts: dict[Path, set[str]]

    def named_files(self, *folders: Path) -> list[Path]:
        """The other files that the strings name: beside their module, or in one of `folders`."""
        paths = {
            folder / text
            for module, texts in self.texts.items()
            for text in texts
            for folder in (module.parent, *folders)
        }
        return sorted(path for path in paths - set(self.modules) if os.path.isfile(path))


def of(file: str) -> Imports:
    entry = Path(os.path.abspath(file))
    root, waiting = entry.parent, [entry]
    while (root / _PACKAGE).is_file() and root.name.isidentifier():
        waiting.append(root / _PACKAGE)
        root = root.parent
    texts: dict[Path, set[str]] = {}
    while waiting:
        module = waiting.pop()
        if module in texts or not module.is_relative_to(root) or not os.path.isfile(module):
            continue
        texts[module] = set()
        # Loading the module reports a mistake in it.
        with suppress(SyntaxError, ValueError, OSError):
            for node in ast.walk(ast.parse(module.read_bytes())):
                if isinstance(node, ast.Constant) and isinstance(node.value, str):
                    texts[module].add(node.value)
                for level, dotted in _imported(node):
                    folders = module.parents[level - 1 : level] if level else (root, entry.parent)
                    waiting += [path for folder in folders for path in _on_the_way(folder, dotted)]
    return Imports(root, sorted(texts), texts)


def _imported(node: ast.AST) -> list[tuple[int, str]]:
    """Each name, after the number of dots that lead it."""
    match node:
        case ast.Import(names=names):
            return [(0, alias.name) for alias in names]
        case ast.ImportFrom(module=module, names=names, level=level):
            return [(level, f"{module}.{alias.name}" if module else alias.name) for alias in names]
        case ast.Call(
            func=ast.Name(id="import_module") | ast.Attribute(attr="import_module"),
            args=[ast.Constant(value=str(name)), *_],
        ) if not name.startswith("."):
            return [(0, name)]
    return []


def _on_the_way(folder: Path, dotted: str) -> Iterator[Path]:
    """Where each package and module of a name may be. Its last part may be no module."""
    for part in dotted.split("."):
        yield folder / f"{part}.py"
        folder /= part
        yield folder / _PACKAGE
