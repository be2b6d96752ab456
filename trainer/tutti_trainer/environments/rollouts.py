"""Plays rollouts: the model writes, its calls are run, and their results are appended, until it calls no more.

Tokens are only ever appended, so what trains is exactly what was sampled.
"""

import itertools
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any, cast

from tutti_trainer.data.chat.answer import Answer, Form
from tutti_trainer.data.chat.messages import Message
from tutti_trainer.environments import hosted
from tutti_trainer.environments.hosted import Call, FullError, Offer, Result
from tutti_trainer.environments.processes import START_SECONDS, LostError, Remote, Worker, Workers
from tutti_trainer.environments.transcript import Transcriber, variables_of
from tutti_trainer.generation.turns import Turn, Turns
from tutti_trainer.spec import events, heartbeat
from tutti_trainer.spec.config import Toolset
from tutti_trainer.spec.errors import InputError

# Asynchronous calls are cancelled at their time limit, and their process is ended this much later.
_CANCEL_SECONDS = 1
_RETRY_SECONDS, _QUEUE_SECONDS = 0.25, 1200
_MORE_SESSIONS = "Start it with a higher max_concurrent_envs."


@dataclass(frozen=True)
class Start:
    """`fields` is the row, with its prompt as messages or text."""

    where: str
    fields: dict[str, Any]
    group_seed: list[int]
    seed: list[int]


@dataclass
class Rollout:
    where: str
    # The row. Its prompt is messages, which end with what the environment's reset has returned.
    fields: dict[str, Any]
    prompt: list[int] = field(default_factory=list)
    # The template's, with the tools.
    variables: dict[str, Any] = field(default_factory=dict)
    # All that follows the prompt, and which of it the model wrote.
    ids: list[int] = field(default_factory=list)
    sampled: list[bool] = field(default_factory=list)
    # Of the sampled tokens, if the sampler gives them.
    log_probs: list[float] = field(default_factory=list)
    entropy: float = 0
    # The model's turns, and after each the results of its calls.
    answers: list[Answer] = field(default_factory=list)
    results: list[list[tuple[Call, Result]]] = field(default_factory=list)
    form: Form = field(default_factory=Form)
    # Whether the last results were taken back, because they left no room.
    overflowed: bool = False
    rewards: dict[str, float | None] = field(default_factory=dict)
    # Why it cannot be scored: its environment has failed, or has gone with its process.
    lost: str = ""

    @property
    def stopped(self) -> bool:
        return bool(self.answers) and not self.answers[-1].cut

    @property
    def calls(self) -> list[Result]:
        return [result for results in self.results for _, result in results]

    @property
    def ends_malformed(self) -> bool:
        """Whether its last turn has the mark of a call, but none that can be read."""
        marks = self.form.call_form.marks if self.form.call_form and self.stopped else []
        return any(mark in self.answers[-1].content for mark in marks if not mark.startswith(("{", "[{")))

    @property
    def last_answer(self) -> Answer:
        """A turn that still calls tools, or tries to, is no finished answer."""
        last = self.answers[-1] if self.answers else Answer(cut=True)
        return replace(last, ids=tuple(self.ids), cut=last.cut or bool(last.calls) or self.ends_malformed)

    def messages(self) -> list[Message]:
        """As TRL gives them to rewards."""
        shown = self.results[: len(self.results) - self.overflowed]
        pairs = zip(self.answers, itertools.chain(shown, itertools.repeat([])), strict=False)
        return [message for answer, results in pairs for message in (answer.message(), *_as_messages(results))]


def _as_messages(results: list[tuple[Call, Result]]) -> list[Message]:
    return [{"role": "tool", "name": call["name"], "content": result.text} for call, result in results]


