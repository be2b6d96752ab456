"""A user's tools and environments, in TRL's signatures, as a worker process holds them."""

import asyncio
import functools
import inspect
import math
import pickle
import random
import sys
import zlib
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tutti_trainer.spec import fast_start, user_code
from tutti_trainer.spec.config import Toolset
from tutti_trainer.spec.errors import InputError
from tutti_trainer.spec.user_code import Loaded

Call = dict[str, Any]
Schema = dict[str, Any]

_DOCUMENT = "Give each parameter a type hint, and describe it under Args: in a Google-style docstring."


class Offer(NamedTuple):
    """What a rollout in one environment is given. `reward` is the name under which the environment's own is logged."""

    schemas: list[Schema]
    asynchronous: set[str]
    reward: str = ""


@dataclass(frozen=True)
class Result:
    """`text` is for the model. `failure` is for the user, and empty if the call has succeeded."""

    text: str
    failure: str = ""
    cut: bool = False
    # Whether the environment has declared the episode over.
    done: bool = False


class FullError(Exception):
    """A server has no session free."""


class ServerError(Exception):
    """Nothing further can be done in an environment."""


def failed(message: str, failure: str = "") -> Result:
    """In the words that TRL gives the model."""
    return Result(str({"error": message}), failure or message)


def timed_out(name: str, seconds: float) -> Result:
    return failed(f"{name} did not answer within {seconds:g} s")


class Served:
    """An environment on a server, which has its own list of tools."""

    done = False

    def schemas(self) -> list[Schema]:
        raise NotImplementedError

    def call(self, name: str, /, **arguments: Any) -> str:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError


