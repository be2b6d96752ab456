"""Finds the source of a function or a class, and the names that it takes from around it."""

import ast
import inspect
import linecache
import symtable
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import Any

from tutti.errors import UsageError


@dataclass(frozen=True)
class Definition:
    """A `def` or `class` statement, or a lambda, and the variables that it saw."""

    node: ast.AST
    scope: dict[str, Any]
    postpones_annotations: bool

    def names(self) -> list[str]:
        """The variables of the scope that the source uses."""
        try:
            tables = [symtable.symtable(ast.unparse(self.node), "<function>", "exec")]
        except SyntaxError as error:
            raise UsageError(f"the function cannot stand alone ({error.msg}); pass such values as arguments") from None
        used: dict[str, None] = {}
        for table in tables:
            tables += table.get_children()
            for symbol in table.get_symbols():
                # A class body may read a global that it also binds, as in `rate = rate`.
                is_outer = symbol.is_global() or table.get_type() in ("module", "class")
                if is_outer and symbol.is_referenced() and symbol.get_name() in self.scope:
                    used[symbol.get_name()] = None
        return list(used)


def of_function(function: FunctionType) -> Definition:
    code = function.__code__
    found = [node for node in ast.walk(_tree(code.co_filename)) if _defines(node, code)]
    if not found:
        raise UsageError(
            f"the source of {function.__name__} cannot be found; define it in a notebook cell or in a file, "
            "and if that file has changed, import it again"
        )
    # Of lambdas within each other, the walk finds the innermost last.
    return Definition(found[-1], _scope_of(function), _postpones(_tree(code.co_filename)))


def of_class(cls: type) -> Definition:
    methods = [method for method in _methods(cls) if linecache.getlines(method.__code__.co_filename)]
    scope = dict(vars(inspect.getmodule(cls)))
    for method in methods:
        scope |= _scope_of(method)
    for tree, node in _classes_named(cls, [method.__code__.co_filename for method in methods]):
        if not methods or any(node.lineno <= m.__code__.co_firstlineno <= (node.end_lineno or 0) for m in methods):
            return Definition(node, scope, _postpones(tree))
    raise UsageError(f"the source of the class {cls.__name__} cannot be found; define it with a class statement")


def _classes_named(cls: type, files: list[str]) -> Iterator[tuple[ast.Module, ast.ClassDef]]:
    """A class does not know its notebook cell. Without methods that do, it is the latest of its name."""
    own = getattr(inspect.getmodule(cls), "__file__", None)
    cells = [name for name, entry in reversed(list(linecache.cache.items())) if entry[1:2] == (None,)]
    for file in files or ([own] if own else cells):
        if f"class {cls.__name__}" in "".join(linecache.getlines(file)):
            tree = _tree(file)
            nodes = [node for node in ast.walk(tree) if isinstance(node, ast.ClassDef) and node.name == cls.__name__]
            yield from ((tree, node) for node in reversed(nodes))


def _methods(cls: type) -> Iterator[FunctionType]:
    """Those of the class statement, and not those that dataclass or Enum add."""
    for member in vars(cls).values():
        function = getattr(member, "fget", member)
        function = inspect.unwrap(function) if callable(function) or isinstance(function, classmethod) else None
        if isinstance(function, FunctionType) and function.__code__.co_qualname.startswith(cls.__qualname__ + "."):
            yield function


def _tree(file: str) -> ast.Module:
    try:
        return ast.parse("".join(linecache.getlines(file)))
    except SyntaxError:
        return ast.Module([], [])


def _defines(node: ast.AST, code: CodeType) -> bool:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        first = node.decorator_list[0] if node.decorator_list else node
        return node.name == code.co_name and first.lineno == code.co_firstlineno
    if not isinstance(node, ast.Lambda) or code.co_name != "<lambda>" or node.lineno != code.co_firstlineno:
        return False
    # One line may have several lambdas, and the code's instructions lie within the body of its own.
    start, end = (node.body.lineno, node.body.col_offset), (node.body.end_lineno or 0, node.body.end_col_offset or 0)
    spans = [((a or 0, c or 0), (b or 0, d or 0)) for a, b, c, d in code.co_positions() if c or d]
    return all(start <= first and last <= end for first, last in spans)


def _scope_of(function: FunctionType) -> dict[str, Any]:
    scope = dict(function.__globals__)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            scope[name] = cell.cell_contents
        except ValueError:
            scope.pop(name, None)
    scope.pop("__class__", None)
    return scope


def _postpones(tree: ast.Module) -> bool:
    return any(isinstance(node, ast.ImportFrom) and node.module == "__future__" for node in tree.body)
