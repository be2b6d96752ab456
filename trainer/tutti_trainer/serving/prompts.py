"""Turns a request into a prompt as training did, and says in which form the answer will come."""

import functools
import threading
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

from tutti_trainer.data.chat import calls
from tutti_trainer.data.chat import tools as tool_data
from tutti_trainer.data.chat.answer import Form
from tutti_trainer.data.chat.prompt import ToolsDroppedError
from tutti_trainer.serving import fields, grammar
from tutti_trainer.serving.gate import NO_TOOLS, RefusedError
from tutti_trainer.serving.loader import Served
from tutti_trainer.spec.errors import InputError

_PIECE_CHARACTERS = 1 << 14
# More tokens than a cut within a word or a special token adds.
_TOKENS_PER_CUT = 64
_ONE_LONG_PROMPT = threading.Lock()
# A small file may decode to hundreds of megabytes.
_FEW_WITH_IMAGES = threading.Semaphore(2)


@dataclass(frozen=True)
class Prompt:
    """A plain completion has no `form`."""

    tokens: list[int]
    grammar: grammar.Grammar | None
    form: Form | None = None


def _invalid(message: str) -> RefusedError:
    return RefusedError(400, "invalid_value", message)


def too_long(model: Served, length: int | str) -> RefusedError:
    message = f"The prompt has {length} tokens, and this model reads {model.context}, answer included."
    return RefusedError(400, "context_length_exceeded", message)


def _tokens(model: Served, text: str) -> list[int]:
    """A tokenizer takes some hundred bytes for each character, so a long text is first counted in pieces."""
    if len(text) <= _PIECE_CHARACTERS:
        return model.prompter.encode(text)
    least = 0
    for start in range(0, len(text), _PIECE_CHARACTERS):
        least += max(0, len(model.prompter.encode(text[start : start + _PIECE_CHARACTERS])) - _TOKENS_PER_CUT)
        if least >= model.context:
            raise too_long(model, f"at least {least}")
    with _ONE_LONG_PROMPT:
        return model.prompter.encode(text)


def of_completion(model: Served, request: fields.Completion) -> Prompt:
    schema, vocabulary = request.answer_schema(), model.vocabulary
    rules = None if schema is None else grammar.Grammar(vocabulary, grammar.of_answer(vocabulary, "", schema))
    if isinstance(request.prompt, str):
        return Prompt(_tokens(model, model.prompter.start(request.prompt) + request.prompt), rules)
    if max(request.prompt) >= model.vocabulary.size:
        raise _invalid(f"`prompt` has the token {max(request.prompt)}; this model has {model.vocabulary.size} tokens.")
    return Prompt(request.prompt, rules)


def of_chat(model: Served, request: fields.Chat) -> Prompt:
    if not model.tokenizer.chat_template:
        raise RefusedError(400, "no_chat_template", "This model has no chat template. Use /v1/completions.")
    messages = [message.model_dump(exclude_none=True) for message in request.messages]
    has_images = any(part["type"] != "text" for message in messages for part in message["content"])
    try:
        tools = [] if request.tool_choice == "none" else tool_data.read_tools(request.tools, False, set())
        with _FEW_WITH_IMAGES if has_images else nullcontext():
            text, images = model.prompter.written(messages, tools, dict(request.chat_template_kwargs.items()))
        tokens = model.prompter.tokenised(text, images, functools.partial(_tokens, model)).for_decoder()
    except ToolsDroppedError:
        raise RefusedError(400, "unsupported_parameter", NO_TOOLS) from None
    except InputError as error:
        raise _invalid(f"{error.message}. {error.hint if has_images else ''}".strip()) from None
    form = model.form.after(text, tools)
    lark, schema = "", request.answer_schema()
    if forced := _forced(request, tools):
        call_form = form.call_form if isinstance(form.call_form, calls.JsonCalls) else calls.PLAIN
        form, lark = replace(form, call_form=call_form), grammar.of_call(model.vocabulary, call_form, forced)
    elif schema is not None:
        form, lark = replace(form, call_form=None), grammar.of_answer(model.vocabulary, form.lead, schema)
    rules = grammar.Grammar(model.vocabulary, lark, form.thought_closing if form.opened else "") if lark else None
    return Prompt(tokens, rules, form)


def _forced(request: fields.Chat, tools: calls.Tools) -> list[dict[str, Any]]:
    """The functions of which the model must call one."""
    if request.tool_choice in ("auto", "none"):
        return []
    functions = [tool["function"] for tool in tools if isinstance(tool.get("function"), dict)]
    functions = [function for function in functions if isinstance(function.get("name"), str)]
    if isinstance(request.tool_choice, fields.NamedTool):
        functions = [function for function in functions if function["name"] == request.tool_choice.function.name]
    if not functions:
        raise _invalid("`tool_choice` asks for a function that is not among `tools`.")
    if not all(isinstance(function.get("parameters") or {}, dict) for function in functions):
        raise _invalid("A function's `parameters` must be a JSON schema.")
    return functions
