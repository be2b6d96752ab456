"""Keeps bitsandbytes from fetching native code from the Hub, which it does whatever USE_HUB_KERNELS says."""

import logging
import os
import sys
from typing import Any

_ENV = "USE_HUB_KERNELS"
_REFUSAL = f"kernels from the Hub need {_ENV}=1"


def keep_off() -> None:
    """Imports nothing by itself, since most commands never load bitsandbytes."""
    if os.environ.get(_ENV, "").upper() not in ("1", "ON", "YES", "TRUE"):
        sys.meta_path.insert(0, _BeforeBitsandbytes())


class _BeforeBitsandbytes:
    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "bitsandbytes.backends":
            _refuse_its_kernels()


def _refuse_its_kernels() -> None:
    """bitsandbytes then uses the kernels in its own wheel."""
    try:
        import kernels
    except ImportError:
        return
    fetch = kernels.get_kernel

    def get_kernel(repo_id: str, *others: Any, **named: Any) -> Any:
        if "bitsandbytes" in repo_id:
            raise PermissionError(_REFUSAL)
        return fetch(repo_id, *others, **named)

    kernels.get_kernel = get_kernel
    # Its warning would advise installing a package that is there.
    logging.getLogger("bitsandbytes.backends.cpu.ops").addFilter(lambda record: _REFUSAL not in record.getMessage())
