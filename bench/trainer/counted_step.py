"""Runs the trainer's own step on an imagined GPU, as one rank of a group that sends nothing."""

import copy
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, nullcontext, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import transformers

import workload
from counter import imagined_gpu
from tutti_trainer.data.encode import Tokens
from tutti_trainer.data.plan import grouped
from tutti_trainer.kernels import choice, joint
from tutti_trainer.model import adapter, base, four_bit, four_bit_experts
from tutti_trainer.objectives.dpo import Dpo
from tutti_trainer.objectives.sft import Sft
from tutti_trainer.parallel.world import World
from tutti_trainer.planning import layouts, model_config
from tutti_trainer.planning.memory import Estimate
from tutti_trainer.planning.setting import Hardware, Rows, Setting
from tutti_trainer.spec import config
from tutti_trainer.training import optimizer, prepared_model
from tutti_trainer.training.engine import Engine
from tutti_trainer.training.micro_batches import MicroBatches

GIB = 1 << 30
# The cards of a node.
NODE = 8
_DEVICE = torch.device("cpu")
TRAINED_SHARE = 0.59
FULL: dict[str, Any] = {"dtype": "bfloat16", "bf16": True, "per_device_train_batch_size": 32, "max_length": 223}
LORA = FULL | {"use_peft": True, "lora_r": 16, "lora_dropout": 0.05, "lora_target_modules": "all-linear"}
QLORA = LORA | {"load_in_4bit": True, "bnb_4bit_use_double_quant": True}


@dataclass(frozen=True)
class Case:
    """`common` tokens open every row. `speed`, `kernels` and `gib` are aims."""

    shape: dict[str, Any]
    keys: dict[str, Any]
    memory: int = 80 * GIB
    ranks: int = 1
    common: int = 0
    joint: bool = True
    speed: int | None = None
    kernels: int | None = None
    gib: int | None = None


@dataclass(frozen=True)
class Count:
    tokens: int
    passes: int
    kernels: int
    waits: int
    seconds: dict[str, float]
    live_bytes: int
    estimate: Estimate
    sent_bytes: float

    @property
    def estimated_bytes(self) -> int:
        """Without the runtime's share, which no count sees."""
        return self.estimate.parts.total - self.estimate.parts.runtime

    @property
    def tokens_per_second(self) -> float:
        return self.tokens / sum(self.seconds.values())


class _Rows:
    """Stands in for the token store. The rows have only their first `common` tokens in common."""

    def __init__(self, count: int, length: int, common: int, vocabulary: int) -> None:
        self._ids = np.random.default_rng(0).integers(vocabulary, size=(count, length), dtype=np.int32)
        self._ids[:, :common] = 0
        self._trained = np.arange(length) >= length * (1 - TRAINED_SHARE)
        self.lengths, self.trained_counts = np.full(count, length), np.full(count, self._trained.sum())

    def __getitem__(self, index: int) -> Tokens:
        return Tokens(self._ids[index], self._trained)


def resolve(shape: dict[str, Any], keys: dict[str, Any]) -> config.Recipe:
    """The recipe as the binary resolves it."""
    with tempfile.TemporaryDirectory() as scratch:
        files = {"config.json": shape, "tokenizer_config.json": {}, "rows.jsonl": {"text": "unread"}}
        files["recipe.json"] = {"model_name_or_path": scratch, "dataset_name": "rows.jsonl", **keys}
        for name, contents in files.items():
            Path(scratch, name).write_text(json.dumps(contents))
        command = [workload.TUTTI, "run", "--dry-run", "recipe.json", "-o", "json"]
        printed = subprocess.check_output(command, cwd=scratch, env=workload.environment(Path(scratch), 1))
    return config.parse(json.loads(json.loads(printed)["items"][0]["data"]["recipe.json"]))


