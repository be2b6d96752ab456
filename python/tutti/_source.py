"""Writes a function out as a file of source, with the imports, helpers and values that it uses.

Pickled code would need the same version of Python where it runs, and a notebook and an image seldom have that.
"""

import ast
import base64
import inspect
import io
import operator
import os
import pickle
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from tutti import _definitions, _modules, _rows
from tutti.errors import UsageError

_LONGEST_LITERAL = 2000
_SECRET_NAME = re.compile(r"TOKEN$|SECRET|PASSWORD|_KEY$")
_SHORTEST_SECRET = 8

# `referred` has what the pickle leaves out: the definitions of this file, modules, and paths.
_UNPICKLE = """\
def _unpickle(data, *referred):
    import io, pickle
    unpickler = pickle.Unpickler(io.BytesIO(data))
    unpickler.persistent_load = referred.__getitem__
    return unpickler.load()"""
# The function may parse sys.argv itself, and a process that it spawns runs this file again.
_INPUTS = """\
import json as _json, os as _os, pathlib as _pathlib, sys as _sys
_inputs = _json.loads(_os.environ.setdefault("TUTTI_FUNCTION_INPUTS", _json.dumps(_sys.argv[1:])))
_inputs = [_pathlib.Path(name) for name in _inputs]
del _sys.argv[1:]"""


def write_script(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], file: Path
) -> list[Path]:
    """Writes a script that makes the call, and returns its arguments: the files that tutti is to upload."""
    is_lazy = (inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction)
    if any(test(function) for test in is_lazy):
        raise UsageError(
            f"{name_of(function)} yields or is async, so calling it would run nothing; "
            "give a plain function that loops over it, or calls asyncio.run"
        )
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError as error:
        raise UsageError(f"{name_of(function)}: {error}; give its arguments as args=[...] or kwargs={{...}}") from None
    source = _Source(file.parent)
    words = [source.expression(value, f"argument {at}") for at, value in enumerate(args, 1)]
    if kwargs:
        words.append("**" + source.expression(dict(kwargs), "kwargs"))
    call = f"{source.expression(function, 'the function')}({', '.join(words)})"
    source.write(file, f'if __name__ == "__main__":\n    {call}')
    return source.inputs


def write_module(function: Callable[..., Any], file: Path) -> str:
    """Writes a module that has the function, and returns its name there."""
    source = _Source(None)
    name = expression = source.expression(function, name_of(function))
    if expression != name_of(function):
        name = source.unused(name_of(function))
    source.write(file, "" if name == expression else f"{name} = {expression}")
    return name


def name_of(function: Any) -> str:
    name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
    return name if name.isidentifier() else "function"


