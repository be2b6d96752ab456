"""Loads and calls what a user names as FILE.py:NAME: hooks, rewards and metrics."""

import hashlib
import importlib
import importlib.util
import inspect
import json
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar, cast

from tutti_trainer.spec import events, exits, local_imports
from tutti_trainer.spec.config import Function
from tutti_trainer.spec.errors import InputError, is_out_of_memory

# The parameters of each kind of function.
PREPROCESS, LOSS, CALLBACK, METRIC = "row", "log_probs, row", "metrics", "prediction, reference, row"
# That of environment_factory, which may also be a mapping of such functions.
FACTORY = ""
# The package of a file that cannot be imported under its own name.
_PACKAGE = "tutti_user"
_RELATIVE_IMPORT = re.compile(rb"^\s*from\s+\.", re.MULTILINE)


@dataclass(eq=False)
class _Project:
    """The modules that are imported from one folder. Two folders may each have a utils.py, so only one project at a
    time is in sys.modules and sys.path."""

    folders: list[str] = field(default_factory=list)
    # The top-level names that are its own, and their modules while another project is active.
    names: set[str] = field(default_factory=lambda: {_PACKAGE})
    parked: dict[str, ModuleType] = field(default_factory=dict)
    digests: dict[Path, str] = field(default_factory=dict)
    active: ClassVar["_Project | None"] = None

    def activate(self) -> None:
        if (other := _Project.active) is self:
            return
        if other:
            own = [name for name in sys.modules if name.partition(".")[0] in other.names]
            other.parked = {name: sys.modules.pop(name) for name in own}
            sys.path[:] = [folder for folder in sys.path if folder not in other.folders]
        sys.modules.update(self.parked)
        # Installed modules come first, so that a user's file cannot replace one that the trainer imports later.
        sys.path.extend(self.folders)
        _Project.active = self

    def add(self, entry: Path, imports: local_imports.Imports) -> None:
        self.activate()
        folders = dict.fromkeys((imports.root, entry.parent))
        added = [str(folder) for folder in folders if str(folder) not in sys.path]
        self.folders += added
        sys.path.extend(added)
        importlib.invalidate_caches()
        for module in imports.modules:
            for folder in filter(module.is_relative_to, folders):
                name = module.relative_to(folder).parts[0].removesuffix(".py")
                if _is_imported_from(folder, name):
                    self.names.add(name)
                elif folder == imports.root and module != entry and not entry.is_relative_to(folder / name):
                    events.notice(f"{module} is not imported, because an installed module is named {name}; rename it")


def _is_imported_from(folder: Path, name: str) -> bool:
    spec = None
    with suppress(ImportError, ValueError):
        spec = importlib.util.find_spec(name) if name.isidentifier() else None
    places = [spec.origin, *(spec.submodule_search_locations or ())] if spec else []
    return str(folder / f"{name}.py") in places or str(folder / name) in places


_projects: dict[Path, _Project] = {}


@dataclass(frozen=True)
class Loaded:
    """`digest` covers the file and the local modules that it imports, as they were when it was loaded."""

    file: str
    name: str
    function: Callable[..., Any]
    digest: str = ""
    imports: local_imports.Imports | None = None
    project: _Project | None = None

    def __str__(self) -> str:
        return f"{self.file}:{self.name}"

    @property
    def identity(self) -> str:
        """Stays the same when the files move."""
        return f"{Path(self.file).name}:{self.name} with digest {self.digest[:16]}"

    @contextmanager
    def running(self) -> Iterator[None]:
        if self.project:
            self.project.activate()
        with exits.as_exceptions():
            yield

    def call(self, where: str, *arguments: Any, hint: str = "") -> Any:
        """`where` names the row or the step. What the function raises is the user's mistake, and worth no restart."""
        try:
            with self.running():
                return self.function(*arguments)
        except (Exception, SystemExit) as error:
            if is_out_of_memory(error):
                raise
            raise InputError(f"{where}: {self} raised {self.described(error)}", hint) from None

    def calling(self, function: Callable[..., Any]) -> "Loaded":
        """For work that goes on in the user's code, and whose errors are so the user's."""
        return replace(self, function=function)

    def described(self, error: BaseException) -> str:
        return _described(error, self.file, self.imports)