def planned(case: Case) -> Estimate:
    """The layout that tutti chooses, with the estimate that `tutti check` gives. fla is not among the tests' tools."""
    recipe = resolve(case.shape, case.keys)
    procs, length = min(case.ranks, NODE), recipe.data.max_length
    hardware = Hardware(nodes=case.ranks // procs, procs=procs, memory=case.memory, fla=False)
    tokens = length * (2 if recipe.objective.name == "dpo" else 1)
    rows = Rows(count=1, tokens=tokens, trained_tokens=int(TRAINED_SHARE * tokens), longest=length)
    return layouts.choose(Setting(recipe, model_config.read(case.shape), hardware, rows)).estimate


def _load(spec: config.Model, shape: Any, dtype: torch.dtype, *_: Any) -> Any:
    return base.skeleton(spec, shape, dtype)


def _add_adapter_and_pack(model: Any, spec: config.Model, *others: Any, add: Any = adapter.add) -> Any:
    """The layer that FSDP shards has the bytes and the kernels of bitsandbytes' own, and needs no files."""
    if spec.bits == 4 and spec.quantize_experts:
        four_bit_experts.pack(model, spec, _DEVICE, loaded=False)
    adapted = add(model, spec, *others)
    if spec.bits:
        four_bit.make_shardable(model, spec, _DEVICE, loaded=True)
    return adapted


def stepper(
    recipe: config.Recipe, shape: dict[str, Any], common: int = 0, ranks: int = 1
) -> tuple[Callable[[int], object], int]:
    """The trainer's own step by its number, and how many micro-batches that has."""
    world, length = World(0, ranks, 0, min(ranks, NODE), _DEVICE).laid_out(recipe.layout), recipe.data.max_length
    of_model = transformers.AutoConfig.for_model(**copy.deepcopy(shape))
    pairs = recipe.objective.name == "dpo"
    objective = Dpo(recipe.objective) if pairs else Sft()
    own = recipe.train.batch_size * recipe.train.accumulation * (1 + pairs)
    rows: Any = _Rows(own * world.mesh.data_size, length, common, of_model.get_text_config().vocab_size)
    numbers = np.arange(len(rows.lengths))
    groups = grouped(numbers, objective.groups(numbers))
    prepared = prepared_model.build(recipe, of_model, world, objective)
    names = {part: name for part, name in prepared.scorer.choice.names.items() if part != "linear attention"}
    if recipe.kernels.fused and choice.PLAIN in names.values():
        raise RuntimeError(f"some kernels are off: {names}")
    updater = optimizer.create(recipe.optimizer, prepared.trainable())
    sizes = {"max_length": length, "longest": length * (1 + pairs), "step_tokens": own * length}
    batches = MicroBatches(recipe.train, recipe.kernels, prepared, updater, world, packing=recipe.data.packing, **sizes)
    engine = Engine(recipe.train, recipe.optimizer.max_grad_norm, prepared, objective, updater, batches, world)
    passes = -(-own // max(1, batches.budget.tokens // length))
    return lambda number: engine.step(number, rows, groups), passes


def joining(case: Case) -> Any:
    return nullcontext() if case.joint else patch.object(joint, "groups", lambda *_: [])


def count(case: Case) -> Count:
    """Runs two steps, so that the optimizer has its state. Only loading and checks are left out."""
    estimate = planned(case)
    recipe = estimate.setting.recipe
    with ExitStack() as stack:
        stack.enter_context(redirect_stdout(sys.stderr))
        stack.enter_context(joining(case))
        stack.enter_context(patch.object(base, "load", _load))
        stack.enter_context(patch.object(adapter, "add", _add_adapter_and_pack))
        stack.enter_context(patch("tutti_trainer.model.weights.locate", lambda *_: None))
        counter = stack.enter_context(imagined_gpu(case.memory, case.ranks))
        step, passes = stepper(recipe, case.shape, case.common, case.ranks)
        for number in (1, 2):
            counter.reset()
            step(number)
        tokens = estimate.setting.step_tokens // estimate.setting.context
        work = (counter.kernels, counter.waits, dict(counter.seconds))
        return Count(tokens, passes, *work, counter.peak_bytes, estimate, counter.sent_bytes)
