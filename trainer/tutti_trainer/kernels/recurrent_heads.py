"""Context parallelism for recurrent layers: each rank mixes all tokens, for its share of the heads.

Heads meet neither in the recurrence nor in the convolution, which is one filter for each channel. So a rank's copy of
the layer is the same layer with fewer heads.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch.nn import functional

from tutti_trainer.parallel.context import Slices

Projections = dict[str, torch.Tensor]


class Narrowed(NamedTuple):
    """`inputs` have all tokens. `finish` makes the input of the last projection from what the copy has mixed."""

    inputs: Projections
    finish: Callable[[torch.Tensor], torch.Tensor]


class _Run(NamedTuple):
    """Neighbouring channels that hold `heads` of `width`, each of which is sent `repeats` times."""

    heads: int
    width: int
    repeats: int = 1


def narrow(stand_in: Any, inputs: Projections, slices: Slices) -> Narrowed:
    """Leaves `stand_in`, a shallow copy of a layer, only this rank's heads. `inputs` are of this rank's tokens."""
    stand_in._parameters, stand_in._modules = dict(stand_in._parameters), dict(stand_in._modules)
    kind = _delta_net if hasattr(stand_in, "num_v_heads") else _mamba if hasattr(stand_in, "A_log") else _convolution
    return kind(stand_in, inputs, slices)


def _by_rank(channels: torch.Tensor, runs: list[_Run], ranks: int) -> torch.Tensor:
    """From (rows, channels) to (rows, ranks, each rank's channels)."""
    parts = channels.split([run.heads * run.width for run in runs], dim=1)
    heads = (part.unflatten(1, (run.heads, run.width)) for part, run in zip(parts, runs, strict=True))
    repeated = (own.repeat_interleave(run.repeats, dim=1) for own, run in zip(heads, runs, strict=True))
    return torch.cat([own.flatten(1).unflatten(1, (ranks, -1)) for own in repeated], dim=2)


def _of_all_tokens(projected: torch.Tensor, runs: list[_Run], slices: Slices) -> torch.Tensor:
    return slices.to_heads(_by_rank(projected, runs, slices.ranks.size).flatten(1))


def _own_filters(convolution: Any, runs: list[_Run], slices: Slices) -> SimpleNamespace:
    def own(rows: torch.Tensor) -> torch.Tensor:
        return _by_rank(rows, runs, slices.ranks.size)[:, slices.ranks.rank]

    weight = own(convolution.weight.squeeze(1).T).T.contiguous().unsqueeze(1)
    bias = None if convolution.bias is None else own(convolution.bias[None])[0]
    return SimpleNamespace(weight=weight, bias=bias, kernel_size=convolution.kernel_size)


def _keep_own_heads(layer: Any, slices: Slices) -> None:
    """These layers' own parameters have a number for each head."""
    for name, values in layer._parameters.items():
        layer._parameters[name] = values.chunk(slices.ranks.size)[slices.ranks.rank]


def _delta_net(layer: Any, inputs: Projections, slices: Slices) -> Narrowed:
    ranks = slices.ranks
    keys = _Run(layer.num_k_heads, layer.head_k_dim, ranks.repeats(layer.num_v_heads, layer.num_k_heads))
    filtered = [keys, keys, _Run(layer.num_v_heads, layer.head_v_dim)]
    layer._modules["conv1d"] = _own_filters(layer.conv1d, filtered, slices)
    _keep_own_heads(layer, slices)
    layer.num_k_heads, layer.num_v_heads = keys.heads * keys.repeats // ranks.size, layer.num_v_heads // ranks.size
    layer.key_dim, layer.value_dim = layer.num_k_heads * layer.head_k_dim, layer.num_v_heads * layer.head_v_dim
    own = {
        name: _of_all_tokens(projected, filtered, slices) if name == "in_proj_qkv" else slices.to_heads(projected)
        for name, projected in inputs.items()
    }
    return Narrowed(own, slices.to_tokens)


def _mamba(layer: Any, inputs: Projections, slices: Slices) -> Narrowed:
    """The gated norm spans the heads of several ranks, so it waits until the tokens are back. Its gate stays here."""
    ranks, norm, projected = slices.ranks, layer.norm, inputs["in_proj"]
    gate, rest = projected.tensor_split([layer.intermediate_size], dim=1)
    groups = _Run(layer.n_groups, layer.ssm_state_size, ranks.repeats(layer.num_heads, layer.n_groups))
    filtered = [_Run(layer.num_heads, layer.head_dim), groups, groups]
    own = _of_all_tokens(rest, [*filtered, _Run(layer.num_heads, 1)], slices)
    layer._modules |= {"conv1d": _own_filters(layer.conv1d, filtered, slices), "norm": lambda mixed, _: mixed}
    _keep_own_heads(layer, slices)
    layer.num_heads, layer.n_groups = layer.num_heads // ranks.size, groups.heads * groups.repeats // ranks.size
    layer.intermediate_size, layer.conv_dim = layer.num_heads * layer.head_dim, len(layer.conv1d.weight)
    without_gate = functional.pad(own, (layer.intermediate_size, 0))
    return Narrowed({"in_proj": without_gate}, lambda mixed: norm(slices.to_tokens(mixed), gate).to(mixed.dtype))


def _convolution(layer: Any, inputs: Projections, slices: Slices) -> Narrowed:
    channels = _Run(len(layer.conv.weight), 1)
    layer._modules["conv"] = _own_filters(layer.conv, [channels], slices)
    return Narrowed({"in_proj": _of_all_tokens(inputs["in_proj"], [channels] * 3, slices)}, slices.to_tokens)