def _described(error: BaseException, file: str, imports: local_imports.Imports | None) -> str:
    """With the last of the user's lines that led to it."""
    text, entry = f"{type(error).__name__}: {error}", os.path.abspath(file)
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if frame.filename == entry:
            return f"{text} (line {frame.lineno})"
        if imports and Path(frame.filename) in imports.modules:
            return f"{text} ({Path(frame.filename).relative_to(imports.root)}, line {frame.lineno})"
    return text


def _digests(imports: local_imports.Imports) -> dict[Path, str]:
    return {module: hashlib.sha256(module.read_bytes()).hexdigest() for module in imports.modules}


def digest_of(file: str) -> str:
    """`Loaded.digest`, of the files as they are now."""
    imports = local_imports.of(file)
    return _combined(_digests(imports), imports.root)


def _combined(digests: dict[Path, str], root: Path) -> str:
    listing = sorted((str(module.relative_to(root)), digest) for module, digest in digests.items())
    return hashlib.sha256(json.dumps(listing).encode()).hexdigest()


def parse(text: str) -> Function:
    """Go has checked the form."""
    file, _, name = text.rpartition(":")
    return Function(file=file, name=name)


def load(named: Function, parameters: str, *, check: bool = True) -> Loaded:
    """A process runs a file once, unless it changes. With `check`, the function must take `parameters` by position."""
    file, entry = named.file, Path(os.path.abspath(named.file))
    if not entry.is_file():
        raise InputError(f"{file} is not on this machine", "Put it back, or run the command where the run's files are.")
    imports = local_imports.of(file)
    try:
        digests = _digests(imports)
        project = _projects.get(imports.root)
        if not project or any(project.digests.get(module, digest) != digest for module, digest in digests.items()):
            project = _projects[imports.root] = _Project()
        project.digests |= digests
        project.add(entry, imports)
        with exits.as_exceptions(), _without_bytecode():
            module = _import(entry, imports.root, project)
    except (Exception, SystemExit) as error:
        is_absent = isinstance(error, ModuleNotFoundError)
        hint = f"Put that module beside {entry.name}, or name its package in tutti.packages." if is_absent else ""
        raise InputError(f"{file} cannot be loaded: {_described(error, file, imports)}", hint) from None
    function = function_in(module, file, named.name, parameters)
    if check and not _takes(function, parameters):
        message = f"{file}:{named.name} cannot be called with ({parameters})"
        raise InputError(message, f"Write def {named.name}({parameters}).")
    return Loaded(file, named.name, function, _combined(digests, imports.root), imports, project)


def function_in(module: ModuleType, source: str, name: str, parameters: str) -> Callable[..., Any]:
    function: Any = getattr(module, name, None)
    if not (callable(function) or (parameters == FACTORY and isinstance(function, Mapping))):
        raise InputError(f"{source} has no function {name}", f"Write def {name}({parameters}).")
    return cast(Callable[..., Any], function)


def _takes(function: Callable[..., Any], parameters: str) -> bool:
    try:
        # Some built-in functions have no signature.
        with suppress(ValueError):
            inspect.signature(function).bind(*parameters.split(","))
    except TypeError:
        return False
    return True


@contextmanager
def _without_bytecode() -> Iterator[None]:
    """Python would take a cached copy for a file that was edited within the same second, and the digest would not."""
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield
    finally:
        sys.dont_write_bytecode = before


def _import(entry: Path, root: Path, project: _Project) -> ModuleType:
    """Under the name by which its neighbours import it, where that works."""
    parts = entry.relative_to(root).with_suffix("").parts
    needs_package = entry.parent == root and _RELATIVE_IMPORT.search(entry.read_bytes())
    if needs_package or parts[0] not in project.names:
        package = ModuleSpec(_PACKAGE, None, is_package=True)
        package.submodule_search_locations = [str(root)]
        sys.modules.setdefault(_PACKAGE, importlib.util.module_from_spec(package))
        parts = (_PACKAGE, *parts)
    *packages, stem = parts
    parent = importlib.import_module(".".join(packages)) if packages else None
    if parent and stem == "__init__":
        return parent
    name = ".".join((*packages, stem.replace(".", "_")))
    if name not in sys.modules:
        loader = SourceFileLoader(name, str(entry))
        spec = importlib.util.spec_from_file_location(name, entry, loader=loader)
        assert spec
        # Dataclasses and pickle look a module up by its name.
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
