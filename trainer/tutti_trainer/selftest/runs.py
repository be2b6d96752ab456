"""Short real runs, each held against a float32 reference."""

import importlib.util
import json
import os
import signal
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from tutti_trainer.kernels import adam8
from tutti_trainer.objectives.objective import Criterion
from tutti_trainer.parallel.world import ENV_SHARED_GPUS
from tutti_trainer.runtime.coordination import store
from tutti_trainer.selftest import decoding, decoding_graphs, reference, workload
from tutti_trainer.selftest.machine import Machine
from tutti_trainer.selftest.processes import CheckFailedError, CheckSkippedError, Processes
from tutti_trainer.selftest.workload import Recipe
from tutti_trainer.spec import heartbeat
from tutti_trainer.training.run import as_rank

Fault = Callable[[Recipe, int], None]
# For the loss and the gradient's norm, by whether the run is in bf16.
_TOLERANCES = {True: (0.01, 0.05), False: (0.002, 0.01)}
_FP8_TOLERANCES = (0.08, 0.2)
_FSDP = {"hybrid": False, "reshard": True, "offload": False}
_CHECKPOINT_STEP = 2


class Runs:
    def __init__(self, machine: Machine, processes: Processes, folder: Path) -> None:
        self._machine, self._processes, self._folder = machine, processes, folder
        self._curves: dict[str, reference.Curve] = {}
        sharded, spread, divided = {"fsdp": _FSDP}, {"layout": {"context": 2}}, {"layout": {"experts": 2}}
        tiled, offloaded = {"layout": {"tiled": True, "tiles": 3}}, {"layout": {"offload": True}}
        self.checks: dict[str, Callable[[], str]] = {
            "lora": lambda: self._compare(self._recipe("lora")),
            "lora with dropout": self._dropout,
            "qlora": lambda: self._compare(self._recipe("qlora", four_bit=True)),
            "full": lambda: self._compare(self._recipe("full", lora=False)),
            "full in bf16": lambda: self._compare(self._narrow("narrow")),
            "8-bit adamw": lambda: self._compare(_with_8_bit_moments(self._recipe("adam8", lora=False))),
            "lora in fp8": lambda: self._in_fp8(self._recipe("lora-fp8")),
            "full in fp8": lambda: self._in_fp8(self._recipe("full-fp8", lora=False)),
            "dpo in fp8": lambda: self._in_fp8(self._recipe("dpo-fp8", objective="dpo")),
            "sliding windows": lambda: self._compare(self._recipe("windows", base="windows")),
            "experts": lambda: self._compare(self._recipe("experts", lora=False, base="experts")),
            "4-bit experts": lambda: self._compare(self._recipe("experts-qlora", four_bit=True, base="experts")),
            "hybrid": lambda: self._compare(self._recipe("hybrid", base="hybrid")),
            "dpo": lambda: self._compare(self._recipe("dpo", objective="dpo")),
            "grpo": lambda: self._compare(self._recipe("grpo", objective="grpo")),
            "decoding": lambda: processes.call(partial(decoding.check, folder)),
            "decoding graphs": lambda: processes.call(partial(decoding_graphs.check, folder)),
            "recomputation": lambda: self._recomputation(self._recipe("recomputation")),
            "tiled mlp": lambda: self._compare(self._recipe("tiled") | tiled),
            "activation offloading": lambda: self._recomputation(self._recipe("offloaded") | offloaded),
            "offload": self._offload,
            "cuda graphs": lambda: self._graphs(self._recipe("graphs")),
            "cuda graphs with qlora and ddp": lambda: self._on_two_ranks(
                self._recipe("graphs-qlora", four_bit=True), self._graphs
            ),
            "kill and resume": lambda: self._kill(self._recipe("kill")),
            "out of memory": self._out_of_memory,
            "ddp": lambda: self._on_two_ranks(self._recipe("ddp")),
            "fsdp": lambda: self._on_two_ranks(self._recipe("fsdp", lora=False) | sharded),
            "fsdp with qlora": lambda: self._on_two_ranks(self._recipe("fsdp-qlora", four_bit=True) | sharded),
            "fsdp, kill and resume": lambda: self._on_two_ranks(self._recipe("fsdp-kill") | sharded, self._kill),
            "fsdp in bf16": lambda: self._on_two_ranks(self._narrow("fsdp-narrow") | sharded),
            "fsdp in bf16 with 8-bit adamw and a kill": lambda: self._on_two_ranks(
                _with_8_bit_moments(self._narrow("fsdp-adam8")) | sharded, self._kill
            ),
            "expert parallelism": lambda: self._on_two_ranks(
                self._recipe("experts-divided", lora=False, base="experts") | divided
            ),
            "expert parallelism with qlora, fsdp and a kill": lambda: self._on_two_ranks(
                self._recipe("experts-kill", four_bit=True, base="experts") | divided | sharded, self._kill
            ),
            "context parallelism": lambda: self._on_two_ranks(self._recipe("context", base="hybrid") | spread),
            "context parallelism with fsdp": lambda: self._on_two_ranks(
                self._recipe("context-fsdp", lora=False, base="windows") | spread | sharded
            ),
        }

    def _recipe(self, name: str, *, lora: bool = True, four_bit: bool = False, **kind: str) -> Recipe:
        if four_bit:
            _need_bitsandbytes()
        recipe = workload.recipe(self._folder, name, lora=lora, **kind)
        recipe["model"] |= {"bits": 4 if four_bit else 0, "quantize_experts": four_bit}
        return recipe

    def _reference(self, recipe: Recipe) -> reference.Curve:
        key = json.dumps([recipe["model"]["name"], recipe["model"]["bits"], recipe["lora"], recipe["objective"]])
        if key not in self._curves:
            self._curves[key] = self._processes.call(partial(reference.curve, recipe))
        return self._curves[key]

    def _need_gpu(self) -> None:
        if not self._machine.gpus:
            raise CheckSkippedError("needs a GPU")

    def _train(self, recipe: Recipe, *, ranks: int = 1, generation: int = 0, fault: Fault | None = None) -> None:
        works = [partial(_rank, recipe, rank, ranks, self._machine.gpus, generation, fault) for rank in range(ranks)]
        self._processes.call_together(works)

    def _compare(self, recipe: Recipe, expected: reference.Curve | None = None, **options: Any) -> str:
        self._train(recipe, **options)
        expected, errors = expected or self._reference(recipe), {}
        columns = zip(zip(*_curve(recipe), strict=True), zip(*expected, strict=True), strict=True)
        limits = _FP8_TOLERANCES if recipe["train"].get("fp8") else _TOLERANCES[self._machine.bf16]
        for name, limit, (found, wanted) in zip(("loss", "gradient's norm"), limits, columns, strict=True):
            # GRPO's loss is near 0 whatever the model does.
            if name == "loss" and "sampling" in recipe["objective"]:
                continue
            for step, (ours, theirs) in enumerate(zip(found, wanted, strict=True), 1):
                if not abs(ours / theirs - 1) <= limit:
                    raise CheckFailedError(f"at step {step} the {name} is {ours:.4f}, and should be {theirs:.4f}")
            errors[name] = max(abs(ours / theirs - 1) for ours, theirs in zip(found, wanted, strict=True))
        kernels = _events(recipe, "start")[-1]["setup"]["kernels"]
        fused = ", ".join(part for part, name in kernels.items() if name != "pytorch") or "none"
        fall = f"the loss fell from {expected[0][0]:.2f} to {_curve(recipe)[-1][0]:.2f},"
        detail = (
            f"{fall if 'loss' in errors else 'the gradients are'} within {next(iter(errors.values())):.2%} of float32"
        )
        return detail + (f"; fused: {fused}" if self._machine.gpus else "")

    def _narrow(self, name: str) -> Recipe:
        if not self._machine.bf16:
            raise CheckSkippedError("needs a GPU with bf16")
        recipe = self._recipe(name, lora=False)
        recipe["model"]["dtype"] = "bfloat16"
        return recipe

    def _in_fp8(self, recipe: Recipe) -> str:
        self._need_gpu()
        if not self._machine.fp8:
            raise CheckSkippedError("needs a card with FP8")
        recipe["train"]["fp8"] = True
        return self._compare(recipe)

    def _recomputation(self, recipe: Recipe) -> str:
        """A GPU recomputes only what does not fit, as it learns from running out of memory."""
        if self._machine.gpus:
            recipe["kernels"]["micro_batch_tokens"] = 1
            detail = self._restarted(recipe, _refuse_at_first, "OutOfMemory")
        else:
            recipe["train"]["recompute"] = True
            detail = self._compare(recipe)
        if not _events(recipe, "start")[-1]["setup"]["recompute"]:
            raise CheckFailedError("nothing was recomputed")
        return detail

    def _dropout(self) -> str:
        """peft draws other masks, so the reference is the trainer's own plain path, cut into other micro-batches."""
        self._need_gpu()
        plain, fused = self._recipe("plain-dropout"), self._recipe("dropout")
        plain["lora"]["dropout"] = fused["lora"]["dropout"] = 0.2
        plain["train"]["bf16"] = False
        plain["kernels"] = {"fused": False, "shared_prefixes": False, "micro_batch_tokens": 200}
        fused["model"]["dtype"] = "bfloat16"
        self._train(plain)
        return self._compare(fused, _curve(plain))

    def _offload(self) -> str:
        self._need_gpu()
        return self._compare(self._recipe("offload") | {"fsdp": _FSDP | {"offload": True}})

    def _graphs(self, recipe: Recipe, *, ranks: int = 1) -> str:
        self._need_gpu()
        recipe = recipe | {"kernels": {"cuda_graphs": True, "micro_batch_tokens": 200}}
        detail = self._compare(recipe, ranks=ranks)
        if "graphs" not in _events(recipe, "start")[-1]["setup"]["kernels"]:
            raise CheckSkippedError("needs FlashAttention")
        for notice in _events(recipe, "notice"):
            if "CUDA graphs are off" in notice["message"]:
                raise CheckFailedError(notice["message"])
        return detail

    def _restarted(self, recipe: Recipe, fault: Fault, reason: str, ranks: int = 1) -> str:
        try:
            self._train(recipe, ranks=ranks, fault=fault)
        except CheckFailedError as failure:
            if failure.reason != reason:
                raise
        else:
            raise CheckFailedError("the planted fault did not stop the run")
        return self._compare(recipe, ranks=ranks, generation=1, fault=fault)

    def _kill(self, recipe: Recipe, *, ranks: int = 1) -> str:
        recipe = recipe | {"save": {"strategy": "steps", "steps": _CHECKPOINT_STEP}}
        detail = self._restarted(recipe, _die_after_a_checkpoint, "SIGKILL", ranks)
        if (step := _events(recipe, "start")[-1]["step"]) != _CHECKPOINT_STEP:
            raise CheckFailedError(f"the run went on from step {step}, and not from its checkpoint")
        return f"resumed at step {step}; {detail}"

    def _out_of_memory(self) -> str:
        recipe = self._recipe("memory")
        detail = self._restarted(recipe, _refuse_whole_steps, "OutOfMemory")
        return f"went on with {_events(recipe, 'start')[-1]['setup']['micro_batch_tokens']} tokens at a time; {detail}"

    def _on_two_ranks(self, recipe: Recipe, check: Callable[..., str] | None = None) -> str:
        recipe["train"]["batch_size"] = workload.ROWS // 2 * recipe.get("layout", {}).get("context", 1)
        how = {0: "gloo, not NCCL, on two ranks", 1: "NCCL on two ranks of one card, which proves logic and not speed"}
        return f"{how.get(self._machine.gpus, 'NCCL on two ranks')}; {(check or self._compare)(recipe, ranks=2)}"