class _Source:
    """One file. With a folder, pickled values and the user's paths are inputs of a script; without, they are inline."""

    def __init__(self, folder: Path | None) -> None:
        self.inputs: list[Path] = []
        self._folder = folder
        self._imports: dict[str, None] = {}
        self._statements: list[str] = []
        self._bound: dict[str, Any] = {}
        # The names of definitions that are being written, and the statements that must wait for them.
        self._open: set[str] = set()
        self._late: list[str] = []
        self._pickles = self._postpones = False

    def write(self, file: Path, ending: str) -> None:
        head = ["from __future__ import annotations"] * self._postpones + [_INPUTS] * bool(self.inputs)
        parts = ["\n".join([*head, *self._imports]), _UNPICKLE * self._pickles, *self._statements, *self._late, ending]
        file.write_text("\n\n\n".join(filter(None, parts)) + "\n", encoding="utf-8")
        _modules.copy_imported(file)

    def unused(self, name: str) -> str:
        while name in self._bound:
            name += "_"
        return name

    def expression(self, value: Any, what: str) -> str:
        """Source that gives the value. `what` names it in errors."""
        if isinstance(value, ModuleType) or _is_importable(value):
            known = [name for name, bound in self._bound.items() if bound is value]
            name = known[0] if known else self.unused(value.__name__.replace(".", "_"))
            self._bind(name, value)
            return name
        if _is_definition(value):
            return self._define(value)
        if self._folder and isinstance(value, Path) and value.exists():
            return self._input(value.absolute())
        # repr of a large container would take long.
        if _is_literal(value, [_LONGEST_LITERAL]):
            _refuse_secrets(repr(value).encode(), what)
            return repr(value)
        return self._pickled(value, what)

    def _bind(self, name: str, value: Any) -> None:
        if not self._claim(name, value):
            return
        if isinstance(value, ModuleType):
            self._imports[f"import {value.__name__}" + f" as {name}" * (name != value.__name__)] = None
        elif _is_importable(value):
            alias = f" as {name}" * (name != value.__name__)
            self._imports[f"from {value.__module__} import {value.__name__}{alias}"] = None
        elif _is_definition(value) and _statement_name(value) == name:
            self._write_definition(name, value)
        else:
            # One object under two names stays one.
            same = [other for other, bound in self._bound.items() if bound is value and other != name]
            is_shared = same and not isinstance(value, str | int | float | None) and same[0] not in self._open
            expression = same[0] if is_shared and not _is_definition(value) else self.expression(value, name)
            waits = (
                self._late or {n.id for n in ast.walk(ast.parse(expression)) if isinstance(n, ast.Name)} & self._open
            )
            (self._late if waits else self._statements).append(f"{name} = {expression}")

    def _claim(self, name: str, value: Any) -> bool:
        """Whether the name is new."""
        if name not in self._bound:
            self._bound[name] = value
            return True
        bound = self._bound[name]
        if bound is not value and not (_is_literal(value, [_LONGEST_LITERAL]) and repr(bound) == repr(value)):
            raise UsageError(
                f"the function and its helpers use the name {name} for two different things; "
                "rename one, or run again the cells that use its older definition"
            )
        return False

    def _define(self, value: Any) -> str:
        if name := _statement_name(value):
            self._bind(name, value)
            return name
        known = [name for name, bound in self._bound.items() if bound is value and name.startswith("_lambda")]
        name = known[0] if known else self.unused("_lambda")
        if self._claim(name, value):
            self._write_definition(name, value)
        return name

    def _write_definition(self, name: str, value: Any) -> None:
        inner = inspect.unwrap(value)
        definition = _definitions.of_class(inner) if isinstance(inner, type) else _definitions.of_function(inner)
        node = definition.node
        self._open.add(name)
        self._postpones |= definition.postpones_annotations
        if not isinstance(node, ast.ClassDef):
            self._freeze_defaults(node, inner)
        if isinstance(node, ast.FunctionDef) and inner is not value and not node.decorator_list:
            raise UsageError(f"{name} is wrapped by a call; apply the wrapper with @ above its definition")
        for used in definition.names():
            if used not in ("__name__", "__file__", "__builtins__"):
                self._bind(used, definition.scope[used])
        self._import_submodules(node)
        self._open.remove(name)
        self._statements.append(f"{name} = " * isinstance(node, ast.Lambda) + ast.unparse(node))
        if not self._open:
            self._statements += self._late
            self._late = []

    def _freeze_defaults(self, node: Any, function: FunctionType) -> None:
        """A default has the value of the moment of the definition, which its variable may no longer have."""

        def frozen(value: Any) -> ast.expr:
            return ast.parse(self.expression(value, f"a default of {function.__name__}"), mode="eval").body

        by_name = function.__kwdefaults__ or {}
        node.args.defaults = [frozen(value) for value in function.__defaults__ or ()]
        node.args.kw_defaults = [frozen(by_name[a.arg]) if a.arg in by_name else None for a in node.args.kwonlyargs]

    def _import_submodules(self, node: ast.AST) -> None:
        """`import xml.dom` binds only `xml`, and importing that alone would not do."""
        for attribute in ast.walk(node):
            if isinstance(attribute, ast.Attribute):
                first, _, rest = ast.unparse(attribute).partition(".")
                package = self._bound.get(first)
                if isinstance(package, ModuleType) and (path := f"{package.__name__}.{rest}") in sys.modules:
                    self._imports[f"__import__({path!r})"] = None

    def _input(self, path: Path) -> str:
        if path not in self.inputs:
            self.inputs.append(path)
        return f"_inputs[{self.inputs.index(path)}]"

    def _pickled(self, value: Any, what: str) -> str:
        referred: list[str] = []

        def refer(part: Any) -> int | None:
            is_path = self._folder and isinstance(part, Path) and part.exists()
            # Those that can be imported are named too, so that their modules are found.
            if not (is_path or isinstance(part, ModuleType) or _is_definition(part) or _is_own_import(part)):
                return None
            referred.append(self.expression(part, what))
            return len(referred) - 1

        data = io.BytesIO()
        try:
            _Pickler(data, refer).dump(value)
        except (pickle.PicklingError, TypeError, AttributeError, RuntimeError) as error:
            raise UsageError(f"{what} cannot be sent to the run ({error}); make it within the function") from None
        _refuse_secrets(data.getvalue(), what)
        self._pickles = True
        if self._folder:
            name = Path(f"value-{len(self.inputs)}.pickle")
            (self._folder / name).write_bytes(data.getvalue())
            read = self._input(name) + ".read_bytes()"
        else:
            read = f"__import__('base64').b64decode({base64.b64encode(data.getvalue()).decode()!r})"
        return f"_unpickle({', '.join([read, *referred])})"


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, refer: Callable[[Any], int | None]) -> None:
        super().__init__(file, protocol=5)
        self._refer = refer

    def persistent_id(self, value: Any) -> int | None:
        return self._refer(value)

    def reducer_override(self, value: Any) -> Any:
        if not _rows.is_a(value, "datasets", "Dataset") or not value.cache_files:
            return NotImplemented
        # It would be pickled as the paths of its files on this machine.
        in_memory = type(value)(value.with_format("arrow")[:], info=value.info, split=value.split)
        chosen = dict(value.format)
        in_memory.set_format(**chosen.pop("format_kwargs"), **chosen)
        return operator.getitem, ([in_memory], 0)


