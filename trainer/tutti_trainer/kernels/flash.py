"""Attention over all of a row's examples in one kernel: the FlashAttention that PyTorch carries.

The operator is called directly, because its public wrapper takes grouped heads only from PyTorch 2.12 on.
"""

import importlib.util
from typing import Any

import torch

from tutti_trainer.kernels.attention import per_example
from tutti_trainer.kernels.batch import Spans, take
from tutti_trainer.model.precision import compute_dtype

# Gemma 4's global layers have wider ones.
WIDEST_HEAD = 256
# By a card's major capability: PyTorch's name for a later FlashAttention, and the module that must be installed for it.
_LATER = {9: ("FA3", "flash_attn_interface"), 10: ("FA4", "flash_attn.cute")}


def later_release(device: torch.device) -> str:
    """The name of a later FlashAttention that PyTorch can put behind its operator on this card, or empty."""
    if device.type != "cuda" or torch.version.hip or not hasattr(torch.nn.attention, "restore_flash_attention_impl"):
        return ""
    name, module = _LATER.get(torch.cuda.get_device_capability(device)[0], ("", ""))
    # Looking for a package's module would import the package.
    return name if name and importlib.util.find_spec(module.partition(".")[0]) else ""


def all_examples(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    *,
    spans: Spans,
    dropout: float = 0.0,
    scaling: float | None = None,
    sliding_window: int | None = None,
    s_aux: torch.Tensor | None = None,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    """The kernel aligns its causal mask at an example's end, so a shared prefix needs keys and no queries."""
    if query.shape[-1] > WIDEST_HEAD or spans.two_way_in(sliding_window):
        options: dict[str, Any] = {"dropout": dropout, "scaling": scaling, "sliding_window": sliding_window}
        return per_example(module, query, key, value, None, spans=spans, s_aux=s_aux, **options)
    dtype = compute_dtype(value)
    # Indexing, in place of squeezing, would copy each gradient into a tensor of zeros.
    q, k, v = (states.transpose(1, 2).squeeze(0).to(dtype) for states in (query, key, value))
    if spans.key_source is not None:
        k, v = take(k, 0, spans.key_source), take(v, 0, spans.key_source)
    window = {"window_size_left": sliding_window - 1, "window_size_right": 0} if sliding_window else {}
    bounds = (spans.query_starts, spans.key_starts, spans.longest, spans.longest)
    if s_aux is not None:
        return _WithSinks.apply(q, k, v, s_aux, (*bounds, dropout, True), {"scale": scaling, **window}).unsqueeze(
            0
        ), None
    results = torch.ops.aten._flash_attention_forward(q, k, v, *bounds, dropout, True, False, scale=scaling, **window)
    return results[0].unsqueeze(0), None


class _WithSinks(torch.autograd.Function):
    """A sink adds to the sum under each softmax, so it only shrinks the kernel's output.

    The kernel's backward pass makes the weights again from the logarithm of that sum, and is exact with the larger one.
    """

    @staticmethod
    def forward(
        ctx: Any, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, sinks: torch.Tensor, rest: Any, options: Any
    ) -> torch.Tensor:
        attended: torch.Tensor
        attended, log_sums, *state, _ = torch.ops.aten._flash_attention_forward(q, k, v, *rest, False, **options)
        # These are (heads, tokens).
        with_sinks = torch.logaddexp(log_sums, sinks.float()[:, None])
        attended.mul_((log_sums - with_sinks).exp().T[..., None])
        ctx.save_for_backward(q, k, v, attended, with_sinks, sinks)
        ctx.rest, ctx.options = (*rest, *state), options
        return attended

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        (q, k, v, attended, log_sums, sinks), grad = ctx.saved_tensors, grads[0].contiguous()
        of_states = torch.ops.aten._flash_attention_backward(
            grad, q, k, v, attended, log_sums, *ctx.rest, **ctx.options
        )
        of_sinks = -((sinks.float()[:, None] - log_sums).exp() * (grad.float() * attended).sum(2).T).sum(1)
        return *of_states, of_sinks, None, None
