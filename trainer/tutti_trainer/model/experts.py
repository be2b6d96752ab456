"""A mixture's experts in tutti's own way: each token goes to its experts, on this rank or another, and comes back."""

from typing import Any

import torch
from peft.tuners.lora import ParamWrapper

from tutti_trainer.model import architectures
from tutti_trainer.model.expert_products import Products
from tutti_trainer.model.precision import compute_dtype
from tutti_trainer.parallel.experts import Route, Spread
from tutti_trainer.spec.errors import InputError


def install(model: Any) -> list["Forward"]:
    """May be called again, as after an adapter has been added."""
    forwards = {}
    for experts in filter(architectures.is_experts, model.modules()):
        if not isinstance(experts.forward, Forward):
            experts.forward = Forward(experts)
        forwards[experts] = experts.forward
        experts.forward.products.adapters.clear()
    for wrapper in model.modules():
        if isinstance(wrapper, ParamWrapper) and wrapper.get_base_layer() in forwards and wrapper.num_experts > 1:
            forwards[wrapper.get_base_layer()].products.adapters.append(wrapper)
            wrapper.forward = wrapper.base_layer.__call__
    return list(forwards.values())


def spread(model: Any, over: Spread) -> None:
    """Leaves this rank its part of the experts and of their adapters."""
    layers = list(filter(architectures.is_experts, model.modules()))
    if not layers or any(experts.has_post_expert_norm for experts in layers):
        message = f"expert_parallel_size: {model.config.model_type} has no experts that tutti can divide"
        raise InputError(message, "Remove the key; FSDP shards any model.")
    for experts, forward in zip(layers, install(model), strict=True):
        assert len(experts.down_proj) % over.degree == 0
        forward.products.spread = over
        over.shard(experts)
        for wrapper in forward.products.adapters:
            for factor in (*wrapper.lora_A.values(), *wrapper.lora_B.values()):
                over.shard(factor)


class Forward:
    def __init__(self, experts: Any) -> None:
        self.products = Products(experts)
        # Under expert parallelism, by tile: the experts that the last forward pass picked, and the route to them.
        self._last: dict[int, tuple[torch.Tensor, Route]] = {}

    def __call__(self, states: torch.Tensor, picks: torch.Tensor, shares: torch.Tensor, tile: int = 0) -> torch.Tensor:
        """`picks` are each token's experts, and `shares` their weights in its sum. Tiling says which `tile` this is."""
        from transformers.integrations import moe

        route = None
        if spread := self.products.spread:
            # Recomputation runs within the backward pass. A tie broken otherwise there would not fit the counts.
            if torch._C._current_graph_task_id() == -1:
                self._last[tile] = picks.to(torch.int16), spread.route(picks, self.products.count)
            picks, route = self._last[tile]
        ids, order = picks.flatten().sort(stable=True)
        rows = states[order // picks.shape[1]].to(compute_dtype(states))
        outputs = self._on_their_ranks(rows, route) if route else self.products(rows, ids)
        mixed: torch.Tensor = moe._weighted_sum(_unsorted(outputs, order).unflatten(0, picks.shape), shares)
        return mixed.to(states.dtype)

    def _on_their_ranks(self, rows: torch.Tensor, route: Route) -> torch.Tensor:
        ids, order = route.ids().sort(stable=True)
        return route.back(_unsorted(self.products(route.there(rows)[order], ids), order))


def _unsorted(rows: torch.Tensor, order: torch.Tensor) -> torch.Tensor:
    return torch.empty_like(rows).index_copy_(0, order, rows)
