"""A round: a group of completions for each prompt of a batch, their rewards, and how each compares with its group."""

import itertools
import math
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tutti_trainer.data import preferences
from tutti_trainer.data.chat import tools
from tutti_trainer.data.chat.answer import Form, form_of
from tutti_trainer.data.chat.messages import for_people
from tutti_trainer.data.chat.prompt import Prompter
from tutti_trainer.data.encode import Tokens
from tutti_trainer.data.images import prompt_tokens
from tutti_trainer.data.post_training import attached_row
from tutti_trainer.environments.rollouts import Rollout
from tutti_trainer.evaluation import tool_use
from tutti_trainer.evaluation.rewards import ROWS_REHEARSED, Attempt, Rewards, Scores
from tutti_trainer.generation.on_ranks import Generator, can_generate_sharded
from tutti_trainer.generation.turns import Completion
from tutti_trainer.objectives.objective import Context
from tutti_trainer.objectives.rollouts.from_server import WITHOUT_SERVER, FromServer, Probe
from tutti_trainer.objectives.rollouts.sampler import FromTrainedWeights, Sampler
from tutti_trainer.objectives.rollouts.with_tools import ToolRounds
from tutti_trainer.parallel.keepalive import keepalive_barrier
from tutti_trainer.spec import events
from tutti_trainer.spec.config import Sampling, Train
from tutti_trainer.spec.errors import BetweenStepsError, InputError, StoppedError

# Samples are events, which every reader of the run loads.
_SAMPLES_IN_A_RUN, _COMPLETIONS_SHOWN, _CHARS_SHOWN, _TURNS_SHOWN = 40, 8, 600, 40
_MOSTLY = 0.8

# A completion has only the tokens that the model wrote. There are rollouts only with tools.
_Played = tuple[list[Completion], list[Attempt], Scores, list[Rollout]]


@dataclass
class Round:
    """A prompt's completions follow each other. `log_probs` are kept only if later steps need them."""

    completions: list[list[int]]
    stopped: list[bool]
    advantages: list[float]
    metrics: dict[str, float]
    log_probs: list[list[float]] = field(default_factory=list)
    # With tools, each completion has a prompt of its own, and says of each token whether the model wrote it.
    prompts: list[list[int]] = field(default_factory=list)
    sampled: list[list[bool]] = field(default_factory=list)
    # With a sampling server: what it gave for each token that it drew, and the weight that corrects for it.
    server_log_probs: list[list[float]] = field(default_factory=list)
    weights: list[list[float]] = field(default_factory=list)


def size_of(settings: Sampling, train: Train, data_size: int) -> tuple[int, int]:
    """The prompts of a round, and the steps among which its completions are divided."""
    step = train.batch_size * train.accumulation * data_size
    parts = settings.batch // step if settings.batch else settings.steps
    if settings.batch % step:
        message = f"generation_batch_size {settings.batch} is not a multiple of a step's {step} completions"
        raise InputError(message, "A step has per_device_train_batch_size x gradient_accumulation_steps x ranks.")
    if step * parts % settings.generations:
        message = f"a round of {step * parts} completions is not a multiple of num_generations {settings.generations}"
        raise InputError(message, "Change per_device_train_batch_size, which counts completions, or num_generations.")
    return step * parts // settings.generations, parts


