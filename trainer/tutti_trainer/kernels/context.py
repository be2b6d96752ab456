"""Lets a model run on one rank's slice of the tokens. Only attention, recurrent layers and some rotary embeddings look
beyond a token, and recurrent.py has the second."""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from transformers import AttentionInterface

from tutti_trainer.kernels.batch import Part, Spans
from tutti_trainer.kernels.head import LogProbs
from tutti_trainer.model import architectures
from tutti_trainer.model.precision import compute_dtype
from tutti_trainer.parallel.context import ContextGroup
from tutti_trainer.parallel.world import World


def install(model: Any, world: World) -> ContextGroup | None:
    """Follows `choice.install`, whose attention it wraps. Every rank must call this."""
    mesh = world.mesh
    if mesh.context == 1:
        return None
    text = architectures.text_model(model)
    inner = text.config._attn_implementation
    AttentionInterface.register(f"{inner}_by_heads", partial(_attend, AttentionInterface()[inner]))
    text.set_attn_implementation(f"{inner}_by_heads")
    return ContextGroup(world.neighbours(mesh.context), mesh.context_rank, mesh.context)


def _attend(
    attend: Callable[..., tuple[torch.Tensor, None]],
    _: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: None,
    *,
    spans: Spans,
    s_aux: torch.Tensor | None = None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    """Takes (1, heads, tokens, width) and gives (1, tokens, heads, width). `s_aux` has a sink for each head."""
    assert spans.part
    slices, ranks = spans.part.slices, spans.part.slices.ranks

    def of_all_tokens(states: torch.Tensor, repeats: int) -> torch.Tensor:
        # Under autocast, rotary embeddings may have widened what attention will round anyway.
        by_token = states.transpose(1, 2).squeeze(0).to(compute_dtype(value))
        repeated = by_token.repeat_interleave(repeats, dim=1) if repeats > 1 else by_token
        return slices.to_heads(repeated).unsqueeze(0).transpose(1, 2)

    repeats = ranks.repeats(query.shape[1], key.shape[1])
    q, k, v = of_all_tokens(query, 1), of_all_tokens(key, repeats), of_all_tokens(value, repeats)
    sinks = None if s_aux is None else s_aux.chunk(ranks.size)[ranks.rank]
    module = SimpleNamespace(num_key_value_groups=q.shape[1] // k.shape[1])
    attended, _weights = attend(module, q, k, v, attention_mask, spans=spans, s_aux=sinks, **options)
    return slices.to_tokens(attended.squeeze(0)).unsqueeze(0), None


def rotate_as_one_rank(body: Any, longest: int) -> list[Any]:
    """Hooks for one forward pass. LongRoPE and dynamic scaling go by the last position, which most slices lack."""
    rotary = getattr(body, "rotary_emb", None)
    kinds = str(getattr(rotary, "rope_type", ""))
    if rotary is None or not ("longrope" in kinds or "dynamic" in kinds):
        return []

    def add_last(_: Any, args: tuple[Any, ...], options: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        positions, *rest = [options.pop("position_ids"), *args[1:]] if "position_ids" in options else args[1:]
        return (args[0], torch.nn.functional.pad(positions, (0, 1), value=longest - 1), *rest), options

    return [
        rotary.register_forward_pre_hook(add_last, with_kwargs=True),
        rotary.register_forward_hook(lambda _, __, tables: tuple(table[..., :-1, :] for table in tables)),
    ]


def gathered(own: LogProbs, part: Part, trained: int) -> LogProbs:
    """Those of all `trained` tokens on every rank, so that no objective knows of the slices."""
    each = own.each.new_zeros(trained, *own.each.shape[1:]).index_copy(0, part.places, own.each)
    routing = () if own.routing is None else (own.routing,)
    return LogProbs(*part.slices.ranks.sum(each, own.total, *routing))