def _is_importable(value: Any) -> bool:
    if not callable(value) or not isinstance(name := getattr(value, "__name__", None), str):
        return False
    module = getattr(value, "__module__", None)
    return module != "__main__" and getattr(sys.modules.get(module or ""), name, None) is value


def _is_own_import(value: Any) -> bool:
    return isinstance(value, type | FunctionType) and _is_importable(value) and _modules.is_own(value.__module__)


def _is_definition(value: Any) -> bool:
    """Whether it is a function or a class that cannot be imported by name, and so must be written out."""
    if not callable(value) or inspect.ismethod(value) or _is_importable(value):
        return False
    inner = inspect.unwrap(value)
    if not isinstance(inner, FunctionType | type):
        return False
    is_local = "<locals>" in inner.__qualname__ or "<lambda>" in inner.__qualname__
    return is_local or (inner.__module__ == "__main__" and "." not in inner.__qualname__)


def _statement_name(value: Any) -> str:
    """The name that its `def` or `class` binds. A lambda has none."""
    inner = inspect.unwrap(value)
    name: str = inner.__name__ if isinstance(inner, type) else inner.__code__.co_name
    return name if name.isidentifier() else ""


def _is_literal(value: Any, room: list[int]) -> bool:
    """Whether repr gives it back exactly, in about as many characters as `room` holds."""
    kind = type(value)
    room[0] -= 1 + (len(value) if kind in (str, bytes) else 0)
    if room[0] < 0:
        return False
    if kind in (list, tuple, dict):
        return all(_is_literal(item, room) for item in (value.items() if kind is dict else value))
    return kind in (str, bytes, int, bool, type(None)) or (kind is float and value - value == 0)


def _refuse_secrets(written: bytes, what: str) -> None:
    """As after `token = os.environ["HF_TOKEN"]`, where the user's own text has no secret but this file would."""
    for name, secret in os.environ.items():
        if _SECRET_NAME.search(name) and len(secret) >= _SHORTEST_SECRET and os.fsencode(secret) in written:
            raise UsageError(
                f"{what} holds the value of {name}, which would be written to the job; read the variable within "
                "the function, and on a cluster give it with secrets=[...]"
            )
