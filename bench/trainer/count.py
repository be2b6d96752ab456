"""Counts one training step of real models on an imagined H100: kernels, time, waits and memory."""

import argparse
import itertools
import math
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, redirect_stdout
from dataclasses import replace
from functools import partial

import torch
import transformers

import host
import layout_counts
from counted_step import FULL, GIB, LORA, QLORA, Case, Count, count, joining, resolve, stepper
from figures import Figure, report
from shapes import LLAMA_8B, QWEN_06B
from tutti_trainer.spec import hub_kernels

# Both are fitted to the H100's turns.
_SHARE_OF_RATES, _SECONDS_PER_KERNEL = 0.92, 17e-6
_TIMED_STEPS = 20


CASES = {
    "8B LoRA": Case(LLAMA_8B, LORA, speed=19000, kernels=1999),
    "8B LoRA, a tenth in a shared prefix": Case(LLAMA_8B, LORA, common=22),
    "8B LoRA, gradient_checkpointing": Case(
        LLAMA_8B, LORA | {"gradient_checkpointing": True}, speed=19000, kernels=1999
    ),
    "8B LoRA, max_gpu_memory 30Gi": Case(LLAMA_8B, LORA | {"tutti": {"max_gpu_memory": "30Gi"}}, speed=19000, gib=29),
    "8B LoRA, dtype float32": Case(LLAMA_8B, LORA | {"dtype": "float32"}),
    "8B LoRA, fp8": Case(LLAMA_8B, LORA | {"fp8": True}),
    "8B LoRA, fused_kernels off": Case(LLAMA_8B, LORA | {"tutti": {"fused_kernels": False}}),
    "8B LoRA, rows of 4,096": Case(LLAMA_8B, LORA | {"max_length": 4096, "per_device_train_batch_size": 2}),
    "8B LoRA, rows of 32,768": Case(LLAMA_8B, LORA | {"max_length": 32768, "per_device_train_batch_size": 1}),
    "8B QLoRA": Case(LLAMA_8B, QLORA),
    "8B QLoRA, 24 GiB": Case(LLAMA_8B, QLORA, memory=24 * GIB),
    "8B full, 140 GiB": Case(LLAMA_8B, FULL, memory=140 * GIB),
    "8B full, 140 GiB, fp8": Case(LLAMA_8B, FULL | {"fp8": True}, memory=140 * GIB),
    "0.6B LoRA": Case(QWEN_06B, LORA),
    "0.6B full, dtype float32": Case(QWEN_06B, FULL | {"dtype": "float32"}),
}
# tutti's tokens per second in docs/gpu-benchmark.md, from before layers were joined. Two turns of QLoRA are missing:
# they waited for bitsandbytes' CUDA code on the host, which cannot run without a GPU.
_turn = partial(Case, common=24, joint=False)
_WITH_GRAPHS, _HOST_BOUND = "0.6B LoRA, graphs", ("0.6B LoRA", "0.6B LoRA, no prefix")
TURNS = {
    "8B LoRA": (_turn(LLAMA_8B, LORA), 16762),
    "8B LoRA, no prefix": (_turn(LLAMA_8B, LORA, common=0), 15877),
    "8B LoRA, micro-batches": (_turn(LLAMA_8B, LORA | {"tutti": {"micro_batch_tokens": 2560}}), 10400),
    "8B QLoRA": (_turn(LLAMA_8B, QLORA), 16626),
    _WITH_GRAPHS: (_turn(QWEN_06B, LORA), 67128),
    "0.6B LoRA": (_turn(QWEN_06B, LORA), 37510),
    "0.6B LoRA, no prefix": (_turn(QWEN_06B, LORA, common=0), 27789),
    "0.6B LoRA, micro-batches": (_turn(QWEN_06B, LORA | {"tutti": {"micro_batch_tokens": 4096}}), 14743),
}


