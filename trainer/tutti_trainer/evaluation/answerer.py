"""Has a candidate answer questions. Each answer is kept as it comes, and a kept one is not asked for again."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any

from tutti_trainer.data.chat.answer import Answer
from tutti_trainer.data.chat.messages import Message
from tutti_trainer.data.chat.prompt import Prompter
from tutti_trainer.data.encode import Tokens
from tutti_trainer.evaluation import forgetting
from tutti_trainer.evaluation.answer_key import ingredients
from tutti_trainer.evaluation.answer_store import AnswerStore, key_of
from tutti_trainer.evaluation.candidates import Candidate
from tutti_trainer.evaluation.questions import Question
from tutti_trainer.evaluation.rank_pool import Answering, Preferring, RankPool, Task, Weights
from tutti_trainer.model import hub
from tutti_trainer.spec import events

BASE = "base"
_PROGRESS_SECONDS = 0.5

# What the store keeps of one answer.
Entry = dict[str, Any]


class Answerer(ABC):
    def __init__(self, name: str, candidate: Candidate) -> None:
        self.name, self.candidate = name, candidate

    @property
    @abstractmethod
    def _store(self) -> AnswerStore: ...

    @abstractmethod
    def _prompt(self, question: Question) -> Any:
        """All of a question that the model gets."""

    @abstractmethod
    def _ask(self, questions: list[Question], limit: int) -> Iterator[tuple[int, Entry]]:
        """Yields each question's number and its answer, in any order."""

    @abstractmethod
    def _read(self, question: Question, entry: Entry) -> Answer: ...

    @abstractmethod
    def general_questions(self, count: int) -> list[Question]: ...

    @abstractmethod
    def prompt_text(self, messages: list[Message]) -> str:
        """What its saved template writes, after any start token. A URL does not tell."""

    def answer(self, questions: list[Question], limit: int, earlier: int = 0, total: int = 0) -> list[Answer]:
        """`earlier` and `total` count rows, for the progress of a file that is answered in parts."""
        keys = [key_of(self._prompt(question), limit) for question in questions]
        unanswered = {key: q for key, q in zip(keys, questions, strict=True) if key not in self._store.entries}
        waiting, shown = list(unanswered.items()), 0.0
        made = self._ask(list(unanswered.values()), limit)
        for done, (number, entry) in enumerate(made, earlier + len(keys) - len(waiting) + 1):
            key, question = waiting[number]
            # The entry is what is read again; the texts are for people.
            self._store.add(key, prompt=question.text, text=self._read(question, entry).text, **entry)
            if time.monotonic() - shown > _PROGRESS_SECONDS:
                shown = time.monotonic()
                events.phase(f"Asking {self.name}: {done:,} of {total or len(keys):,}")
        return [self._read(q, self._store.entries[key]) for key, q in zip(keys, questions, strict=True)]


class LocalModel(Answerer):
    """A candidate's weights, or its base model's. They load only if an answer is not on disk yet."""

    def __init__(self, candidate: Candidate, pool: RankPool, *, base: bool = False) -> None:
        super().__init__(BASE if base else candidate.name, candidate)
        model = candidate.model.untuned() if base else candidate.model
        assert model
        # The base model gets the tuned one's stop tokens, or it would score badly for running past its answer.
        self._pool, self._weights = pool, Weights(model, candidate.model.stops)

    @cached_property
    def _store(self) -> AnswerStore:
        hub.weight_files(self._weights.model.stored)
        key = key_of(ingredients(self._weights, self.candidate.tokenizer))
        return AnswerStore(self.candidate.folder / f"{BASE if self.name == BASE else 'tuned'}-{key[:12]}.jsonl")

    def _prompt(self, question: Question) -> list[int]:
        return question.prompt

    def _ask(self, questions: list[Question], limit: int) -> Iterator[tuple[int, Entry]]:
        made = self._map(Answering(limit), [question.prompt for question in questions])
        return ((number, {"ids": ids}) for number, ids in made)

    def _read(self, question: Question, entry: Entry) -> Answer:
        return question.form.read_tokens(self.candidate.tokenizer, entry["ids"], self._weights.stops)

    def general_questions(self, count: int) -> list[Question]:
        return forgetting.questions(self.candidate.tokenizer, self.candidate.model.tokenizer.chat_template, count)

    def prompt_text(self, messages: list[Message]) -> str:
        prompter = Prompter(self.candidate.model.tokenizer)
        return prompter.chat_text(messages).removeprefix(prompter.bos)

    def lend(self) -> AbstractContextManager[tuple[Any, bool]]:
        """See `RankPool.lend`."""
        events.phase(f"Loading {self.name}")
        return self._pool.lend(self._weights)

    def _map(self, task: Task, items: list[Any]) -> Iterator[tuple[int, Any]]:
        if items and not self._pool.holds(self._weights):
            events.phase(f"Loading {self.name}")
        return self._pool.map(self._weights, task, items)

    def prefers_chosen(self, pairs: list[tuple[Tokens, ...]]) -> list[float | None]:
        """For each pair, whether the chosen answer's tokens are on average the more likely ones."""
        events.phase(f"Asking {self.name} which answers it prefers")
        return [verdict for _, verdict in sorted(self._map(Preferring(), pairs))]
