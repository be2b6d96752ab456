"""Spares each process the seconds that the libraries would waste as it starts and exits."""

import atexit
import functools
import gc
import importlib
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any


@contextmanager
def importing() -> Iterator[None]:
    """Imports make many objects that live for good, so the collector never looks at those that are made in here.

    That also lets forked ranks share their pages.
    """
    _hide_leak_report()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@functools.cache
def _hide_leak_report() -> None:
    """Once Python has ended, Triton's bindings list each frozen object as a leak, and no setting stops them.

    Exit handlers run in reverse order, so those of the libraries and of a user's code still have stderr.
    """

    def close_stderr() -> None:
        with suppress(OSError, ValueError):
            sys.stderr.flush()
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)

    atexit.register(close_stderr)


def import_transformers_without_torch() -> None:
    """For a process that needs only configs and tokenizers. They would import PyTorch, most of the start.

    transformers looks for PyTorch once, as it is imported, and has no setting against it. It then offers no models.
    """
    if "torch" in sys.modules or "transformers" in sys.modules:
        return
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
    sys.modules["torch"] = None  # type: ignore[assignment]
    try:
        importlib.import_module("transformers")
    finally:
        del sys.modules["torch"]


@functools.cache
def defer_compiler() -> None:
    """PEFT imports bitsandbytes for every adapter, and that calls torch.compile, which imports all of Inductor.

    After this, it does so when one of those functions first runs, which most processes never reach.
    """
    sys.meta_path.insert(0, _Finder())


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == "bitsandbytes.backends.default.ops" else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path)
        return spec


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        torch: Any = importlib.import_module("torch")
        compile_now = torch.compile

        def compile_later(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
            compiled = functools.cache(lambda: compile_now(function, **options))
            return lambda *args, **named: compiled()(*args, **named)

        torch.compile = compile_later
        try:
            super().exec_module(module)
        finally:
            torch.compile = compile_now