class Host:
    """Each public method is a request that a rank can make."""

    def __init__(self, settings: Toolset, served: Callable[[], Served]) -> None:
        self._settings, self._loop = settings, asyncio.Runner()
        self._code = [user_code.load(tool, "...", check=False) for tool in settings.tools or []]
        self._plain = [code.function for code in self._code]
        self._factories: dict[str, Callable[[], Any]] = {"": served} if settings.environment_url else {}
        self._factory_code: Loaded | None = None
        if settings.environment:
            self._factory_code = user_code.load(settings.environment, user_code.FACTORY, check=False)
            factory: Any = self._factory_code.function
            self._factories = dict(factory) if isinstance(factory, Mapping) else {"": factory}
        self._made: dict[str, Any] = {}
        self._environment: Any = None
        self._tools: dict[str, Callable[..., Any]] = {}

    def offers(self) -> dict[str, Offer]:
        """By the name that a row's column `environment` has, or by "" if there is no choice."""
        return {name: self._offer(name) for name in self._factories or [""]}

    def _offer(self, name: str) -> Offer:
        source = self._factory_code or self._settings.environment_url
        try:
            self.choose(name)
            served = self._environment.schemas() if isinstance(self._environment, Served) else []
        except (InputError, FullError):
            raise
        except (Exception, SystemExit) as error:
            raise InputError(f"environment_factory: {source} failed with {self._described(error)}") from None
        environment = self._environment
        if environment is not None and not callable(getattr(environment, "reset", None)):
            raise InputError(f"environment_factory: {source} has no method reset", "Write def reset(self, **row).")
        functions = self._plain + _methods(environment)
        schemas = [*map(_schema, functions), *served]
        names = [schema["function"]["name"] for schema in schemas]
        if twice := sorted(name for name in names if names.count(name) > 1):
            raise InputError(f"two tools are named {twice[0]}", "Rename one.")
        reward = type(environment).__name__ if hasattr(environment, "get_reward") else ""
        return Offer(schemas, {f.__name__ for f in functions if inspect.iscoroutinefunction(f)}, reward)

    def choose(self, name: str) -> None:
        """An environment is made once, and reset for each rollout."""
        if self._factories and name not in self._made:
            self._made[name] = self._run(self._factory_code, self._factories[name])
        self._environment = self._made.get(name)
        self._tools = {getattr(f, "__name__", ""): f for f in self._plain + _methods(self._environment)}

    def reset(self, name: str, row: dict[str, Any], group_seed: list[int], seed: list[int]) -> Result:
        """A group's rollouts are compared with each other, so a task that is drawn at random is the same for all."""
        try:
            self.choose(name)
            _seed(group_seed)
            text = None if self._environment is None else self._run(self._factory_code, self._environment.reset, **row)
            if isinstance(self._environment, Served):
                self._tools |= {
                    schema["function"]["name"]: functools.partial(self._environment.call, schema["function"]["name"])
                    for schema in self._environment.schemas()
                }
            if not isinstance(text, str | list | None):
                raise TypeError(f"it returned {text!r:.60}, and not text or None")
            _seed(seed)
            return Result(_text(text or ""))
        except FullError:
            raise
        except (Exception, SystemExit) as error:
            return failed(str(error), f"reset raised {self._described(error)}")

    def call(self, calls: list[Call]) -> list[Result]:
        """One call, or several of asynchronous tools, which run side by side."""
        if inspect.iscoroutinefunction(self._tools.get(calls[0]["name"])):
            return self._loop.run(self._side_by_side(calls))
        (call,) = calls
        try:
            return [self._result(self._run(self._code_of(call), self._bound(call)))]
        except ServerError:
            raise
        except BaseException as error:
            return [self._failure(call, error)]

    async def _side_by_side(self, calls: list[Call]) -> list[Result]:
        async def one(call: Call) -> Result:
            limit = asyncio.timeout(self._settings.timeout)
            try:
                async with limit:
                    return self._result(await self._bound(call)())
            except BaseException as error:
                is_late = limit.expired()
                return timed_out(call["name"], self._settings.timeout) if is_late else self._failure(call, error)

        with ExitStack() as stack:
            if code := self._code_of(calls[0]):
                stack.enter_context(code.running())
            return await asyncio.gather(*map(one, calls))

    def _bound(self, call: Call) -> Callable[[], Any]:
        if call["name"] not in self._tools:
            raise ValueError(f"Tool {call['name']} not found.")
        if not isinstance(call["arguments"], dict):
            raise TypeError("The arguments must be an object.")
        return functools.partial(self._tools[call["name"]], **call["arguments"])

    def _code_of(self, call: Call) -> Loaded | None:
        function = self._tools.get(call["name"])
        return next((code for code in self._code if code.function is function), self._factory_code)

    def _run(self, code: Loaded | None, function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
        with ExitStack() as stack:
            if code:
                stack.enter_context(code.running())
            result = function(*arguments, **named)
            return self._loop.run(result) if inspect.iscoroutine(result) else result

    def _result(self, value: Any) -> Result:
        text, cut = self._limited(_text(value))
        return Result(text, cut=cut, done=isinstance(self._environment, Served) and self._environment.done)

    def _failure(self, call: Call, error: BaseException) -> Result:
        message, cut = self._limited(str(error))
        described = self._limited(self._described(error, self._code_of(call)))[0]
        return replace(failed(message, f"{call['name']:.80} raised {described}"), cut=cut)

    def _limited(self, text: str) -> tuple[str, bool]:
        more = len(text) - self._settings.max_result
        kept = _encodable(text[: self._settings.max_result])
        return (f"{kept}\n[{more} more characters were cut]", True) if more > 0 else (kept, False)

    def _described(self, error: BaseException, code: Loaded | None = None) -> str:
        code = code or self._factory_code
        return _encodable(code.described(error) if code else f"{type(error).__name__}: {error}")

    def finish(self) -> tuple[float | None, str]:
        """The environment's own reward, and why there is none if it has failed."""
        environment = self._environment
        if isinstance(environment, Served):
            environment.close()
        try:
            value = (
                self._run(self._factory_code, environment.get_reward) if hasattr(environment, "get_reward") else None
            )
            if value is not None and (isinstance(value, str) or not math.isfinite(value)):
                return None, f"get_reward returned {value!r:.60}"
        except (Exception, SystemExit) as error:
            return None, f"get_reward raised {self._described(error)}"
        return None if value is None else float(value), ""

    def look(self, path: tuple[str, ...], call: tuple[Any, Any] | None) -> bytes | None:
        """An attribute of the environment, or the result of calling it, pickled. None for what must stay here."""
        value = functools.reduce(getattr, path, self._environment)
        if call is not None:
            return pickle.dumps(self._run(self._factory_code, value, *call[0], **call[1]))
        if not inspect.isroutine(value):
            with suppress(Exception):
                return pickle.dumps(value)
        return None


def _methods(environment: Any) -> list[Callable[..., Any]]:
    """In the order of their names, as in TRL. No property is evaluated: before a reset it may fail."""
    if environment is None or isinstance(environment, Served):
        return []
    names = [
        name
        for name, member in inspect.getmembers_static(environment)
        if not (name.startswith("_") or name in ("reset", "get_reward"))
        and not isinstance(member, property | functools.cached_property)
    ]
    return [member for name in names if inspect.ismethod(member := getattr(environment, name, None))]


def _schema(function: Callable[..., Any]) -> Schema:
    fast_start.import_transformers_without_torch()
    from transformers.utils import get_json_schema

    try:
        return dict(get_json_schema(function))
    except Exception as error:
        name = getattr(function, "__qualname__", function)
        hint = _DOCUMENT + (" A method that is no tool needs a leading underscore." * inspect.ismethod(function))
        raise InputError(f"the tool {name} has no schema: {error}", hint) from None


def _text(value: Any) -> str:
    """A list of content parts gives their text."""
    is_parts = isinstance(value, list) and all(isinstance(part, dict) and "type" in part for part in value)
    kinds = {str(part["type"]) for part in value} if is_parts else set()
    if kinds & {"image", "image_url", "video", "audio"}:
        raise TypeError("only text can be given to the model")
    return _encodable("".join(part["text"] for part in value) if kinds == {"text"} else str(value))


def _encodable(text: str) -> str:
    """A file's name, or JSON, may hold half of a surrogate pair, which no tokenizer takes."""
    return text.encode(errors="replace").decode()


def _seed(seed: list[int]) -> None:
    number = zlib.crc32(repr(seed).encode())
    random.seed(number)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(number)