def _need_bitsandbytes() -> None:
    if not importlib.util.find_spec("bitsandbytes"):
        raise CheckSkippedError("bitsandbytes is not installed")


def _with_8_bit_moments(recipe: Recipe) -> Recipe:
    _need_bitsandbytes()
    recipe["optimizer"]["name"] = adam8.NAME
    return recipe


def _events(recipe: Recipe, kind: str) -> list[dict[str, Any]]:
    lines = Path(recipe["output"]["dir"], "events.jsonl").read_text().splitlines()
    return [event for event in map(json.loads, lines) if event["event"] == kind]


def _curve(recipe: Recipe) -> reference.Curve:
    return list({m["step"]: (m["loss"], m["grad_norm"]) for m in _events(recipe, "metrics")}.values())


def _rank(recipe: Recipe, rank: int, ranks: int, gpus: int, generation: int, fault: Fault | None) -> None:
    """Stands in for the agent and torchrun. The ranks meet in a file, so nothing listens beyond loopback."""
    state = recipe["output"]["dir"] + "-state"
    place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks}
    place |= {store.ENV_GENERATION: generation} | ({ENV_SHARED_GPUS: 1} if 0 < gpus < ranks else {})
    os.environ.update({name: str(value) for name, value in place.items()}, **{store.ENV_STATE: state})
    torch.set_num_threads(1)
    if ranks > 1 or recipe["fsdp"]:
        meeting = dist.FileStore(f"{state}.ranks-{generation}", ranks)
        dist.init_process_group("cpu:gloo,cuda:nccl" if gpus else "gloo", store=meeting, rank=rank, world_size=ranks)

    def before_pass(module: torch.nn.Module, inputs: tuple[Any, ...]) -> None:
        if fault and isinstance(module, Criterion) and heartbeat.step():
            fault(recipe, len(inputs[0].lengths))

    if fault:
        torch.nn.modules.module.register_module_forward_pre_hook(before_pass)
    as_rank(recipe)


def _die_after_a_checkpoint(recipe: Recipe, _: int) -> None:
    if os.environ[store.ENV_GENERATION] == "0" and heartbeat.step() == _CHECKPOINT_STEP + 2:
        while not Path(recipe["output"]["dir"], f"checkpoint-{_CHECKPOINT_STEP}").exists():
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGKILL)


def _refuse_whole_steps(_: Recipe, rows: int) -> None:
    if rows == workload.ROWS:
        _run_out_of_memory()


def _refuse_at_first(_: Recipe, __: int) -> None:
    if os.environ[store.ENV_GENERATION] == "0":
        _run_out_of_memory()


def _run_out_of_memory() -> None:
    """A real failure of the device's allocator."""
    torch.empty(1 << 50, dtype=torch.uint8, device="cuda" if torch.cuda.is_available() else "cpu")
