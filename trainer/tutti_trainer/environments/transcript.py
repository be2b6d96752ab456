"""The tokens of a rollout that the model does not write: its prompt, and tools' results as the template writes them."""

import json
import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tutti_trainer.data import preferences
from tutti_trainer.data.chat import stop_text, tools
from tutti_trainer.data.chat.answer import Answer, Form, form_of
from tutti_trainer.data.chat.chat_template import QUESTION, Variables
from tutti_trainer.data.chat.messages import Message
from tutti_trainer.data.chat.prompt import Prompter
from tutti_trainer.environments.hosted import Schema
from tutti_trainer.spec.errors import InputError

_CALL_MARK, _RESULT_MARK = "tutti_marks_the_call", "tutti_marks_the_result"
_OTHER_TEMPLATE = "Set chat_template to one that writes tools, such as chatml."


def variables_of(fields: dict[str, Any], schemas: list[Schema]) -> Variables:
    own = tools.decoded(preferences.keyed(fields).get("chat_template_kwargs") or {}, "chat_template_kwargs")
    return {**tools.unpadded(own), "tools": schemas or None}


class Transcriber:
    """For many threads at once, which a tokenizer by itself is not."""

    def __init__(self, prompter: Prompter, stops: Sequence[int]) -> None:
        self._prompter, self._template, self._tokenizer = prompter, prompter.template, prompter.tokenizer
        self._stops, self._lock = list(stops), threading.Lock()
        self._stop_texts = [text for text in self._tokenizer.convert_ids_to_tokens(self._stops) if text]
        self._form = form_of(self._template, self._tokenizer, stops)

    def prompt(self, messages: list[Message], variables: Variables) -> list[int]:
        with self._lock:
            return self._prompter.chat(messages, variables=variables).tokens

    def read(self, before: list[int], ids: list[int], variables: Variables) -> tuple[Answer, Form]:
        with self._lock:
            form = self._form.after_tokens(self._tokenizer, before, variables["tools"] or ())
            answer = form.read_tokens(self._tokenizer, ids, self._stops)
        # A call in Python's notation may hold a set, where a server's client would get only JSON.
        return replace(answer, calls=tuple(json.loads(json.dumps(answer.calls, default=str, skipkeys=True)))), form

    def results(self, results: list[Message], variables: Variables) -> list[int]:
        """What follows the stop token of a turn with calls, up to where the model writes again."""
        with self._lock:
            stop, text = self._after_calls(results, variables)
            # By itself the text would get the space that SentencePiece puts before a first word.
            return self._prompter.encode(stop + text)[len(self._prompter.encode(stop)) :]

    def _after_calls(self, results: list[Message], variables: Variables) -> tuple[str, str]:
        """Only the end of a made-up exchange is used, so it does not matter how a template rewrites earlier turns."""
        # Mistral's templates want ids of nine characters.
        results = [{**result, "tool_call_id": f"call{number:05}"} for number, result in enumerate(results)]
        calls = [
            {
                "id": r["tool_call_id"],
                "type": "function",
                "function": {"name": r["name"], "arguments": {"a": _CALL_MARK}},
            }
            for r in results
        ]
        # Some templates refuse a second call in a turn.
        for made in (calls, calls[:1]):
            turn = self._template.fit({"role": "assistant", "content": "", "tool_calls": made}, set())
            rest = self._template.attempt([QUESTION, turn, *results], variables, prompt=True).partition(_CALL_MARK)[2]
            call, has_stop = stop_text.cut(rest, self._stop_texts)
            if has_stop:
                stop = max((stop for stop in self._stop_texts if rest.startswith(stop, len(call))), key=len)
                return stop, rest[len(call) + len(stop) :]
        raise InputError("the chat template writes no call with its result and a stop token", _OTHER_TEMPLATE)

    def check(self, schemas: list[Schema]) -> None:
        """Tries each tool: the model must see it, a call must be read back, and a result must follow that."""
        for schema in schemas:
            name, variables = schema["function"]["name"], {"tools": [schema]}
            try:
                text = self._template.render([QUESTION], variables, prompt=True)
            except InputError as error:
                message = f"the tool {name}, with the schema {json.dumps(schema['function']):.300}: {error.message}"
                raise InputError(message, "Give its parameters simpler types.") from None
            if name not in text:
                raise InputError(f"the chat template does not show the model the tool {name}", _OTHER_TEMPLATE)
            if self._form.call_form is None:
                raise InputError("the chat template writes no calls that tutti can read", _OTHER_TEMPLATE)
            result = {"role": "tool", "name": name, "content": _RESULT_MARK}
            if _RESULT_MARK not in self._after_calls([result], variables)[1]:
                message = f"the chat template writes no result of {name} after a stop token that ends the call"
                raise InputError(message, f"{_OTHER_TEMPLATE} Or set eos_token to the token that ends a call.")
