"""Counts layouts on imagined cards of 80 GiB: how far they reach, what they send, and the estimate's error."""

import bisect
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from counted_step import FULL, GIB, LORA, QLORA, Case, Count, count, planned
from figures import Figure
from shapes import FAMILIES, LLAMA_8B, LLAMA_70B, QWEN_30B, with_layers
from tutti_trainer.planning import host, layouts, speed

_K = 1 << 10
_SMALL_STATE = FULL | {"optim": "adamw_8bit"}
# With all of this, tutti has nothing to choose.
_PLAIN = {"fsdp": "no_shard", "context_parallel_size": 1, "expert_parallel_size": 1}
_PLAIN |= {"tiled_mlp": False, "activation_offloading": False}
_FSDP, _HYBRID = {"fsdp": "full_shard"}, {"fsdp": "hybrid_shard"}
_CONTEXT, _EXPERTS = {"context_parallel_size": 8}, {"expert_parallel_size": 8}
_FRUGAL = {"tiled_mlp": True, "activation_offloading": True}


def _rows(length: int, number: int = 1) -> dict[str, int]:
    return {"max_length": length, "per_device_train_batch_size": number}


REACH = {
    "8B LoRA, a row of 512k, one card": Case(LLAMA_8B, LORA | _rows(512 * _K)),
    "8B LoRA, rows of 4M, 8 cards": Case(LLAMA_8B, LORA | _rows(4 * _K * _K), ranks=8),
    "70B, all weights, rows of 4k, 8 cards": Case(LLAMA_70B, _SMALL_STATE | _rows(4 * _K, 2), ranks=8),
    "30B-A3B QLoRA of rank 8 with experts, rows of 4k, 24 GiB": Case(
        QWEN_30B, QLORA | _rows(4 * _K) | {"lora_r": 8, "optim": "adamw_8bit"}, memory=24 * GIB
    ),
}


def _error(counted: Count) -> float:
    return abs(counted.estimated_bytes / counted.live_bytes - 1)


def reach(case: Case) -> Iterator[Figure]:
    """No layout is given, so this counts the one that tutti chooses."""
    counted = count(case)
    estimate, setting = counted.estimate, planned(case).setting
    yield Figure(f"counted GiB under {layouts.summary(estimate)}", [counted.live_bytes / GIB])
    whole = counted.live_bytes + estimate.parts.runtime
    yield Figure("with the driver's and the kernels' own", [whole / GIB], at_most=case.memory / GIB)
    yield Figure("error of tutti check's estimate", [_error(counted)], at_most=0.1)
    yield Figure("estimated GiB of host memory", [host.memory_bytes(estimate) / GIB])

    def overflows(length: int) -> bool:
        rows = replace(setting.rows, longest=length, tokens=length, trained_tokens=length)
        return not layouts.fits(layouts.choose(replace(setting, rows=rows)).estimate)

    if setting.row > 4 * _K:
        longest = bisect.bisect_left(range(_K, 8 * _K * _K, _K), True, key=overflows)
        yield Figure("the longest row that it estimates to fit so, in k", [longest])


_TRAFFIC: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "8B LoRA, DDP": (LLAMA_8B, LORA),
    "8B LoRA, rows of 128k over 8 cards": (LLAMA_8B, LORA | _CONTEXT | _rows(128 * _K)),
    "8B, all weights, FSDP": (LLAMA_8B, FULL | _FSDP),
    "8B, all weights, hybrid FSDP": (LLAMA_8B, FULL | _HYBRID),
    "70B, all weights, FSDP": (LLAMA_70B, _SMALL_STATE | _FSDP),
    "30B-A3B, all weights, FSDP": (QWEN_30B, FULL | _FSDP),
    "30B-A3B, all weights, hybrid FSDP, experts over 8 cards": (QWEN_30B, FULL | _HYBRID | _EXPERTS),
}


def traffic(shape: dict[str, Any], keys: dict[str, Any], seconds: Callable[[Count], float]) -> Iterator[Figure]:
    """Each card has 16,384 tokens in one micro-batch, and the memory to keep their activations.

    Bytes and seconds grow by the same with each layer, so one and two layers are counted.
    """
    keys = _PLAIN | keys | ({} if keys.get("context_parallel_size") else _rows(4 * _K, 4))
    for cards in (8, 64, 512):
        case = Case(shape, keys, memory=1 << 44, ranks=cards)
        one, two = (count(replace(case, shape=with_layers(shape, layers))) for layers in (1, 2))
        more = shape["num_hidden_layers"] - 1
        sent = one.sent_bytes + more * (two.sent_bytes - one.sent_bytes)
        working = seconds(one) + more * (seconds(two) - seconds(one))
        estimate = planned(case)
        yield Figure(f"{cards} cards: counted GB that a card sends in a step", [sent / 1e9])
        modelled = sum(transfer.sent for transfer in speed.transfers(estimate))
        yield Figure(f"{cards} cards: error of the estimate of that", [abs(modelled / sent - 1)], at_most=0.1)
        yield Figure(f"{cards} cards: efficiency that this allows", [working / speed.with_traffic(estimate, working)])


