"""Scores the model that is being trained: at each evaluation if the recipe names metrics, and once at the end."""

from collections.abc import Callable
from typing import Any

import torch

from tutti_trainer.data.chat.answer import Answer
from tutti_trainer.data.dataset import Dataset
from tutti_trainer.data.plan import Plan
from tutti_trainer.evaluation import forgetting, report, scorers, statistics
from tutti_trainer.evaluation.answer_store import key_of
from tutti_trainer.evaluation.questions import Question, need_references
from tutti_trainer.generation.on_ranks import GenerationError, Generator, can_generate_sharded
from tutti_trainer.parallel.world import World
from tutti_trainer.spec import events
from tutti_trainer.spec.config import Scoring, Train
from tutti_trainer.spec.errors import BetweenStepsError, InputError

_LEAST_ROWS, _MOST_ROWS = 8, 100
# Work is counted in tokens of a forward pass, and not by the clock, so that a resumed run asks the same rows.
_TRAINING_PASSES = 3
_TOKENS_PER_DECODING_STEP = 32
# The comparison may cost this share of the training work; in a short run, up to a larger share or these tokens.
_SHARE, _SHARE_OF_A_SHORT_RUN, _SHORT_RUN_TOKENS = 0.05, 0.4, 12_000


def answer_limit(questions: list[Question]) -> int:
    """Room for twice the longest reference."""
    return 2 * max(question.expected_tokens for question in questions) + 8


def _without_details(scores: scorers.Scores) -> scorers.Scores:
    """Leaves out fields and labels, and the accuracy that repeats an exact match."""
    names = [name for name in scores if "/" not in name and not (name == "accuracy" and "exact" in scores)]
    return {name: scores[name] for name in names}