class Player:
    """Has a worker for each rollout that is under way, which keeps its environment until the next `play`."""

    def __init__(self, settings: Toolset) -> None:
        self.settings, self._processes, self._workers = settings, Workers(settings), list[Worker]()
        self.has_environment = bool(settings.environment or settings.environment_url)
        self.offers = self._offers()
        self.schemas = [schema for offer in self.offers.values() for schema in offer.schemas]
        self.reward_names = list(dict.fromkeys(offer.reward for offer in self.offers.values() if offer.reward))
        self._session_at, self._has_queued = time.monotonic(), False

    def _offers(self) -> dict[str, Offer]:
        probe, deadline = Worker(self._processes), time.monotonic() + self.settings.timeout
        seconds = max(self.settings.timeout, 30 if self.settings.environment_url else START_SECONDS)
        try:
            while True:
                try:
                    return dict(probe.ask(seconds, "offers"))
                except FullError as error:
                    if time.monotonic() > deadline:
                        raise InputError(f"{error}, and none is free", _MORE_SESSIONS) from None
                    heartbeat.beat(steady=False)
                    time.sleep(_RETRY_SECONDS)
        except LostError as error:
            raise InputError(f"environment_factory {error}") from None
        finally:
            probe.end()

    def environment_of(self, where: str, fields: dict[str, Any]) -> str:
        name = "" if "" in self.offers else fields.get("environment")
        if not isinstance(name, str) or name not in self.offers:
            raise InputError(f"{where}: the column environment is {name!r:.60}", f"Use {', '.join(self.offers)}.")
        return name

    @contextmanager
    def playing(
        self, starts: list[Start], transcriber: Transcriber, limit: int, positions: int
    ) -> Iterator[tuple[Turns, Callable[[], list[Rollout]]]]:
        """Gives the turns for a sampler to answer, and a function for the rollouts once it has.

        `limit` is for all turns and results of a rollout, and `positions` for those with its prompt.
        """
        self._workers += [Worker(self._processes) for _ in range(len(starts) - len(self._workers))]
        turns, self._session_at = Turns(len(starts)), time.monotonic()

        def play(number: int) -> Rollout:
            try:
                episode = _Episode(self, self._workers[number], turns, starts[number])
                return episode.play(number, transcriber, limit, positions)
            finally:
                turns.end(number)

        with ThreadPoolExecutor(max(1, len(starts))) as threads:
            try:
                played = [threads.submit(play, number) for number in range(len(starts))]
                yield turns, lambda: [rollout.result() for rollout in played]
            finally:
                turns.cancel()

    def environment(self, number: int) -> Remote | None:
        """That of one of the latest rollouts."""
        return Remote.of(self._workers[number], self.settings.timeout) if self.has_environment else None

    def in_a_session(self, turns: Turns, reset: Callable[[], Result]) -> Result:
        """Waits while a server is full, for as long as sessions come free now and then."""
        while True:
            try:
                result, self._session_at = reset(), time.monotonic()
                return result
            except FullError as error:
                if time.monotonic() - self._session_at > _QUEUE_SECONDS:
                    raise InputError(f"{error}, and none has come free in {_QUEUE_SECONDS} s", _MORE_SESSIONS) from None
                is_first, self._has_queued = not self._has_queued, True
                if is_first:
                    events.notice(f"{error}, so rollouts wait for each other; raise its max_concurrent_envs")
            with turns.queueing():
                if turns.cancelled.wait(_RETRY_SECONDS):
                    return hosted.failed("stopped")

    def close(self) -> None:
        self._processes.close()


