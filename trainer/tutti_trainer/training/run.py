"""One training run, from a recipe to a saved model."""

import os
import signal
import tempfile
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers

from tutti_trainer.checkpoint import best, output_folder, settings, tensors
from tutti_trainer.checkpoint.checkpoints import Checkpoints, Resumed
from tutti_trainer.checkpoint.saver import Saver
from tutti_trainer.data.plan import Plan
from tutti_trainer.generation import on_ranks
from tutti_trainer.generation.conversation import Conversation
from tutti_trainer.model import four_bit_experts, quantised, stops, untrained, vocabulary
from tutti_trainer.objectives.objective import Objective
from tutti_trainer.parallel import world as worlds
from tutti_trainer.parallel.keepalive import keepalive_barrier
from tutti_trainer.parallel.strategies import local
from tutti_trainer.runtime import marker
from tutti_trainer.runtime.coordination.store import BEGUN, RankView
from tutti_trainer.shipping import after_training, record
from tutti_trainer.shipping.rerun import Rerun
from tutti_trainer.spec import config, events, heartbeat
from tutti_trainer.training import layout, optimizer, prepared_model, result, retained_cache
from tutti_trainer.training.engine import Engine
from tutti_trainer.training.loop import Loop, Progress, catching_sigterm, restore, summarise
from tutti_trainer.training.loss_watchdog import LossWatchdog
from tutti_trainer.training.micro_batches import MicroBatches
from tutti_trainer.training.prepared_model import PreparedModel
from tutti_trainer.training.task import Task, prepare_task

_SAMPLE_TOKENS = 64


def as_rank(request: dict[str, Any]) -> None:
    """Joins the other ranks, and trains."""
    # A forked rank inherits torchrun's handler and the agent's scratch folder.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    tempfile.tempdir = None
    heartbeat.start(int(os.environ.get("RANK", "0")))
    recipe = config.parse(request)
    world = worlds.join(recipe.train, sharded=recipe.fsdp is not None or recipe.layout.experts > 1)
    train(recipe, world)
    worlds.leave()


def train(recipe: config.Recipe, world: worlds.World, objective: Objective | None = None) -> None:
    world = world.laid_out(recipe.layout)
    restarted = _enter_output_folder(recipe, world)
    task = prepare_task(recipe, world, objective)
    checkpoints, resumed = _find_checkpoint(task, restarted=restarted)
    with layout.falling_back(task.layout, task.world):
        _train_from(task, checkpoints, resumed)


def _train_from(task: Task, checkpoints: Checkpoints, resumed: Resumed | None) -> None:
    prepared = _build_model(task, resumed)
    provenance = _record_inputs(task, prepared, checkpoints, resumed)
    generation = stops.generation_config(task.recipe.model, prepared.model, task.tokenizer, task.data.terminators)
    loop = _build_loop(task, prepared, checkpoints, resumed)
    generator = _attach_generator(task, loop, generation)
    with catching_sigterm(loop.engine.stop_requests):
        _announce_start(task, loop, checkpoints, resumed)
        if not resumed:
            _measure_base_model(task, loop, generation)
        _retain_answers(task, prepared, generator, resumed)
        loop.run()
        _load_best_weights(loop)
        digest = _save_model(task, loop, generation, provenance)
        _measure_tuned_model(task, loop, generation, provenance)
        _announce_end(loop, checkpoints, digest)


def _enter_output_folder(recipe: config.Recipe, world: worlds.World) -> bool:
    """Returns whether this run has started before."""
    transformers.logging.set_verbosity(transformers.logging.log_levels[recipe.output.log_level])
    restarted: bool = world.gather(bool(RankView().recall(BEGUN)))[0]
    output_folder.enter(recipe.output, recipe.model, recipe.lora, restarted=restarted, rank=world.rank)
    Rerun(recipe.resolved).match_threads()
    if world.rank == 0:
        after_training.check_hub(recipe.hub, restarted=restarted)
    return restarted


def _find_checkpoint(task: Task, *, restarted: bool) -> tuple[Checkpoints, Resumed | None]:
    recipe = task.recipe
    fixed = settings.of(recipe, task.data, task.plan.global_batch, objective_has_settings=task.objective.has_settings)
    checkpoints = Checkpoints(recipe.output, recipe.model, task.world, fixed, task.data.changes)
    if resumed := checkpoints.find(recipe, restarted=restarted):
        settings.check_length(resumed.path, resumed.manifest["step"], task.plan.total_steps)
    return checkpoints, resumed