class Evaluator:
    """The questions and metrics of a run. It is made before the weights load, so that a mistake costs little."""

    def __init__(
        self,
        scoring: Scoring,
        held_out_questions: Callable[[int], list[Question]],
        data: Dataset,
        plan: Plan,
        tokenizer: Any,
        config: Any,
        world: World,
        *,
        sharded: bool,
    ) -> None:
        """`held_out_questions` takes how many are wanted at most, or 0 for all."""
        self._scoring, self._tokenizer, self._world = scoring, tokenizer, world
        self._metrics = [name for name in scoring.metrics or [] if name != forgetting.METRIC]
        self.questions: list[Question] = []
        # For the closing comparison, and for each evaluation if the recipe names that metric.
        self.general: list[Question] = []
        self._general_each_time: list[Question] = []
        tokens = _TRAINING_PASSES * plan.total_steps * plan.tokens_per_rank
        self._budget = max(_SHARE * tokens, min(_SHORT_RUN_TOKENS, _SHARE_OF_A_SHORT_RUN * tokens))
        # FSDP gathers the weights for every token, as it does for a whole batch in training.
        self._step_tokens = max(_TOKENS_PER_DECODING_STEP, plan.tokens_per_rank if sharded else 0)
        if data.eval is None or not (scoring.metrics or scoring.compare):
            return
        if sharded and not can_generate_sharded(config, data.processor):
            if scoring.metrics:
                raise InputError("tutti.metrics: this architecture cannot generate under FSDP", "Use `tutti eval`.")
            return
        if forgetting.METRIC in (scoring.metrics or []):
            count = forgetting.count_beside(data.counts["eval_rows"])
            self._general_each_time = forgetting.questions(tokenizer, data.chat_template, count)
        failed = False
        try:
            self._prepare(held_out_questions, data)
        except Exception as error:
            if self._metrics:
                raise
            # The recipe names no metric, so rows that make no questions must not stop the run.
            failed = True
            if not isinstance(error, InputError):
                events.notice(f"the run ends without a scored comparison: {type(error).__name__}: {error}")
        if any(world.gather(failed)):
            self.questions = []

    def _prepare(self, held_out_questions: Callable[[int], list[Question]], data: Dataset) -> None:
        with events.silenced():
            questions = held_out_questions(0 if self._metrics else _MOST_ROWS)
        self.questions = [question for question in questions if question.expected or self._metrics]
        if self.questions:
            self._choose_questions(forgetting.questions(self._tokenizer, data.chat_template, len(forgetting.ALL)))

    def _choose_questions(self, general: list[Question]) -> None:
        order = torch.randperm(len(self.questions), generator=torch.Generator().manual_seed(0)).tolist()
        shuffled = [self.questions[number] for number in order]
        least = len(shuffled) if self._metrics else min(_LEAST_ROWS, len(shuffled))
        general = self._general_each_time or self._sample_of(general)
        left = self._budget - self._cost(general, forgetting.ANSWER_TOKENS)
        if self._scoring.compare and self._fits(shuffled[:least], left):
            self.general = general
        else:
            left = self._budget
        if not self._metrics:
            sizes = [size for size in range(least, len(shuffled) + 1) if self._fits(shuffled[:size], left)]
            self.questions = shuffled[: max(sizes, default=0)]
        if not self.questions:
            return
        need_references(self.questions)
        own = {function.name: f"{function.file}:{function.name}" for function in self._scoring.functions or []}
        falling = scorers.falling(self._scoring)
        chosen = [name for name in self._metrics if name != falling] or scorers.choose(self.questions)[0]
        self._scorers = [scorers.named(own.get(name, name)) for name in chosen]
        self._scorers += [scorers.named(own[falling], lower_is_better=True)] if falling else []
        # Scoring the references as if they were answers finds rows that a metric cannot score.
        names = self._score([question.reference for question in self.questions])
        best = self._scoring.best_metric.removesuffix(f"+{forgetting.METRIC}")
        of_objective = best.startswith(("eval_reward", "eval_logps/"))
        if (
            best not in ("", "eval_loss", *(f"eval_{name}" for name in (*names, forgetting.METRIC)))
            and not of_objective
        ):
            message = f"metric_for_best_model: {best.removeprefix('eval_')} is not taken"
            raise InputError(message, f"Name loss, or one of {', '.join(names)}.")

    def _sample_of(self, general: list[Question]) -> list[Question]:
        """The least number of general questions, or as many of each kind as half of the budget allows."""
        sizes = range(forgetting.LEAST_QUESTIONS, len(general) + 1, len(forgetting.KINDS))
        fitting = [size for size in sizes if self._cost(general[:size], forgetting.ANSWER_TOKENS) <= self._budget / 2]
        return general[: max(fitting, default=sizes[0])]

    def _fits(self, questions: list[Question], budget: float) -> bool:
        # The base model runs on to the limit, and the tuned one stops about halfway.
        return self._cost(questions, answer_limit(questions) * 3 // 4) <= budget

    def _cost(self, questions: list[Question], steps: int) -> float:
        """For each rank, before and after training."""
        tokens = sum(len(question.prompt) + steps for question in questions) / self._world.size
        return 2 * (tokens + steps * self._step_tokens)

    def attach(self, generator: Generator) -> None:
        self._generator = generator

    def metrics(self) -> dict[str, float]:
        """The recipe's metrics, each with `eval_` before its name. A label that was never given has no precision."""
        scores: scorers.Scores = {}
        if self._metrics:
            scores = self._score(self._read(self.questions, self._ask(self.questions, answer_limit(self.questions))))
        if asked := self._general_each_time:
            scores[forgetting.METRIC] = forgetting.scores(self._read(asked, self._ask(asked, forgetting.ANSWER_TOKENS)))
        return {f"eval_{name}": e["value"] for name, column in scores.items() if (e := statistics.estimate(column))}

    def baseline(self) -> dict[str, list[Any]]:
        """The tokens of the answers before training, which checkpoints keep."""
        return self._answers(stoppable=True)

    def comparison(self, before: dict[str, list[Any]], train: Train) -> dict[str, Any] | None:
        """Has only the main metrics, since a run's status must stay small."""
        if any(isinstance(answer, str) for answer in before.get("rows", ())):
            why = "an earlier release kept the base model's answers without saying which were cut"
            events.notice(f"the run ends without a scored comparison: {why}; `tutti eval` makes one")
            return None
        # A resumed run may have another length or release, and so other questions than at its start.
        if before and before["asked"] != self._asked():
            why = "it would now ask other questions than the base model answered"
            events.notice(f"the run ends without a scored comparison: {why}; `tutti eval` makes one")
            return None
        if not before or not (after := self._answers(stoppable=False)):
            return None
        scores = {}
        for model, written in (("base", before["rows"]), ("tuned", after["rows"])):
            answers = self._read(self.questions, written)
            report.notice_unfinished(model, answers, f"{answer_limit(self.questions)} tokens")
            scores[model] = self._score(answers)
        result = report.of({model: _without_details(own) for model, own in scores.items()})
        if self.general:
            lost = forgetting.of_model(
                "tuned", train, *(self._read(self.general, own["general"]) for own in (before, after))
            )
            result["forgetting"] = [lost | {"lost": lost["lost"][:1]}]
        return result

    def _answers(self, *, stoppable: bool) -> dict[str, list[Any]]:
        if not (self.questions and self._scoring.compare):
            return {}
        events.phase("Answering held-out rows")
        try:
            return {
                "asked": self._asked(),
                "rows": self._ask(self.questions, answer_limit(self.questions), stoppable=stoppable),
                "general": self._ask(self.general, forgetting.ANSWER_TOKENS, stoppable=stoppable),
            }
        except GenerationError as error:
            events.notice(f"the run ends without a scored comparison: {error.message}")
            return {}

    def _asked(self) -> list[str]:
        """Tells one set of questions from another."""
        return [key_of([question.prompt for question in self.questions + self.general])]

    def _score(self, answers: list[Answer]) -> scorers.Scores:
        if not self._scoring.functions:
            return report.scored(self._scorers, self.questions, answers)
        # A user's function may give each rank other scores, and ranks that disagree on the best step would hang.
        scores, failure = {}, []
        try:
            scores = report.scored(self._scorers, self.questions, answers) if self._world.rank == 0 else {}
        except InputError as error:
            failure = [error.message, error.hint]
        scores, failure = self._world.gather((scores, failure))[0]
        if failure:
            raise BetweenStepsError(*failure)
        return scores

    def _ask(self, questions: list[Question], limit: int, *, stoppable: bool = True) -> list[list[int]]:
        return self._generator.write([question.prompt for question in questions], limit, stoppable=stoppable)

    def _read(self, questions: list[Question], written: list[list[int]]) -> list[Answer]:
        pairs = zip(questions, written, strict=True)
        return [question.form.read_tokens(self._tokenizer, ids, self._generator.stops) for question, ids in pairs]