class Rounds:
    """A round has `prompts`. Its completions are divided among `parts` steps, and train for `steps`."""

    def __init__(self, settings: Sampling, context: Context) -> None:
        data, tokenizer, world = context.data, context.tokenizer, context.world
        self._settings, self._seed = settings, context.train.seed
        self._tokenizer, self._world, self._warned = tokenizer, world, set[str]()
        self.prompts, self.parts = size_of(settings, context.train, world.mesh.data_size)
        self.steps = self.parts * self._settings.iterations
        if context.sharded and not can_generate_sharded(context.model_config, data.processor):
            raise InputError(f"{context.model_config.model_type} cannot generate under FSDP", "Remove fsdp.")
        if settings.server and data.processor:
            raise InputError("vllm_mode: server sends only tokens, and the rows have images", WITHOUT_SERVER)
        self._output_dir = context.output_dir
        self._tools = ToolRounds(settings, context) if settings.toolset else None
        own = self._tools.player.reward_names if self._tools else []
        trusted = context.trust_remote_code
        self._rewards = Rewards(settings.rewards, world.device, trust_remote_code=trusted, of_environments=own)
        first = [data.train.store[example] for example in data.train.examples[:ROWS_REHEARSED]]
        # What tools and an environment add to a row's prompt.
        self.added_tokens = self._tools.rehearse(self._rewards, first) if self._tools else 0
        if not self._tools:
            self._rewards.rehearse(list(map(attached_row, first)), tokenizer)
        events.notice("GRPO's loss stays near 0 by design, as does clip_ratio on fresh samples; follow the reward")

    def attach(self, generator: Generator, total_steps: int) -> None:
        self._server = FromServer(generator, self._settings, self._output_dir) if self._settings.server else None
        self.sampler: Sampler = self._server or FromTrainedWeights(generator, self._settings)
        self._stops = generator.stops
        self._stop_requests, self._total_steps, self._step = generator.stop_requests, total_steps, 0
        if self._tools:
            self._tools.attach(generator.stops)

    @property
    def probes(self) -> list[Probe]:
        """The last round's; see `FromServer`."""
        return self._server.probes if self._server else []

    def play(self, prompts: list[Tokens], step: int) -> Round:
        """Step 0 is an evaluation, which always draws the same numbers."""
        size = self._settings.generations if step else self._settings.eval_generations
        self._step = max(0, step - 1) if step else self._step
        completions, attempts, scores, rollouts = (self._with_tools if self._tools else self._plain)(
            prompts, size, step
        )
        rewards = np.array([self._rewards.total(values) for values in scores.values], dtype=float).reshape(-1, size)
        gains, flat = advantages(rewards, self._settings)
        metrics = self._metrics(completions, scores, rewards) | {"frac_reward_zero_std": float(flat.mean())}
        metrics |= tool_use.metrics(rollouts) if rollouts else {}
        if step:
            self._show(step, attempts, scores, gains, flat, rollouts)
            if self._tools and (failing := self._tools.watch(rollouts, step)):
                events.notice(f"step {step}: {failing}")
            self._warn(step, rewards, metrics)
        played = Round([c.ids for c in completions], [c.stopped for c in completions], gains.ravel().tolist(), metrics)
        if self._server:
            played.server_log_probs = [c.log_probs or [] for c in completions]
        if rollouts:
            played.completions = [[] if rollout.lost else rollout.ids for rollout in rollouts]
            played.prompts, played.sampled = [r.prompt for r in rollouts], [r.sampled for r in rollouts]
        return played

    def _plain(self, prompts: list[Tokens], size: int, step: int) -> _Played:
        """Ranks score whole groups, for the functions that compare a prompt's completions."""
        asked, world = [prompt_tokens.of(own.ids, own.images) for own in prompts for _ in range(size)], self._world
        completions = self.sampler.sample(asked, [[self._seed, step, number] for number in range(len(asked))])
        groups = (completions[start : start + size] for start in range(0, len(completions), size))
        attempts = [attempt for pair in zip(prompts, groups, strict=True) for attempt in self._attempts(*pair)]
        start, end = (size * (len(prompts) * rank // world.size) for rank in (world.rank, world.rank + 1))
        scores = self._on_ranks(lambda: self._rewards.score(attempts[start:end], self._step, self._total_steps))
        return completions, attempts, scores, []

    def _with_tools(self, prompts: list[Tokens], size: int, step: int) -> _Played:
        assert self._tools
        player = self._tools.player

        def score(played: Callable[[], list[Rollout]]) -> Scores:
            when = self._step, self._total_steps
            return self._on_ranks(lambda: tool_use.score(self._rewards, player, played(), *when))

        rollouts, scores = self._tools.play(prompts, size, step, self.sampler, score)
        completions = [
            Completion(list(itertools.compress(r.ids, r.sampled)), r.stopped, r.entropy, r.log_probs or None)
            for r in rollouts
        ]
        return completions, [Attempt(r.where, r.fields, r.last_answer) for r in rollouts], scores, rollouts

    @cached_property
    def _chat_form(self) -> Form:
        return form_of(Prompter(self._tokenizer).template, self._tokenizer, self._stops)

    def _attempts(self, prompt: Tokens, group: list[Completion]) -> list[Attempt]:
        (where, fields), tokenizer = attached_row(prompt), self._tokenizer
        form, offered = (Form(), []) if isinstance(fields["prompt"], str) else (self._chat_form, _tools_of(fields))
        form = form.after_tokens(tokenizer, prompt.ids.tolist(), offered)
        return [Attempt(where, fields, form.read_tokens(tokenizer, own.ids, self._stops), form) for own in group]

    def _on_ranks(self, score: Callable[[], Scores]) -> Scores:
        """Each rank scores its share, and gets all scores, or the first mistake that any has met."""
        world, mine, problem = self._world, Scores(), None
        with keepalive_barrier(world):
            try:
                with _interruptible(self._stop_requests):
                    mine = score()
            except InputError as error:
                problem = (error.message, error.hint)
            except _Interrupted:
                pass
        shares, problems, stops = zip(*world.gather((mine, problem, bool(self._stop_requests))), strict=True)
        if any(stops):
            raise StoppedError
        if problem := next(filter(None, problems), None):
            raise BetweenStepsError(*problem)
        scores = Scores()
        for share in shares:
            scores.extend(share)
        return scores

    def _metrics(self, completions: list[Completion], scores: Scores, rewards: NDArray[Any]) -> dict[str, float]:
        lengths = [len(completion.ids) for completion in completions]
        # A metric that a reward function logs must not overwrite one of the event's own fields.
        taken = ("loss", "step", "epoch", "time", "event", "tutti", "keep", "tokens", "learning_rate", "grad_norm")
        metrics = {f"rewards/{n}" if n in taken else n: float(np.mean(own)) for n, own in scores.logged.items()}
        metrics["reward"], metrics["reward_std"] = _mean_and_deviation(rewards)
        for name, column in zip(self._rewards.names, np.array(scores.values, dtype=float).T, strict=True):
            metrics[f"rewards/{name}/mean"], metrics[f"rewards/{name}/std"] = _mean_and_deviation(column)
        metrics |= {
            "completions/mean_length": float(np.mean(lengths)),
            "completions/min_length": min(lengths),
            "completions/max_length": max(lengths),
            "completions/clipped_ratio": float(np.mean([not completion.stopped for completion in completions])),
            "entropy": sum(completion.entropy for completion in completions) / max(1, sum(lengths)),
        }
        return {name: value for name, value in metrics.items() if math.isfinite(value)}

    def _warn(self, step: int, rewards: NDArray[Any], metrics: dict[str, float]) -> None:
        warnings = {
            "no reward applies to some completions, which then teach nothing": np.isnan(rewards).any(),
            "in most groups all completions have the same reward, and such a group teaches nothing; see the samples "
            "in `tutti ui`, and try a graded reward, more num_generations or a higher temperature": (
                metrics["frac_reward_zero_std"] >= _MOSTLY
            ),
            f"most completions are cut at max_completion_length {self._settings.max_tokens}": (
                metrics["completions/clipped_ratio"] + metrics.get("tools/overflow_ratio", 0) >= _MOSTLY
            ),
            "no rollout has called a tool; a model that does not know the form of a call needs a short SFT run first": (
                metrics.get("tools/call_frequency") == 0 and metrics["tools/lost_ratio"] < 1
            ),
        }
        for message, applies in warnings.items():
            if applies and message not in self._warned:
                self._warned.add(message)
                events.notice(f"step {step}: {message}")

    def _show(
        self,
        step: int,
        attempts: list[Attempt],
        scores: Scores,
        gains: NDArray[Any],
        flat: NDArray[Any],
        rollouts: list[Rollout],
    ) -> None:
        """One group, if possible one that teaches something."""
        if (step - 1) // self.steps % math.ceil(self._total_steps / self.steps / _SAMPLES_IN_A_RUN):
            return
        group, size = int(flat.argmin()), gains.shape[1]
        prompt = attempts[group * size].fields["prompt"]
        completions = [
            {
                "text": _shortened(attempts[number].answer.written),
                "reward": self._rewards.total(scores.values[number]),
                "rewards": dict(zip(self._rewards.names, scores.values[number], strict=True)),
                "advantage": float(gains.flat[number]),
            }
            | (_turns_shown(rollouts[number]) if rollouts else {})
            for number in range(group * size, group * size + min(size, _COMPLETIONS_SHOWN))
        ]
        text = _shortened(prompt if isinstance(prompt, str) else for_people(prompt[-1]["content"]))
        events.emit("samples", step=step, samples={"prompt": text, "completions": completions})


def _tools_of(fields: dict[str, Any]) -> list[dict[str, Any]]:
    """Preparing the data has checked them."""
    keys = preferences.keyed(fields)
    return tools.read_tools(tools.decoded(keys.get("tools") or keys.get("functions"), "tools") or [], False, set())


def _turns_shown(rollout: Rollout) -> dict[str, Any]:
    turns, half = tool_use.turns_of(rollout), _TURNS_SHOWN // 2
    if len(turns) > _TURNS_SHOWN:
        turns[half:-half] = [{"role": "gap", "text": f"{len(turns) - 2 * half} more turns and results"}]
    shown = [turn | {"text": _shortened(turn["text"])} for turn in turns]
    return {"turns": shown, "lost": _shortened(rollout.lost), "overflowed": rollout.overflowed}


def _shortened(text: str) -> str:
    text, half = tool_use.redacted(text), _CHARS_SHOWN // 2
    return text if len(text) <= _CHARS_SHOWN else f"{text[:half]} [...] {text[-half:]}"


def _mean_and_deviation(values: NDArray[Any]) -> tuple[float, float]:
    """Of a sample, leaving out NaN."""
    given = values[~np.isnan(values)]
    return float(given.mean()) if len(given) else math.nan, float(given.std(ddof=1)) if len(given) > 1 else math.nan


def advantages(rewards: NDArray[Any], settings: Sampling) -> tuple[NDArray[Any], NDArray[Any]]:
    """`rewards` has a row for each group, and NaN where none applies. Also says which groups have no difference."""
    means, deviations = np.array([_mean_and_deviation(group) for group in rewards]).T
    # Equal rewards can differ from their mean by rounding.
    flat = ~(deviations > 1e-8)
    scales = {"group": deviations[:, None] + 1e-4, "batch": _mean_and_deviation(rewards)[1] + 1e-4, "none": 1}
    return np.where(flat[:, None], 0, np.nan_to_num((rewards - means[:, None]) / scales[settings.scale])), flat


class _Interrupted(BaseException):
    """A reward's own `except Exception` lets this pass."""


@contextmanager
def _interruptible(stop_requests: list[int]) -> Iterator[None]:
    """A reward may take longer than the grace period."""

    def interrupt(number: int, _: Any) -> None:
        stop_requests.append(number)
        raise _Interrupted

    previous = signal.signal(signal.SIGTERM, interrupt)
    try:
        if stop_requests:
            raise _Interrupted
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
