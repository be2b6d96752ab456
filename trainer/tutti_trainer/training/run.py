"""One training run, from a recipe to a saved model."""

import os
import signal
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers

from tutti_trainer.checkpoint import best, output_folder, settings, tensors
from tutti_trainer.checkpoint.checkpoints import Checkpoints
from tutti_trainer.checkpoint.saver import Saver
from tutti_trainer.data import dataset
from tutti_trainer.data import objective as objectives
from tutti_trainer.data.plan import Plan
from tutti_trainer.evaluation import in_training
from tutti_trainer.generation import generate, on_ranks
from tutti_trainer.model import hub, stops
from tutti_trainer.objectives import balance, choice
from tutti_trainer.objectives.grpo import Grpo
from tutti_trainer.objectives.objective import Objective
from tutti_trainer.parallel import world as worlds
from tutti_trainer.parallel.keepalive import keepalive_barrier
from tutti_trainer.parallel.strategies import local
from tutti_trainer.runtime import marker
from tutti_trainer.runtime.coordination.store import BEGUN, RankView
from tutti_trainer.shipping import after_training, record, rerun
from tutti_trainer.spec import config, events, heartbeat
from tutti_trainer.training import loop, optimizer, prepared_model, result
from tutti_trainer.training.engine import Engine
from tutti_trainer.training.micro_batches import MicroBatches

_SAMPLE_TOKENS = 64


def as_rank(request: dict[str, Any]) -> None:
    """Joins the other ranks, and trains."""
    # A forked rank inherits torchrun's handler and the agent's scratch folder.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    tempfile.tempdir = None
    heartbeat.start(int(os.environ.get("RANK", "0")))
    recipe = config.parse(request)
    world = worlds.join(recipe.train)
    train(recipe, world)
    worlds.leave()


def train(recipe: config.Recipe, world: worlds.World, objective: Objective | None = None) -> None:
    transformers.logging.set_verbosity(transformers.logging.log_levels[recipe.output.log_level])
    restarted = world.gather(bool(RankView().recall(BEGUN)))[0]
    output_folder.enter(recipe, restarted=restarted, rank=world.rank)
    rerun.match_threads(recipe)
    if world.rank == 0:
        after_training.check_hub(recipe, restarted=restarted)

    model_config = hub.load_config(recipe.model)
    tokenizer = hub.load_tokenizer(recipe.model)
    data = dataset.prepare(recipe, tokenizer, model_config, world)
    recipe = balance.settled(objectives.settled(recipe, data.objective), model_config)
    objective = objective or choice.of(recipe, data, tokenizer, model_config, world)
    plan = _plan(recipe, data, objective, world)
    evaluator = in_training.Evaluator(recipe, data, plan, tokenizer, model_config, world)
    tokenizer.chat_template = data.chat_template
    fixed = settings.of(recipe, data, plan.global_batch)
    checkpoints = Checkpoints(recipe, world, fixed, data.changes)
    resumed = checkpoints.find(restarted=restarted)
    if resumed:
        settings.check_length(resumed[0], resumed[1]["step"], plan.total_steps)

    balanced = balance.added_to(objective, recipe)
    prepared = prepared_model.build(recipe, model_config, world, balanced)
    checkpoints.pin_base(resumed)
    made = _begin_record(recipe, data, world)
    checkpoints.trained_with = {part: made.get(part, {}) for part in ("versions", "hardware")}
    generation = stops.generation_config(recipe.model, prepared.model, tokenizer, data.terminators)
    stops.warn_if_untrained(prepared.model, tokenizer, data.terminators, world)
    parameters = prepared.trainable()
    updater = optimizer.create(recipe.optimizer, parameters)
    schedule = optimizer.Schedule(recipe.optimizer, updater, plan.steps(recipe.optimizer.warmup), plan.total_steps)
    progress = loop.Progress()
    if resumed:
        path, manifest = resumed
        tensors.load(path, parameters, updater)
        progress = loop.Progress(**manifest["progress"]["loop"])
        schedule.restore(progress.step, manifest["progress"]["schedule"])
        objective.restore(manifest["progress"].get("objective", {}))
        events.notice(f"resuming from {path}")
    saver = Saver(
        checkpoints,
        lambda: tensors.of(parameters, updater),
        world,
        every=recipe.output.save_every,
        sharded=prepared.strategy.lockstep,
        step=progress.step,
    )

    def sample(name: str) -> None:
        if recipe.output.sample_prompt and not prepared.strategy.lockstep and world.rank == 0:
            progress.summary["prompt"] = recipe.output.sample_prompt
            progress.summary[name] = _sample(prepared, tokenizer, recipe.output.sample_prompt, generation.eos_token_id)

    sizes = {"max_length": data.max_length, "longest": plan.longest, "step_tokens": plan.tokens_per_rank}
    micro_batches = MicroBatches(recipe, prepared, updater, world, **sizes)
    with loop.stop_requests() as stop_requests:
        engine = Engine(recipe, prepared, balanced, updater, micro_batches, world, stop_requests, plan)
        generator = on_ranks.Generator(
            prepared.scorer, prepared.strategy, tokenizer, generation.eos_token_id, world, stop_requests
        )
        evaluator.attach(generator)
        if isinstance(objective, Grpo):
            objective.rounds.attach(generator, plan.total_steps)
        # Nothing of an earlier run goes before this one can start.
        if world.rank == 0:
            output_folder.take(recipe, resumed[0] if resumed else None)
        setup = _setup(prepared, plan, micro_batches, engine, world)
        inherited = checkpoints.digests() if world.rank == 0 else {}
        events.emit("start", step=progress.step, total_steps=plan.total_steps, setup=setup, checkpoints=inherited)
        if not resumed:
            events.phase("Measuring the base model")
            if data.eval and recipe.output.eval_on_start:
                loop.summarise(progress.summary, objective.headline, engine.evaluate(data.eval), "before")
            heartbeat.beat(steady=False)
            sample("answer_before")
            progress.baseline = evaluator.baseline()
        events.phase("Training")
        loop.Loop(recipe, data, plan, engine, schedule, saver, world, progress, evaluator.metrics).run(stop_requests)
        updater.state.clear()
        prepared.reference.clear()
        _settle_on_best(recipe, progress, plan, prepared, world)
        made["steps"] = progress.step
        if world.rank == 0:
            output_folder.check_owner(recipe.output)
        result.save(recipe, prepared, tokenizer, generation, world, made)
        digest = marker.digest_of(Path(recipe.output.model_dir))
        sample("answer_after")
        if comparison := evaluator.comparison(progress.baseline):
            progress.summary["comparison"] = comparison
        with keepalive_barrier(world):
            if world.rank == 0:
                after_training.close(recipe, made, progress.summary)
        peaks = world.gather(world.peak_memory())
        left: dict[str, Any] = {"path": checkpoints.last_scheduled(), "digest": digest}
        events.emit("done", step=progress.step, summary=progress.summary, peak_memory_bytes=peaks, **left)
        checkpoints.remove_interim(progress.best.get("step"))
        world.barrier()


