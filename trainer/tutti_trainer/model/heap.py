"""Sets glibc's allocator for work on a CPU."""

import ctypes
import platform

_M_MXFAST, _M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = 1, -1, -3


def give_back() -> None:
    """Otherwise freed shards and activations stay in a fragmented heap, and nothing is saved."""
    _set({_M_MMAP_THRESHOLD: 1 << 20})


def keep() -> None:
    """Each micro-batch needs what the last one freed, and a page from the kernel costs more than filling it."""
    # With fast bins off, small fragments from aligned allocations coalesce with freed neighbours.
    _set({_M_MMAP_THRESHOLD: 1 << 25, _M_TRIM_THRESHOLD: -1, _M_MXFAST: 0})


def _set(options: dict[int, int]) -> None:
    if platform.libc_ver()[0] == "glibc":
        for option, value in options.items():
            ctypes.CDLL(None).mallopt(option, value)