def _build_model(task: Task, resumed: Resumed | None) -> PreparedModel:
    """A run that resumes trains the tokens that it began with, on experts that are quantised as they were then."""
    choose = untrained.Chooser(task.recipe.model, task.tokenizer, task.data.train.store, task.data.terminators)
    new_tokens = vocabulary.recorded(resumed.manifest["trained_with"]) if resumed else choose
    recipe = task.recipe
    if resumed:
        recipe = replace(recipe, model=quantised.as_checkpointed(recipe.model, resumed.manifest["trained_with"]))
    return prepared_model.build(recipe, task.model_config, task.world, task.objective, new_tokens, task.data.processor)


def _record_inputs(
    task: Task, prepared: PreparedModel, checkpoints: Checkpoints, resumed: Resumed | None
) -> record.Record:
    """Checks them against the checkpoint and against a run that is repeated. Only rank 0 gets the record."""
    checkpoints.pin_base(resumed)
    provenance: record.Record = {}
    with keepalive_barrier(task.world):
        if task.world.rank == 0:
            provenance = record.begin(task.recipe, task.world, task.data.counts)
            Rerun(task.recipe.resolved).check_inputs(provenance)
    checkpoints.trained_with = {part: provenance.get(part, {}) for part in ("versions", "hardware")}
    if prepared.new_tokens:
        new_tokens = list(map(asdict, prepared.new_tokens))
        provenance[vocabulary.RECORDED] = checkpoints.trained_with[vocabulary.RECORDED] = new_tokens
    if four_bit_experts.of(prepared.model):
        provenance[four_bit_experts.RECORDED] = checkpoints.trained_with[four_bit_experts.RECORDED] = True
    return provenance


def _build_loop(task: Task, prepared: PreparedModel, checkpoints: Checkpoints, resumed: Resumed | None) -> Loop:
    recipe, plan, world, parameters = task.recipe, task.plan, task.world, prepared.trainable()
    updater = optimizer.create(recipe.optimizer, parameters)
    schedule = optimizer.Schedule(recipe.optimizer, updater, plan.warmup_steps(recipe.optimizer), plan.total_steps)
    progress = Progress()
    if resumed:
        tensors.load(resumed.path, parameters, updater)
        progress = restore(resumed.manifest["progress"], schedule, task.objective)
        events.notice(f"resuming from {resumed.path}")
    state, sharded = partial(tensors.of, parameters, updater), prepared.strategy.lockstep
    saver = Saver(checkpoints, state, world, every=recipe.output.save_every, sharded=sharded, step=progress.step)
    sizes = {"max_length": task.data.max_length, "longest": plan.longest, "step_tokens": plan.tokens_per_rank}
    batches = MicroBatches(recipe.train, recipe.kernels, prepared, updater, world, packing=recipe.data.packing, **sizes)
    max_grad_norm = recipe.optimizer.max_grad_norm
    return Loop(
        eval_every=recipe.eval,
        log_every=recipe.log,
        save_every=recipe.save,
        scoring=recipe.scoring,
        output=recipe.output,
        data=task.data,
        plan=plan,
        engine=Engine(
            recipe.train, max_grad_norm, prepared, task.objective, updater, batches, world, plan, task.retention
        ),
        schedule=schedule,
        saver=saver,
        world=world,
        progress=progress,
        score=task.evaluator.metrics,
        callbacks=task.callbacks,
        watchdog=LossWatchdog(recipe.train),
    )


def _attach_generator(task: Task, loop: Loop, generation: Any) -> on_ranks.Generator:
    prepared, stop_requests = loop.engine.prepared, loop.engine.stop_requests
    generator = on_ranks.Generator(
        prepared.scorer, prepared.strategy, generation.eos_token_id, task.world, stop_requests
    )
    task.evaluator.attach(generator)
    task.objective.start(generator, task.plan.total_steps)
    return generator


def _retain_answers(
    task: Task, prepared: PreparedModel, generator: on_ranks.Generator, resumed: Resumed | None
) -> None:
    if task.retention and resumed:
        task.retention.restore(resumed.manifest["progress"]["retained"])
    elif task.retention:
        cached = partial(retained_cache.cached, task.recipe, prepared, task.world)
        task.retention.begin(generator, cached)