def _begin_record(recipe: config.Recipe, data: dataset.Dataset, world: worlds.World) -> record.Record:
    with keepalive_barrier(world):
        if world.rank != 0:
            return {}
        made = record.begin(recipe, world, data.counts)
        rerun.check_inputs(recipe, made)
        return made


def _plan(recipe: config.Recipe, data: dataset.Dataset, objective: Objective, world: worlds.World) -> Plan:
    examples, lengths = data.train.examples, data.train.store.lengths
    if not (isinstance(objective, Grpo) and recipe.objective.sampling):
        return Plan(recipe, examples, objective.groups(examples), lengths, data.max_length, world.size)
    rounds, sampling = objective.rounds, recipe.objective.sampling
    lengths, turns = lengths + sampling.max_tokens, {"batch": rounds.prompts, "repeats": rounds.steps}
    plan = Plan(recipe, examples, objective.groups(examples), lengths, data.max_length, world.size, **turns)
    plan.tokens_per_rank = plan.tokens_per_rank * sampling.generations // rounds.parts
    return plan


def _settle_on_best(
    recipe: config.Recipe,
    progress: loop.Progress,
    plan: Plan,
    prepared: prepared_model.PreparedModel,
    world: worlds.World,
) -> None:
    scoring, found = recipe.scoring, progress.best
    if progress.step < plan.total_steps:
        why = f"{scoring.best_metric} has not improved in {scoring.patience} evaluations"
        events.notice(f"stopped early, at step {progress.step} of {plan.total_steps}: {why}")
    if not scoring.load_best:
        return
    if "step" not in found:
        events.notice(f"{scoring.best_metric} never had a value, so the model is that of the last step")
        return
    if found["step"] != progress.step:
        events.phase(f"Loading the weights of step {found['step']}")
        best.restore(found, Path(recipe.output.dir), prepared.trainable(), world, sharded=prepared.strategy.lockstep)
    progress.summary |= {"best_step": found["step"], "eval_loss_after": found["eval_loss"]}
    if "headline" in found:
        progress.summary["headline"] = found["headline"]


def _setup(
    prepared: prepared_model.PreparedModel, plan: Plan, micro_batches: MicroBatches, engine: Engine, world: worlds.World
) -> dict[str, Any]:
    everything = list(prepared.model.parameters())
    return {
        "ranks": world.size,
        "strategy": prepared.strategy.name,
        "device": world.device.type,
        "device_name": world.device_name(),
        **engine.utilisation.capacity(),
        "kernels": prepared.scorer.choice.names,
        "micro_batch_tokens": micro_batches.budget.tokens,
        "recompute": micro_batches.recomputes,
        "threads": torch.get_num_threads(),
        "global_batch": plan.global_batch,
        "parameters": sum(parameter.numel() for parameter in everything),
        "trained_parameters": sum(parameter.numel() for parameter in prepared.trainable().values()),
        "parameters_per_rank": world.gather(sum(local(parameter).numel() for parameter in everything)),
    }


def _sample(prepared: prepared_model.PreparedModel, tokenizer: Any, prompt: str, stop_tokens: list[int]) -> str:
    messages = [{"role": "user", "content": prompt}]
    with on_ranks.generating(prepared.scorer) as model:
        text, ended = generate.answer(model, tokenizer, messages, stop_tokens, max_tokens=_SAMPLE_TOKENS)
    return text.strip() + ("" if ended else " ...")
