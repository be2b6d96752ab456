"""Loads rewards, and calls them as TRL does. One that fails is named, with the row on which it does."""

import asyncio
import copy
import importlib
import inspect
import math
import numbers
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import Any

from tutti_trainer.data import preferences
from tutti_trainer.data.chat.answer import Answer, Form
from tutti_trainer.evaluation import built_in_rewards, scorers
from tutti_trainer.evaluation.questions import Question
from tutti_trainer.spec import exits, heartbeat, user_code
from tutti_trainer.spec.config import Function, Reward
from tutti_trainer.spec.errors import InputError
from tutti_trainer.spec.user_code import Loaded

ROWS_REHEARSED = 4
_PARAMETERS = "completions, **kwargs"
_MEND = "Mend the function; it may return None for such a row."


@dataclass(frozen=True)
class Attempt:
    """One completion of a row. `fields` has the prompt as text or as messages, and `form` has read the answer."""

    where: str
    fields: dict[str, Any]
    answer: Answer
    form: Form = field(default_factory=Form)
    # With tools, `answer` is the last turn. These are all turns and results, the environment, and its own reward.
    messages: list[dict[str, Any]] | None = None
    environment: Any = None
    own_rewards: dict[str, float | None] = field(default_factory=dict)


@dataclass
class Scores:
    """For each attempt, each reward or None; and what the functions have logged."""

    values: list[list[float | None]] = field(default_factory=list)
    logged: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))

    def extend(self, other: "Scores") -> None:
        self.values += other.values
        for name, values in other.logged.items():
            self.logged[name] += values


class Rewards:
    def __init__(
        self, specs: list[Reward], device: Any, *, trust_remote_code: bool, of_environments: Sequence[str] = ()
    ) -> None:
        """`of_environments` names the rewards that attempts bring along, which have a weight of 1."""
        self._functions = [_load(spec, device, trust_remote_code) for spec in specs]
        self._functions += [Loaded("", name, _Brought(name)) for name in of_environments]
        self.specs = [*specs, *(Reward(name=name, weight=1) for name in of_environments)]
        self.names = [spec.name for spec in self.specs]
        if not self.specs:
            raise InputError("nothing gives a reward", "Set reward_funcs, or give the environment a get_reward.")
        # One event loop for all calls, since an async reward may keep a client that is bound to it.
        self._loop = asyncio.Runner()

    def total(self, values: list[float | None]) -> float | None:
        """None if no reward applies."""
        given = [spec.weight * value for spec, value in zip(self.specs, values, strict=True) if value is not None]
        return sum(given) if given else None

    def by_name(self, values: list[float | None]) -> dict[str, float | None]:
        """For a report: the total, and each reward if there are several."""
        each = {f"rewards/{name}/mean": value for name, value in zip(self.names, values, strict=True)}
        return {"reward": self.total(values), **(each if len(each) > 1 else {})}

    def score(self, attempts: list[Attempt], step: int = 0, total_steps: int = 0, *, models: bool = True) -> Scores:
        scores, columns = Scores(), []
        extras = {
            "trainer_state": SimpleNamespace(global_step=step, max_steps=total_steps),
            "log_metric": lambda name, value: scores.logged[str(name)].append(float(value)),
            "log_extra": lambda *_, **__: None,
        }
        for spec, function in zip(self.specs, self._functions, strict=True):
            heartbeat.beat(steady=False)
            skipped = not attempts or (spec.model and not models)
            columns.append([None] * len(attempts) if skipped else self._column(spec, function, attempts, extras))
        scores.values = [list(row) for row in zip(*columns, strict=True)]
        return scores

    def _call(self, code: Loaded, attempts: list[Attempt], extras: dict[str, Any]) -> Any:
        function = code.function
        # A function may change what it is given.
        rows = [copy.deepcopy(attempt.fields) for attempt in attempts]
        names = {name for row in rows for name in row} - {"prompt", "completion"}
        arguments = {name: [row.get(name) for row in rows] for name in names} | extras
        arguments["prompts"] = [row["prompt"] for row in rows]
        arguments["completion_ids"] = [list(attempt.answer.ids) for attempt in attempts]
        arguments["completions"] = [_completion(attempt) for attempt in attempts]
        arguments["parsed_completions"] = [_parsed(attempt.answer) for attempt in attempts]
        if attempts[0].environment is not None:
            arguments["environments"] = [attempt.environment for attempt in attempts]
        if getattr(function, "__module__", "") == built_in_rewards.__name__:
            arguments["answers"] = [attempt.answer for attempt in attempts]
        if isinstance(function, _Metric | _Brought):
            return function(attempts)
        with code.running():
            result = function(**_accepted(function, arguments))
            return self._loop.run(result) if inspect.iscoroutine(result) else result

    def _column(
        self, spec: Reward, function: Loaded, attempts: list[Attempt], extras: dict[str, Any]
    ) -> list[float | None]:
        try:
            result = self._call(function, attempts, extras)
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            where = self._culprit(function, attempts, extras) or f"{attempts[0].where}, or a row sampled with it"
            message = f"{where}: the reward {spec.name} raised {function.described(error)}"
            raise InputError(message, _MEND) from None
        values = result.tolist() if hasattr(result, "tolist") else result
        if not isinstance(values, list | tuple) or len(values) != len(attempts):
            message = (
                f"{attempts[0].where}: the reward {spec.name} returned {values!r:.60} for {len(attempts)} completions"
            )
            raise InputError(message, "Return a list with a number or None for each.")
        values = [value.item() if hasattr(value, "item") else value for value in values]
        for attempt, value in zip(attempts, values, strict=True):
            if value is not None and not (isinstance(value, numbers.Real) and math.isfinite(value)):
                given = attempt.answer.text
                message = f"{attempt.where}: the reward {spec.name} returned {value!r:.60} for {given!r:.80}"
                raise InputError(message, "Return a finite number, or None where the reward does not apply.")
        return [None if value is None else float(value) for value in values]

    def _culprit(self, function: Loaded, attempts: list[Attempt], extras: dict[str, Any]) -> str:
        """The first row on which the function fails by itself."""
        for where in dict.fromkeys(attempt.where for attempt in attempts):
            try:
                self._call(function, [attempt for attempt in attempts if attempt.where == where], extras)
            except (Exception, SystemExit):
                return where
        return ""

    def rehearse(self, rows: list[tuple[str, dict[str, Any]]], tokenizer: Any) -> None:
        """Tries the functions on made-up completions, before any weights load."""
        attempts = [
            Attempt(where, fields, with_tokens(Form().read(text), tokenizer))
            for where, fields in rows
            for text in (preferences.reference_of(fields) or "The answer is 42.", "I do not know.")
        ]
        self.score(attempts, models=False)


