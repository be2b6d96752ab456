"""Trains on a served teacher's answers, as SFT would: an API gives no whole distributions.

Each is asked for when a step first needs it and kept in the output folder, so none is paid for twice.
"""

from pathlib import Path
from typing import Any

from tutti_trainer.data import preferences
from tutti_trainer.data.chat import answer as answers
from tutti_trainer.data.chat.answer import Answer
from tutti_trainer.data.encode import Tokens
from tutti_trainer.data.labeller import Batch as Rows
from tutti_trainer.data.lessons import Answers
from tutti_trainer.data.pipeline import groups_of
from tutti_trainer.data.plan import Group, Plan, members
from tutti_trainer.data.post_training import COMPLETIONS, attached_row
from tutti_trainer.data.row import Row
from tutti_trainer.data.shapes import Chat, Schema
from tutti_trainer.data.store import Examples, InMemory
from tutti_trainer.evaluation import served_model
from tutti_trainer.evaluation.answer_store import AnswerStore, key_of
from tutti_trainer.evaluation.endpoint import AT_ONCE, Endpoint, in_parallel
from tutti_trainer.generation.on_ranks import Generator
from tutti_trainer.model.teacher import KEY_VARIABLE
from tutti_trainer.objectives.objective import Context, Policy, Work
from tutti_trainer.objectives.sft import Sft
from tutti_trainer.parallel.keepalive import keepalive_barrier
from tutti_trainer.spec import events, heartbeat
from tutti_trainer.spec.context_length import UNLIMITED, longest_context
from tutti_trainer.spec.errors import BetweenStepsError, ExplainedError, InputError, StoppedError

FILE = "teacher-answers.jsonl"
_UNFINISHED = "cut at max_completion_length, empty, or ended inside their thought"