class _Episode:
    def __init__(self, player: Player, worker: Worker, turns: Turns, start: Start) -> None:
        self._player, self._worker, self._turns, self._start = player, worker, turns, start
        self._settings, self._name = player.settings, player.environment_of(start.where, start.fields)
        self._offer, self._rollout = player.offers[self._name], Rollout(start.where, start.fields)

    def play(self, number: int, transcriber: Transcriber, limit: int, positions: int) -> Rollout:
        rollout, start = self._rollout, self._start
        prompt = start.fields["prompt"]
        *earlier, last = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        reset = self._player.in_a_session(self._turns, self._reset)
        messages = [*earlier, {**last, "content": last["content"] + ("" if reset.failure else reset.text)}]
        variables = rollout.variables = variables_of(start.fields, self._offer.schemas)
        rollout.fields, rollout.lost = {**start.fields, "prompt": messages}, reset.failure
        rollout.prompt = transcriber.prompt(messages, variables)
        if len(rollout.prompt) >= positions:
            rollout.lost = f"the prompt has {len(rollout.prompt)} tokens with the tools; this model reads {positions}"
            rollout.prompt = rollout.prompt[: positions - 1]
        limit = min(limit, positions - len(rollout.prompt))
        while not rollout.lost:
            before, turn = rollout.prompt + rollout.ids, len(rollout.answers)
            written = self._turns.ask(Turn(number, before, limit - len(rollout.ids), [*start.seed, turn]))
            answer, rollout.form = transcriber.read(before, written.ids, variables)
            rollout.answers.append(answer)
            rollout.ids += written.ids
            rollout.sampled += [True] * len(written.ids)
            rollout.log_probs += written.log_probs or []
            rollout.entropy += written.entropy
            if not answer.calls or 0 < self._settings.max_iterations <= turn:
                break
            rollout.results.append(results := self._run(list(answer.calls)))
            if rollout.lost or results[-1][1].done:
                break
            ids = transcriber.results(_as_messages(results), variables)
            if len(rollout.ids) + len(ids) >= limit:
                rollout.overflowed = True
                break
            rollout.ids += ids
            rollout.sampled += [False] * len(ids)
        self._finish()
        return rollout

    def _ask(self, seconds: float, *request: Any) -> Any:
        return self._worker.ask(seconds, *request, cancelled=self._turns.cancelled)

    def _reset(self) -> Result:
        start, seconds = self._start, self._settings.timeout
        row = {name: value for name, value in start.fields.items() if name != "environment" or not self._name}
        self._worker.forget_if_ended()
        try:
            if self._settings.environment:
                # Making an environment may take longer than a call. If it raises, the reset says why.
                with suppress(RuntimeError, AttributeError):
                    self._ask(max(seconds, START_SECONDS), "choose", self._name)
            return cast(Result, self._ask(seconds, "reset", self._name, row, start.group_seed, start.seed))
        except LostError as error:
            return hosted.failed(f"reset {error}")

    def _run(self, calls: list[Call]) -> list[tuple[Call, Result]]:
        """In their order, since one may depend on another. Asynchronous neighbours run side by side."""
        done: list[tuple[Call, Result]] = []
        for is_async, own in itertools.groupby(calls, lambda call: call["name"] in self._offer.asynchronous):
            for together in [list(own)] if is_async else [[call] for call in own]:
                done += zip(together, self._call(together, _CANCEL_SECONDS * is_async), strict=True)
                if self._rollout.lost or done[-1][1].done:
                    return done
        return done

    def _call(self, calls: list[Call], grace: float) -> list[Result]:
        try:
            return list(self._ask(self._settings.timeout + grace, "call", calls))
        except LostError as error:
            results = [hosted.failed(f"{call['name']} {error}") for call in calls]
        # Plain tools go on in a new process. An environment's state cannot be had again.
        self._rollout.lost = results[0].failure if self._player.has_environment else self._reset().failure
        return results

    def _finish(self) -> None:
        rollout = self._rollout
        if not self._player.has_environment:
            return
        self._worker.forget_if_ended()
        if not self._worker.is_running:
            rollout.lost = rollout.lost or "the environment's process has ended"
            return
        try:
            reward, failure = self._ask(self._settings.timeout, "finish")
        except LostError as error:
            reward, failure = None, f"get_reward {error}"
        rollout.lost, rollout.rewards = rollout.lost or failure, {self._offer.reward: reward}
