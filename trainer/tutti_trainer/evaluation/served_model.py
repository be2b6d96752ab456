"""A model behind an OpenAI-compatible API, or a GGUF in llama.cpp, asked as its clients would ask it."""

import json
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

from tutti_trainer.data.chat import answer as answers
from tutti_trainer.data.chat.answer import Answer
from tutti_trainer.data.chat.chat_template import PLACEHOLDER
from tutti_trainer.data.chat.messages import REASONING, Message, with_image_parts
from tutti_trainer.data.images import sources
from tutti_trainer.data.images.sources import Access
from tutti_trainer.evaluation import forgetting
from tutti_trainer.evaluation.answer_store import AnswerStore, key_of
from tutti_trainer.evaluation.answerer import Answerer, Entry
from tutti_trainer.evaluation.candidates import Candidate
from tutti_trainer.evaluation.endpoint import Endpoint, EndpointError, GarbledAnswerError, in_parallel
from tutti_trainer.evaluation.questions import Question
from tutti_trainer.spec import events
from tutti_trainer.spec.config import Model
from tutti_trainer.spec.errors import InputError

_MODELS_SHOWN = 10


class ServedModel(Answerer):
    def __init__(self, candidate: Candidate, lead: Callable[[], Answerer], *, reuse: bool) -> None:
        """It asks the server at once, so that a wrong URL shows before any other model has answered."""
        super().__init__(candidate.name, candidate)
        assert candidate.endpoint
        given, self._lead = candidate.endpoint, lead
        self._is_gguf, self._url, variable = bool(given["content"]), given["url"], given["key_variable"]
        if self._is_gguf:
            self._endpoint = Endpoint(self._url.removesuffix("/v1"), "", f"llama.cpp, with {self.name},", "")
            self._model, self._root = "", "/v1"
            self._identity = [given["content"], self._endpoint.request("/props", None, lambda it: it["build_info"])]
        else:
            hint = f"Check the URL, the model's name after its #, and the key in {variable}."
            self._endpoint, self._root = Endpoint(self._url, variable, f"the server at {self._url}", hint), ""
            self._model = given["model"] or only_model(self._endpoint, self._url)
            self._identity = [self._url, self._model]
        self._reuses = reuse or self._is_gguf

    @cached_property
    def _store(self) -> AnswerStore:
        """Nothing that a server says proves that its weights are the same, so only the user can say so."""
        path = self.candidate.folder / f"served-{key_of(self._identity)[:12]}.jsonl"
        return AnswerStore(path, afresh=not self._reuses)

    def general_questions(self, count: int) -> list[Question]:
        return forgetting.as_messages(count)

    def _prompt(self, question: Question) -> dict[str, Any]:
        messages = question.messages or self._as_message(question.prompt_text)
        if not messages:
            return {"prompt": question.prompt_text}
        recipe = self.candidate.recipe
        access = Access.of_rows(recipe.data.image_urls)
        messages = with_image_parts(messages, lambda source: sources.data_uri(sources.read(source, access)))
        return chat_body(messages, question.template_args, recipe.model, is_chat_row=bool(question.messages))

    def _as_message(self, prompt: str) -> list[Message]:
        """For a row that is no chat: the message around which the saved template writes this prompt, if there is one.

        Plain text is the last resort: some servers refuse it, and others put their template around it once more.
        """
        opening, cue = self._frame
        if not (prompt.startswith(opening) and prompt.endswith(cue)):
            return []
        return [{"role": "user", "content": prompt.removeprefix(opening).removesuffix(cue)}]

    @cached_property
    def _frame(self) -> tuple[str, str]:
        """What that template writes before and after a message. A URL's cannot be seen, so the lead's stands for it."""
        teller = self if self._is_gguf else self._lead()
        if not (self._is_gguf or teller.candidate.has_record):
            return "", ""
        opening, _, cue = teller.prompt_text([{"role": "user", "content": PLACEHOLDER}]).partition(PLACEHOLDER)
        # That space is the one that SentencePiece puts before a text's first word.
        return opening.removeprefix(" "), cue

    def prompt_text(self, messages: list[Message]) -> str:
        return self._endpoint.request("/apply-template", {"messages": messages}, lambda it: str(it["prompt"]))

    def _ask(self, questions: list[Question], limit: int) -> Iterator[tuple[int, Entry]]:
        garbled = 0
        # Finding the template may ask the server, which is not for threads to do.
        for question in questions:
            if not question.messages:
                self._prompt(question)

        def ask(number: int) -> Entry:
            try:
                question = questions[number]
                return self._request(self._prompt(question), limit, of_chat_row=bool(question.messages))
            except GarbledAnswerError:
                return {"answer": Answer(cut=True).to_json(), "garbled": True}
            except EndpointError as error:
                raise EndpointError(f"{questions[number].where}: {error.message}", error.hint) from None

        try:
            for number, entry in in_parallel(ask, range(len(questions))):
                garbled += "garbled" in entry
                yield number, entry
        except EndpointError as error:
            raise EndpointError(error.message, f"{error.hint} {self._what_is_kept()}".strip()) from None
        if garbled:
            events.notice(f"{self.name}: llama.cpp could not read {garbled} of its own answers, which count as cut")

    def _what_is_kept(self) -> str:
        if not (kept := len(self._store.entries)):
            return ""
        flag = "" if self._reuses else " with --reuse-answers, if the server still has the same model"
        return f"Its {kept:,} answers so far are kept: to go on from them, run the same command{flag}."

    def _request(self, prompt: dict[str, Any], limit: int, *, of_chat_row: bool) -> Entry:
        is_chat = "messages" in prompt

        def read(reply: Any) -> Entry:
            choice = reply["choices"][0]
            message = choice["message"] if is_chat else {"content": choice["text"]}
            if of_chat_row and isinstance(message.get("content"), str):
                # Servers pass on the space that Llama 2's and Mistral's templates write before an answer.
                # After plain text, a first space is the answer's own.
                message["content"] = message["content"].removeprefix(" ")
            return {"answer": answers.of_message(message, choice.get("finish_reason")).to_json()}

        body = {"model": self._model, **prompt, "max_tokens": limit, "temperature": 0}
        if self._is_gguf:
            # llama.cpp b9222 aborts when a model with recurrent layers is given a prompt that its cache holds whole.
            body["cache_prompt"] = False
        return self._endpoint.request(self._root + ("/chat/completions" if is_chat else "/completions"), body, read)

    def _read(self, question: Question, entry: Entry) -> Answer:
        return Answer.from_json(entry["answer"])