def with_tokens(answer: Answer, tokenizer: Any) -> Answer:
    """Gives an answer that came as text the `completion_ids` that a reward may ask for."""
    if answer.ids:
        return answer
    stop = [] if answer.cut else [tokenizer.eos_token_id]
    return replace(answer, ids=(*tokenizer.encode(answer.written, add_special_tokens=False), *stop))


def _completion(attempt: Attempt) -> str | list[dict[str, str]]:
    """Rewards that are written for TRL look for a thought's tags in the content."""
    if attempt.messages is not None:
        return copy.deepcopy(attempt.messages)
    text = attempt.answer.written
    return text if isinstance(attempt.fields["prompt"], str) else [{"role": "assistant", "content": text}]


def _parsed(answer: Answer) -> dict[str, Any]:
    marks = {"cut": answer.cut, "unfinished_thought": answer.unfinished_thought}
    return {"reasoning_content": "", "tool_calls": [], **copy.deepcopy(answer.message()), **marks}


def _accepted(function: Callable[..., Any], arguments: dict[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(function).parameters
    if any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values()):
        return arguments
    return {name: value for name, value in arguments.items() if name in parameters}


@dataclass(frozen=True)
class _Brought:
    name: str

    def __call__(self, attempts: list[Attempt]) -> list[float | None]:
        return [attempt.own_rewards.get(self.name) for attempt in attempts]


class _Metric:
    """A metric of `tutti eval`, whose first column is the reward."""

    def __init__(self, scorer: scorers.Scorer, name: str, *, needs_reference: bool) -> None:
        self._scorer, self._name, self._needs_reference = scorer, name, needs_reference

    def __call__(self, attempts: list[Attempt]) -> list[float | None]:
        questions = []
        for attempt in attempts:
            expected = preferences.reference_of(attempt.fields)
            if expected is None and self._needs_reference:
                hint = f"Put it in one of the columns {', '.join(preferences.REFERENCES)}."
                raise InputError(f"{attempt.where}: the reward {self._name} needs the right answer", hint)
            # A column's text follows no prompt.
            form = replace(attempt.form, opened=None)
            questions.append(Question(attempt.where, attempt.fields, "", [], expected, form=form))
        return next(iter(self._scorer(questions, [attempt.answer for attempt in attempts]).values()))


def _load(spec: Reward, device: Any, trust_remote_code: bool) -> Loaded:
    if spec.model:
        from tutti_trainer.evaluation.reward_model import RewardModel

        return Loaded("", spec.name, RewardModel(spec.model, device, trust_remote_code=trust_remote_code))
    if spec.file:
        code = user_code.load(Function(file=spec.file, name=spec.function), _PARAMETERS, check=False)
    elif spec.module:
        code = Loaded(spec.module, spec.function, _installed(spec))
    elif spec.name in scorers.BUILT_IN:
        return Loaded("", spec.name, _Metric(scorers.named(spec.name), spec.name, needs_reference=spec.name != "json"))
    else:
        return Loaded("", spec.name, getattr(built_in_rewards, spec.name))
    if next(iter(inspect.signature(code.function).parameters), "") == "prediction":
        return code.calling(_Metric(scorers.of_function(code), spec.name, needs_reference=False))
    return code


def _installed(spec: Reward) -> Callable[..., Any]:
    try:
        with exits.as_exceptions():
            module = importlib.import_module(spec.module)
    except (ImportError, SystemExit) as error:
        hint = f"Put {spec.module.replace('.', '/')}.py beside the recipe, or name its package in tutti.packages."
        raise InputError(f"reward_funcs: {spec.module} cannot be imported: {error}", hint) from None
    return user_code.function_in(module, spec.module, spec.function, _PARAMETERS)