def _announce_start(task: Task, loop: Loop, checkpoints: Checkpoints, resumed: Resumed | None) -> None:
    # An earlier run's files are removed only now that this one is sure to start.
    if task.world.rank == 0:
        output_folder.take(loop.output, task.recipe.model, task.recipe.lora, resumed.path if resumed else None)
    setup = _setup(loop.engine, task.plan, task.world) | task.layout.setup()
    inherited = checkpoints.digests() if task.world.rank == 0 else {}
    events.emit("start", step=loop.progress.step, total_steps=task.plan.total_steps, setup=setup, checkpoints=inherited)


def _setup(engine: Engine, plan: Plan, world: worlds.World) -> dict[str, Any]:
    prepared, everything = engine.prepared, list(engine.prepared.model.parameters())
    return {
        "ranks": world.size,
        "strategy": prepared.strategy.name,
        "device": world.device.type,
        "device_name": world.device_name(),
        **engine.utilisation.capacity(),
        "kernels": prepared.scorer.choice.names,
        "micro_batch_tokens": engine.micro_batches.budget.tokens,
        "recompute": engine.micro_batches.recomputes,
        "threads": torch.get_num_threads(),
        "global_batch": plan.global_batch,
        "parameters": sum(parameter.numel() for parameter in everything),
        "trained_parameters": sum(parameter.numel() for parameter in prepared.trainable().values()),
        "parameters_per_rank": world.gather(sum(local(parameter).numel() for parameter in everything)),
    }


def _measure_base_model(task: Task, loop: Loop, generation: Any) -> None:
    events.phase("Measuring the base model")
    if task.data.eval and loop.output.eval_on_start:
        summarise(loop.progress.summary, task.objective.headline, loop.engine.evaluate(task.data.eval), "before")
    heartbeat.beat(steady=False)
    _answer_sample_prompt(task, loop, generation, "answer_before")
    loop.progress.baseline = task.evaluator.baseline()


def _load_best_weights(loop: Loop) -> None:
    scoring, progress, found, prepared = loop.scoring, loop.progress, loop.progress.best, loop.engine.prepared
    if not scoring.load_best:
        return
    if "step" not in found:
        events.notice(f"{scoring.best_metric} never had a value, so the model is that of the last step")
        return
    if found["step"] != progress.step:
        events.phase(f"Loading the weights of step {found['step']}")
        best.restore(found, Path(loop.output.dir), prepared.trainable(), loop.world, sharded=prepared.strategy.lockstep)
    progress.summary |= {"best_step": found["step"], "eval_loss_after": found["eval_loss"]}
    if "headline" in found:
        progress.summary["headline"] = found["headline"]


def _save_model(task: Task, loop: Loop, generation: Any, provenance: record.Record) -> str:
    """Returns the model's digest."""
    output, provenance["steps"] = loop.output, loop.progress.step
    if task.world.rank == 0:
        output_folder.check_owner(output)
    result.save(output, task.recipe.model, loop.engine.prepared, task.tokenizer, generation, task.world, provenance)
    return marker.digest_of(Path(output.model_dir))


def _measure_tuned_model(task: Task, loop: Loop, generation: Any, provenance: record.Record) -> None:
    _answer_sample_prompt(task, loop, generation, "answer_after")
    if comparison := task.evaluator.comparison(loop.progress.baseline, task.recipe.train):
        loop.progress.summary["comparison"] = comparison
    with keepalive_barrier(task.world):
        if task.world.rank == 0:
            after_training.close(
                Path(loop.output.model_dir), provenance, loop.progress.summary, Rerun(task.recipe.resolved)
            )


def _announce_end(loop: Loop, checkpoints: Checkpoints, digest: str) -> None:
    progress, peaks = loop.progress, loop.world.gather(loop.world.peak_memory())
    left: dict[str, Any] = {"path": checkpoints.last_scheduled(), "digest": digest}
    events.emit("done", step=progress.step, summary=progress.summary, peak_memory_bytes=peaks, **left)
    checkpoints.remove_interim(progress.best.get("step"))
    loop.world.barrier()


def _answer_sample_prompt(task: Task, loop: Loop, generation: Any, name: str) -> None:
    prompt, prepared = loop.output.sample_prompt, loop.engine.prepared
    if not prompt or prepared.strategy.lockstep or task.world.rank != 0:
        return
    with on_ranks.generating(prepared.scorer) as model:
        answer = Conversation(model, task.tokenizer, generation.eos_token_id).ask(prompt, _SAMPLE_TOKENS)
    loop.progress.summary |= {"prompt": prompt, name: answer.text + (" ..." if answer.cut else "")}
