"""Attention over long examples through cuDNN, which has kernels for Hopper and Blackwell. FlashAttention 2 has none.

It takes no window, sinks or shared prefix, and gains nothing on short examples, so those stay with flash.py.
"""

import importlib
import importlib.util
import inspect
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from tutti_trainer.kernels import flash
from tutti_trainer.kernels.batch import Spans
from tutti_trainer.model.precision import compute_dtype

LONG, WIDEST_HEAD = 1024, 128
# What PyTorch's varlen_attn asks for before it takes cuDNN: the cards' major capabilities, and cuDNN's release.
_CARDS, _FIRST_RELEASE = (9, 10), 91800
_VARLEN = "torch.nn.attention.varlen"


def is_available(device: torch.device) -> bool:
    if device.type != "cuda" or torch.version.hip or not importlib.util.find_spec(_VARLEN):
        return False
    release: int = torch.backends.cudnn.version() or 0
    grouped = "enable_gqa" in inspect.signature(importlib.import_module(_VARLEN).varlen_attn).parameters
    return grouped and release >= _FIRST_RELEASE and torch.cuda.get_device_capability(device)[0] in _CARDS


def long_examples(
    module: Any, query: torch.Tensor, *rest: Any, spans: Spans, **options: Any
) -> tuple[torch.Tensor, None]:
    """A graph's inputs have no `lengths`, so graphs keep FlashAttention too."""
    is_long = max(spans.lengths, default=0) >= LONG
    attend = where_it_can if is_long else flash.all_examples
    return attend(module, query, *rest, spans=spans, **options)


def where_it_can(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: None,
    *,
    spans: Spans,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    plain = not (options.get("sliding_window") or options.get("dropout")) and options.get("s_aux") is None
    if not plain or spans.key_source is not None or spans.two_way or query.shape[-1] > WIDEST_HEAD:
        return flash.all_examples(module, query, key, value, mask, spans=spans, **options)
    dtype = compute_dtype(value)
    q, k, v = (states.transpose(1, 2).squeeze(0).to(dtype) for states in (query, key, value))
    # cuDNN makes a plan for each size that it is told.
    starts, longest = spans.query_starts, max(LONG, 1 << (spans.longest - 1).bit_length())
    causal = {"scale": options.get("scaling"), "window_size": (-1, 0), "enable_gqa": True}
    # cuDNN is off for all other attention (spec/cudnn.py). The backward pass goes where the forward pass went.
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        attended = importlib.import_module(_VARLEN).varlen_attn(q, k, v, starts, starts, longest, longest, **causal)
    return attended.unsqueeze(0), None