def only_model(endpoint: Endpoint, url: str) -> str:
    names = endpoint.request("/models", None, lambda listed: [str(it["id"]) for it in listed["data"]])
    # `tutti serve` lists a model's base beside it.
    tuned = [name for name in names if not (name.endswith("-base") and name.removesuffix("-base") in names)]
    if len(tuned) != 1:
        message = f"the server at {url} has {len(names)} models: {', '.join(names[:_MODELS_SHOWN])}"
        raise InputError(message.rstrip(": "), f"Name one after the URL, as in {url}#NAME.")
    return tuned[0]


def chat_body(
    messages: list[Message], template_args: Mapping[str, Any], model: Model, *, is_chat_row: bool = True
) -> dict[str, Any]:
    """A request's fields for a chat, with the recipe's system prompt and template variables."""
    if is_chat_row and model.system_prompt and messages[0]["role"] not in ("system", "developer"):
        messages = [{"role": "system", "content": model.system_prompt}, *messages]
    variables = {**(model.chat_template_kwargs or {}), **template_args}
    optional = {"tools": variables.pop("tools", None), "chat_template_kwargs": variables}
    return {"messages": _for_the_api(messages), **{name: value for name, value in optional.items() if value}}


def _for_the_api(messages: list[Message]) -> list[Message]:
    """OpenAI's API wants arguments as text, and an id that ties each result to its call. Rows need have neither."""
    sent, unanswered, count = [], list[str](), 0
    for message in messages:
        own = {key: message[key] for key in ("role", "content", "name", "tool_call_id", REASONING) if key in message}
        for call in message.get("tool_calls", ()):
            count += 1
            function = call["function"]
            arguments = function["arguments"]
            text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
            # Mistral's templates want nine letters and digits.
            unanswered.append(call.get("id") or f"call{count:05}")
            listed = {
                "id": unanswered[-1],
                "type": "function",
                "function": {"name": function["name"], "arguments": text},
            }
            own.setdefault("tool_calls", []).append(listed)
        if own["role"] == "tool" and unanswered:
            own.setdefault("tool_call_id", unanswered[0])
            unanswered = [call for call in unanswered if call != own["tool_call_id"]]
        sent.append(own)
    return sent