def host_seconds(*cases: tuple[Case, int]) -> list[float]:
    """This processor's time for a step of each case in so many micro-batches, with a model as deep but narrow.

    The cases take turns, and each one's shortest step counts, since a shared machine's speed drifts.
    """
    with ExitStack() as stack:
        stack.enter_context(redirect_stdout(sys.stderr))
        stack.enter_context(host.idle_gpu())
        steps = [
            _narrow_step(case, passes, stack.enter_context(tempfile.TemporaryDirectory())) for case, passes in cases
        ]
        shortest = [math.inf] * len(steps)
        for number, (place, step) in itertools.product(range(1, _TIMED_STEPS + 1), list(enumerate(steps))):
            began = time.thread_time()
            step(number)
            shortest[place] = min(shortest[place], time.thread_time() - began)
    return shortest


def _narrow_step(case: Case, passes: int, folder: str) -> Callable[[int], object]:
    shape = case.shape | host.NARROW
    transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(**shape)).save_pretrained(folder)
    own = case.keys.get("tutti", {}) | {"micro_batch_tokens": 2 * host.TOKENS}
    keys = case.keys | {"per_device_train_batch_size": 2 * passes, "max_length": host.TOKENS, "tutti": own}
    recipe = resolve(shape, keys)
    with joining(case):
        return stepper(replace(recipe, model=replace(recipe.model, name=folder)), shape, min(1, case.common))[0]


def device_seconds(counted: Count) -> float:
    return sum(counted.seconds.values()) / _SHARE_OF_RATES + _SECONDS_PER_KERNEL * counted.kernels


def turns() -> Iterator[Figure]:
    """A step takes the device's time or the host's, whichever is longer. With graphs the host keeps up."""
    counts = {name: count(case) for name, (case, _) in TURNS.items()}
    here = dict(zip(TURNS, host_seconds(*((TURNS[name][0], counts[name].passes) for name in TURNS)), strict=True))
    slowness = statistics.geometric_mean(counts[name].tokens / TURNS[name][1] / here[name] for name in _HOST_BOUND)
    yield Figure("the H100's host's time / this one's", [slowness])
    for name, (_, measured) in TURNS.items():
        seconds = max(device_seconds(counts[name]), 0 if name == _WITH_GRAPHS else slowness * here[name])
        expected = counts[name].tokens / seconds
        yield Figure(f"{name}: tokens/s expected", [expected])
        yield Figure(f"{name}: its error", [abs(expected / measured - 1)], at_most=0.2)


def host_times() -> Iterator[Figure]:
    cases = {"8B LoRA": CASES["8B LoRA"], "8B QLoRA": CASES["8B QLoRA"]}
    cases["8B LoRA, each layer apart"] = replace(CASES["8B LoRA"], joint=False)
    lora, qlora, _ = seconds = host_seconds(*((case, 1) for case in cases.values()))
    yield from (Figure(f"{name}: ms a step", [1000 * own]) for name, own in zip(cases, seconds, strict=True))
    yield Figure("QLoRA's / LoRA's", [qlora / lora], at_most=1.2)


def figures(case: Case) -> Iterator[Figure]:
    counted = count(case)
    large = counted.seconds["large products"]
    yield Figure("tokens/s at most", [counted.tokens_per_second], at_least=case.speed)
    yield Figure("tokens/s expected, if the host keeps up", [counted.tokens / device_seconds(counted)])
    yield Figure("kernels", [counted.kernels], at_most=case.kernels)
    yield Figure("ms in large products", [1000 * large])
    yield Figure("ms in all else", [1000 * (sum(counted.seconds.values()) - large)])
    yield Figure("waits for the device", [counted.waits], at_most=1)
    yield Figure("live GiB", [counted.live_bytes / GIB], at_most=case.gib)
    yield Figure("tutti check's GiB", [counted.estimated_bytes / GIB])
    yield Figure(
        "error of tutti check's estimate", [abs(counted.estimated_bytes / counted.live_bytes - 1)], at_most=0.1
    )


def main() -> None:
    hub_kernels.keep_off()
    # With threads, small operations would wait for each other.
    torch.set_num_threads(1)
    counted = {name: partial(figures, case) for name, case in CASES.items()}
    timed = {"the host's time": host_times, "the H100's turns": turns}
    parts: dict[str, Callable[[], Iterator[Figure]]] = {**counted, **layout_counts.parts(device_seconds), **timed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--untimed", action="store_true", help="leave out the parts that time this machine")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    names = [name for name in args.only if not (args.untimed and name in timed)]
    report({name: list(parts[name]()) for name in names}, as_json=args.json)


if __name__ == "__main__":
    main()