def _shallow(family: str, keys: dict[str, Any], ranks: int = 1, gib: int = 4000) -> Case:
    return Case(with_layers(FAMILIES[family], 4), _PLAIN | keys | _rows(3000), gib * GIB, ranks)


def _long(family: str, keys: dict[str, Any], row: int, ranks: int = 1) -> Case:
    """Its card is too small to keep the activations."""
    case = _shallow(family, keys, ranks, gib=8)
    return replace(case, keys=case.keys | _rows(row))


_DPO, _TWICE = (
    {"tutti": {"objective": "dpo"}},
    {"gradient_accumulation_steps": 2, "tutti": {"micro_batch_tokens": 3000}},
)
_METHODS = {
    "llama, QLoRA": _shallow("llama", QLORA),
    "llama, DoRA": _shallow("llama", LORA | {"use_dora": True, "lora_dropout": 0}),
    "llama, LoRA in float32": _shallow("llama", LORA | {"dtype": "float32"}),
    "llama, full in float32": _shallow("llama", FULL | {"dtype": "float32"}),
    "llama, LoRA, DPO": _shallow("llama", LORA | _DPO),
    "llama, full, DPO": _shallow("llama", FULL | _DPO),
    "llama, full, DDP, accumulating": _shallow("llama", FULL | _TWICE, 8),
    "llama, full, FSDP, 8-bit AdamW": _shallow("llama", _SMALL_STATE | _FSDP, 8),
    "llama, full, hybrid FSDP, accumulating": _shallow("llama", FULL | _HYBRID | _TWICE, 16),
    "llama, full, shard_grad_op": _shallow("llama", FULL | {"fsdp": "shard_grad_op"}, 8),
    "llama, LoRA, FSDP": _shallow("llama", LORA | _FSDP, 8),
    "llama, QLoRA, FSDP": _shallow("llama", QLORA | _FSDP, 8),
    "llama, full, recomputed": _long("llama", FULL, 32 * _K),
    "llama, LoRA, tiled and offloaded": _long("llama", LORA | _FRUGAL, 128 * _K),
    "llama, full, FSDP, context": _long("llama", FULL | _FSDP | _CONTEXT, 256 * _K, 8),
    "qwen3_moe, QLoRA": _shallow("qwen3_moe", QLORA),
    "qwen3_moe, LoRA, recomputed": _long("qwen3_moe", LORA, 32 * _K),
    "qwen3_moe, LoRA, experts": _shallow("qwen3_moe", LORA | _EXPERTS, 8),
    "qwen3_moe, full, FSDP": _shallow("qwen3_moe", FULL | _FSDP, 8),
    "qwen3_moe, full, FSDP, experts": _shallow("qwen3_moe", FULL | _FSDP | _EXPERTS, 16),
    "granitemoehybrid, LoRA, context": _long("granitemoehybrid", LORA | {"context_parallel_size": 4}, 64 * _K, 4),
}
ESTIMATES = {
    f"{name}, {method}": _shallow(name, keys) for name in FAMILIES for method, keys in (("LoRA", LORA), ("full", FULL))
}
ESTIMATES |= _METHODS


def accuracy(case: Case) -> Iterator[Figure]:
    counted = count(case)
    yield Figure("counted GiB", [counted.live_bytes / GIB])
    yield Figure("tutti check's GiB", [counted.estimated_bytes / GIB])
    yield Figure("error of tutti check's estimate", [_error(counted)], at_most=0.1)


def parts(seconds: Callable[[Count], float]) -> dict[str, Callable[[], Iterator[Figure]]]:
    """`seconds` gives a card's time for a counted step."""
    return {
        **{name: partial(reach, case) for name, case in REACH.items()},
        **{f"traffic: {name}": partial(traffic, *case, seconds) for name, case in _TRAFFIC.items()},
        **{f"four layers of {name}": partial(accuracy, case) for name, case in ESTIMATES.items()},
    }
