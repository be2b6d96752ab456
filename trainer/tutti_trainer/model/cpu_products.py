"""Sends a CPU's float32 matrix products to the faster of PyTorch's two libraries.

PyTorch always takes MKL, which runs at as little as half speed on AMD's cores with AVX-512. There its product
operators are replaced by oneDNN's, which reaches every layer, autograd and decoding at once. The choice follows from
the processor and the shapes, never from a timing, so a resumed run has the same bits.
"""

import functools
import os
import warnings
from pathlib import Path
from typing import Any

import torch

_CPU_INFO = Path("/proc/cpuinfo")
# oneDNN compiles code for each shape, which pays from these many multiplications on: for a shape that every layer
# has, and for one that may not come again, such as that of an expert's gradient.
_SMALLEST, _SMALLEST_ONCE = 1 << 23, 1 << 27
# Rounding rows up to a multiple of this makes shapes come again. Past these many multiplications, compiling costs less.
ROWS_MULTIPLE, _LARGEST_PADDED = 16, 1 << 30
# Fewer rows, as in decoding, take their time to read the matrix. MKL does that as fast for one or two.
_FEW_ROWS = range(3, 128)
# oneDNN and PyTorch would each keep the code of 1,024 shapes, which takes 600 MB. A micro-batch has 25 to 100.
_CACHES = {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": "128", "LRU_CACHE_CAPACITY": "128"}


def prefers_onednn() -> bool:
    libraries = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
    wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return bool(libraries and wide and _CPU_INFO.exists() and "AuthenticAMD" in _CPU_INFO.read_text())


@functools.cache
def use_fastest_library() -> object:
    """Whatever loads a model calls this first. The operators last as long as what is returned."""
    return replace_operators() if prefers_onednn() else None


def replace_operators() -> object:
    """`addmm.out` stays PyTorch's own, and takes all that oneDNN does not."""
    for variable, shapes in _CACHES.items():
        os.environ.setdefault(variable, shapes)
    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for name, kernel in {"mm": _mm, "mm.out": _mm_out, "addmm": _addmm, "addmm_": _addmm_}.items():
            library.impl(name, kernel, "CPU")
    return library


def _suits(left: torch.Tensor, right: torch.Tensor, *others: torch.Tensor, smallest: int = _SMALLEST) -> bool:
    if left.ndim != 2 or right.ndim != 2 or left.shape[1] != right.shape[0] or 1 in right.shape:
        return False
    rows = left.shape[0]
    large = rows >= _FEW_ROWS.start and max(rows, _FEW_ROWS.stop) * right.numel() >= smallest
    return large and all(tensor.dtype == torch.float32 for tensor in (left, right, *others))


def _product(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """oneDNN copies a transposed left side, so the product is turned round where that copies less."""
    (rows, inner), columns = left.shape, right.shape[1]
    if not left.is_contiguous() and columns * (inner + rows) < rows * inner:
        return linear(right.T, left).T.contiguous()
    return linear(left, right.T)


def linear(inputs: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """`inputs @ weight.T` by oneDNN, in float32 and without autograd."""
    # For a weight with gaps, oneDNN has only a slow reference loop.
    weight = weight if weight.is_contiguous() or weight.T.is_contiguous() else weight.contiguous()
    outputs: torch.Tensor = torch.ops.mkldnn._linear_pointwise.default(inputs, weight, None, "none", [], "")
    return outputs


def _mm(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    if _suits(left, right):
        return _product(left, right)
    return torch.addmm(left.new_empty(()), left, right, beta=0, out=left.new_empty(0))


def _mm_out(left: torch.Tensor, right: torch.Tensor, *, out: torch.Tensor) -> torch.Tensor:
    """A grouped product calls this for each expert, with a number of rows that differs each time."""
    if _suits(left, right, out) and out.shape == (len(left), right.shape[1]):
        if left.is_contiguous() and ROWS_MULTIPLE <= len(left) < _LARGEST_PADDED / right.numel():
            padded = torch.constant_pad_nd(left, (0, 0, 0, -len(left) % ROWS_MULTIPLE))
            return out.copy_(linear(padded, right.T)[: len(left)])
        if _suits(left, right, smallest=_SMALLEST_ONCE):
            return out.copy_(_product(left, right))
    return torch.addmm(left.new_empty(()), left, right, beta=0, out=out)


def _addmm(added: torch.Tensor, left: torch.Tensor, right: torch.Tensor, **factors: Any) -> torch.Tensor:
    if not factors and _suits(left, right, added):
        return _product(left, right).add_(added)
    return torch.addmm(added, left, right, **factors, out=left.new_empty(0))


def _addmm_(total: torch.Tensor, left: torch.Tensor, right: torch.Tensor, **factors: Any) -> torch.Tensor:
    if not factors and _suits(left, right, total) and total.shape == (len(left), right.shape[1]):
        return total.add_(_product(left, right))
    return torch.addmm(total, left, right, **factors, out=total)