class FromAnswers(Sft):
    has_settings = True

    def __init__(self, context: Context) -> None:
        """It asks for the first step's answers, so that a teacher that is down shows before any weights load."""
        assert context.settings.teacher
        assert context.settings.sampling
        self._context, self._teacher, self._sampling = context, context.settings.teacher, context.settings.sampling
        hint = f"Check teacher_model_name_or_path, the model's name after its #, and the key in {KEY_VARIABLE}."
        self._endpoint = Endpoint(self._teacher.address, KEY_VARIABLE, f"the teacher at {self._teacher.address}", hint)
        positions = longest_context(context.model_config)
        self._labeller = Answers(context.rows, context.tokenizer, UNLIMITED, positions, positions)
        self._stop_requests, self._warned, self._model = list[int](), False, ""
        self._store = AnswerStore(Path(context.output_dir, FILE)) if context.world.rank == 0 else None
        if self._store and self._store.entries:
            events.notice(f"{FILE} in the output folder has {len(self._store.entries):,} answers, which are used again")
        first = [context.data.train.store[example] for example in members(self.plan(context).groups(1))]
        if not self._examples(first) and len(first) >= AT_ONCE:
            message = f"all of the teacher's first {len(first)} answers were {_UNFINISHED}"
            raise InputError(message, f"Raise max_completion_length, which is {self._sampling.max_tokens}.")

    def plan(self, context: Context) -> Plan:
        return self._plan(context, context.data.train.store.lengths + self._sampling.max_tokens)

    def start(self, generator: Generator, total_steps: int) -> None:
        self._stop_requests = generator.stop_requests

    def prepare(self, store: Examples, groups: list[Group], step: int, policy: Policy) -> Work:
        examples = InMemory(self._examples([store[example] for example in members(groups)]))
        kept = len(examples.lengths)
        if kept < len(groups) and not self._warned:
            self._warned = True
            events.notice(f"answers that were {_UNFINISHED} do not train; completions/clipped_ratio has their share")
        known = {"completions/clipped_ratio": 1 - kept / len(groups)}
        return Work(examples, [(number,) for number in range(kept)], int(examples.trained_counts.sum()), metrics=known)

    def state(self) -> dict[str, Any]:
        return {"model": self._model}

    def restore(self, state: dict[str, Any]) -> None:
        if state != self.state():
            message = f"cannot resume, because the teacher was {state.get('model')}, and is {self._model}"
            raise InputError(message, "Name the earlier model after the URL's #.")

    def _examples(self, prompts: list[Tokens]) -> list[Tokens]:
        """Rank 0 asks, and every rank gets the same tokens."""
        rows, world = list(map(attached_row, prompts)), self._context.world
        given, problem = list[dict[str, Any]](), None
        with keepalive_barrier(world):
            try:
                given = self._answers(self._store, rows) if self._store else []
            except ExplainedError as error:
                problem = (error.message, f"{error.hint} The answers so far are kept.")
        (given, problem, self._model, _), *_ = everyone = world.gather(
            (given, problem, self._model, self._stop_requests)
        )
        if problem:
            raise BetweenStepsError(*problem)
        if any(stop_requests for *_, stop_requests in everyone):
            raise StoppedError
        finished = []
        for (where, fields), answer in zip(rows, map(Answer.from_json, given), strict=True):
            if answer.finished:
                completion = answer.written if isinstance(fields["prompt"], str) else [answer.message()]
                finished.append(Row(where, _with_answer(fields, completion)))
        labelled = self._labeller.label(Rows(Schema(COMPLETIONS.shape), finished))
        for bad in labelled.problems:
            raise BetweenStepsError(f"{bad.where}: with the teacher's answer, {bad.message}", bad.hint)
        return [example for (example,) in groups_of(labelled)]

    def _answers(self, store: AnswerStore, rows: list[tuple[str, dict[str, Any]]]) -> list[dict[str, Any]]:
        self._model = (
            self._model or self._teacher.served or served_model.only_model(self._endpoint, self._teacher.address)
        )
        bodies = [self._body(*row) for row in rows]
        keys = [key_of(body) for body in bodies]
        waiting = {key: body for key, body in zip(keys, bodies, strict=True) if key not in store.entries}
        unless_stopped = (key for key in waiting if not self._stop_requests)
        for key, answer in in_parallel(lambda key: self._ask(waiting[key]), unless_stopped):
            heartbeat.beat(steady=False)
            store.add(key, model=self._model, answer=answer.to_json())
        return [] if self._stop_requests else [store.entries[key]["answer"] for key in keys]

    def _body(self, where: str, fields: dict[str, Any]) -> dict[str, Any]:
        """It is also the answer's key. The URL is not, since a server may come back at another."""
        prompt, sampling = {"prompt": fields["prompt"]}, self._sampling
        if not isinstance(fields["prompt"], str):
            chat = self._labeller.shapes.read(Row(where, _with_answer(fields, "?")), COMPLETIONS, set())
            assert isinstance(chat, Chat)
            prompt = served_model.chat_body(chat.messages[:-1], chat.template_args, self._context.rows.model)
        options = {"top_p": sampling.top_p < 1 and sampling.top_p, "top_k": sampling.top_k, "min_p": sampling.min_p}
        body = {"model": self._model, **prompt, "max_tokens": sampling.max_tokens, "temperature": sampling.temperature}
        return body | {name: value for name, value in options.items() if value}

    def _ask(self, body: dict[str, Any]) -> Answer:
        is_chat = "messages" in body

        def read(reply: Any) -> Answer:
            choice = reply["choices"][0]
            message = choice["message"] if is_chat else {"content": choice["text"]}
            return answers.of_message(message, choice.get("finish_reason"))

        return self._endpoint.request("/chat/completions" if is_chat else "/completions", body, read)


def _with_answer(fields: dict[str, Any], answer: Any) -> dict[str, Any]:
    """An attached prompt has its system message already, and its row may have an answer of its own."""
    rest = preferences.asking(fields, as_served=True)[1]
    return preferences.joined(rest, fields["prompt"], answer)
