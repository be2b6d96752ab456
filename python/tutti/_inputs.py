"""Turns dicts, rows and functions into the files that the command takes."""

import hashlib
import json
import math
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from tutti import _command, _rows, _source
from tutti.errors import UsageError
from tutti.recipe import DATA_KEYS

_Written = TypeVar("_Written")


class Inputs:
    """Each input gets a folder that is named after its content, so that equal ones are one, as caches expect."""

    def __init__(self, root: Callable[[], Path]) -> None:
        self._root = root

    def _write(self, fill: Callable[[Path], _Written]) -> tuple[Path, _Written]:
        root = self._root()
        draft = Path(tempfile.mkdtemp(dir=root, prefix="draft-"))
        try:
            written, digest = fill(draft), hashlib.sha256()
            for path in sorted(path for path in draft.rglob("*") if path.is_file()):
                with path.open("rb") as file:
                    digest.update(bytes(path.relative_to(draft)) + hashlib.file_digest(file, "sha256").digest())
            folder = root / digest.hexdigest()[:20]
            try:
                draft.rename(folder)
            except OSError:
                if not folder.is_dir():
                    raise
            return folder, written
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def rows(self, rows: Any, name: str) -> str:
        """A path stays as it is."""
        if isinstance(rows, str | os.PathLike):
            return str(os.fspath(rows))
        folder, file = self._write(lambda draft: _rows.write(rows, draft, name))
        return str(folder / file.name)

    def function(self, function: Callable[..., Any]) -> str:
        """Returns FILE.py:NAME."""
        file = _file_of(function)
        folder, name = self._write(lambda draft: _source.write_module(function, draft / file))
        return f"{folder / file}:{name}"

    def script(self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Path]:
        """Returns the script, and then its arguments."""
        file = _file_of(function)
        folder, inputs = self._write(lambda draft: _source.write_script(function, args, kwargs, draft / file))
        return [folder / name for name in (Path(file), *inputs)]

    def recipe(self, recipe: Mapping[str, Any]) -> Path:
        text = json.dumps({key: self._plain(key, value) for key, value in recipe.items()}, indent=1)
        return self._write(lambda draft: (draft / "recipe.json").write_text(text))[0] / "recipe.json"

    def overrides(self, values: Mapping[str, Any] | None) -> dict[str, str]:
        """For --set, whose values are YAML. That has no escapes for the halves of an emoji."""
        flat = dict(values or {})
        # Set as a whole, the block would lose the recipe's own keys.
        flat |= {f"tutti.{key}": value for key, value in flat.pop("tutti", {}).items()}
        return {key: json.dumps(self._plain(key, value), ensure_ascii=False) for key, value in flat.items()}

    def _plain(self, key: str, value: Any) -> Any:
        name = str(key).rpartition(".")[2]
        if isinstance(value, float) and not math.isfinite(value):
            raise UsageError(f"{key or 'an item of a list'}: expected a finite number, found {value}")
        if value is None or isinstance(value, str | int | float):
            return value
        if _rows.is_table(value) or (name in DATA_KEYS and isinstance(value, Iterable) and not _are_paths(value)):
            return self.rows(value, name if name.isidentifier() else "rows")
        if isinstance(value, Mapping):
            return {inner: self._plain(inner, item) for inner, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._plain("", item) for item in value]
        if callable(value):
            return self.function(value)
        try:
            return _rows.as_json(value)
        except TypeError as error:
            raise UsageError(f"{key or 'an item of a list'}: {error}") from None


def _are_paths(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, str | os.PathLike) for item in value)


def _file_of(function: Callable[..., Any]) -> str:
    # A file named evaluate.py or datasets.py would hide a library. The run is named after the file.
    return f"{_source.name_of(function)}-function.py"


def kept() -> Inputs:
    """For a run, which reads its inputs again when it is resumed or evaluated."""

    def root() -> Path:
        folder = Path(_command.call("env", home=True)["home"], "python")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return folder

    return Inputs(root)


@contextmanager
def temporary() -> Iterator[Inputs]:
    with tempfile.TemporaryDirectory(prefix="tutti-python-") as folder:
        yield Inputs(lambda: Path(folder))
