"""A model's chat template: renders messages, and learns by trial in which form it wants them."""

import json
import re
from typing import Any

import jinja2

from tutti_trainer.data.chat.messages import IMAGE, IMAGES, REASONING, REASONING_KEYS, TRAINS, Message
from tutti_trainer.data.notes import Note
from tutti_trainer.spec.errors import InputError

Span = tuple[int, int]
Variables = dict[str, Any]

# Private-use characters: no data has them, and no template trims or splits them.
PLACEHOLDER = "\ue000\ue001"
QUESTION: Message = {"role": "user", "content": "?"}

_EXCHANGE: list[Message] = [QUESTION, {"role": "assistant", "content": PLACEHOLDER}]
_GENERATION_TAG = re.compile(r"\{%-?\s*generation\s*-?%\}")
_INLINE_THOUGHT = re.compile(r"\s*<think>(.*?)</think>\s*", re.DOTALL)
_REFITTED = Note("", change="inline reasoning and the developer role now take the form that the template reads")


class ImagesRefusedError(InputError):
    def __init__(self) -> None:
        super().__init__("the messages hold an image, which this command or objective does not take", "Remove it.")


def _in_parts(message: Message) -> Message:
    """As processors give a message to a template."""
    parts: list[Message] = []
    for text in message["content"].split(IMAGE):
        parts += [{"type": "image"}, {"type": "text", "text": text}] if text else [{"type": "image"}]
    return {**message, "content": parts[1:] or [{"type": "text", "text": ""}]}


def special_tokens(tokenizer: Any) -> list[str]:
    """Longest first, so that a search finds whole tokens."""
    added = {token.content for token in tokenizer.added_tokens_decoder.values() if token.special}
    return sorted(added | {tokenizer.eos_token}, key=lambda token: (-len(token), token))


def _call(arguments: Any) -> Message:
    function = {"name": "probe_function", "arguments": arguments}
    # Mistral's templates want ids of nine characters.
    call = {"id": "probe0001", "type": "function", "function": function}
    return {"role": "assistant", "content": "", "tool_calls": [call]}


class ChatTemplate:
    """`template` stands in for the tokenizer's own. Either may be several by name.

    Runs that were stored without `as_served` trained some answers after another prompt than a server gives. Their rows
    must keep those tokens, by which `tutti eval` finds the ones that were held out.
    """

    def __init__(self, tokenizer: Any, template: Any = None, *, as_served: bool = True) -> None:
        from transformers.utils import chat_template_utils

        # These are apply_chat_template's own sandbox and variables. It would copy the messages twice on each call.
        self._library = chat_template_utils
        self.as_served = as_served
        self._variables: Variables = {"tools": None, "documents": None, **tokenizer.special_tokens_map}
        template = template or tokenizer.chat_template
        by_name: dict[str, str] = template if isinstance(template, dict) else {"default": template}
        if "default" not in by_name:
            raise InputError(f"of the chat templates {', '.join(by_name)} none is the default", "Set chat_template.")
        self._plain, self._with_tools = by_name["default"], by_name.get("tool_use", by_name["default"])
        self.source = self._plain + " " + self._with_tools
        self._words = set(re.findall(r"\w+", self.source))
        self.has_tags = bool(_GENERATION_TAG.search(self._plain + self._with_tools))
        self.special = re.compile("|".join(map(re.escape, special_tokens(tokenizer))))

        # What stands for an image in a message's text, once `write_images` is called. IMAGE makes it a part.
        self._image, self._only_parts = "", False
        if PLACEHOLDER not in self.attempt(_EXCHANGE):
            self._only_parts = True
            self._only_parts = PLACEHOLDER in self.attempt(_EXCHANGE)

        after = self.attempt(_EXCHANGE).partition(PLACEHOLDER)[2]
        found = self.special.search(after)
        # The token that ends a turn is often not the tokenizer's EOS. A template without one gets that as `closing`.
        self.terminator: str = found.group() if found else tokenizer.eos_token
        self.closing: str = "" if found else tokenizer.eos_token
        # What the template writes after the model has stopped, such as a newline. An end-of-turn marker that is no
        # special token is still the model's to write.
        self.trailer = after[found.end() if found else len(after.rstrip()) if as_served else 0 :]

        as_object = self.attempt([QUESTION, _call({"probe_key": "probe_value"})])
        as_text = self.attempt([QUESTION, _call('{"probe_key": "probe_value"}')])
        self.writes_calls = "probe_function" in as_object + as_text
        takes_objects = "probe_value" in as_object and "{'probe_key': " not in as_object
        self._arguments_as_text = not takes_objects and "probe_value" in as_text
        self._lifts_thoughts = {
            False: self._needs_thought_lifted({"role": "assistant", "content": "!"}),
            True: self._needs_thought_lifted(_call("{}" if self._arguments_as_text else {})),
        }
        self._knows_developer = PLACEHOLDER in self.attempt([{"role": "developer", "content": PLACEHOLDER}, QUESTION])
        # In gpt-oss's format the prompt ends inside a header, and a tool call continues it with its recipient.
        stops_inside = self.attempt([QUESTION], prompt=True)[-1:].isalpha()
        self.calls_share_header = stops_inside and as_object.endswith("<|call|>")

    def check_writes_answers(self) -> None:
        """Training needs that. Prompting does not."""
        if PLACEHOLDER not in self.render(_EXCHANGE, {}):
            raise InputError("the chat template leaves out the assistant's words", "Set chat_template_path.")

    def write_images(self, placeholder: str, written: str) -> None:
        """Lets messages have images. If the template does not write `placeholder` for one, its text gets `written`."""
        if not self._image:
            self._image = IMAGE
            text = self.attempt([{"role": "user", "content": IMAGE + PLACEHOLDER}])
            self._image = IMAGE if text.count(placeholder) == 1 and PLACEHOLDER in text else written

    def _as_given(self, messages: list[Message]) -> list[Message]:
        if not (self._only_parts or any(IMAGE in message["content"] for message in messages)):
            return messages
        if self._image != IMAGE:
            if not self._image and any(IMAGE in message["content"] for message in messages):
                raise ImagesRefusedError
            messages = [{**message, "content": message["content"].replace(IMAGE, self._image)} for message in messages]
        return [_in_parts(m) if self._only_parts or IMAGE in m["content"] else m for m in messages]

    def mentions(self, name: str) -> bool:
        return name in self._words

    def _source(self, variables: Variables) -> str:
        return self._with_tools if variables.get("tools") else self._plain

    def render(self, messages: list[Message], variables: Variables, *, prompt: bool = False) -> str:
        messages = self._as_given(messages)
        try:
            template = self._library._compile_jinja_template(self._source(variables))
            return str(template.render(self._variables | variables, messages=messages, add_generation_prompt=prompt))
        except (jinja2.TemplateError, TypeError, ValueError, LookupError, ArithmeticError) as error:
            raise InputError(f"the chat template fails: {error}") from None

    def attempt(self, messages: list[Message], variables: Variables | None = None, *, prompt: bool = False) -> str:
        """Renders messages that the template is free to refuse, which gives no text."""
        try:
            return self.render(messages, variables or {}, prompt=prompt) if messages else ""
        except InputError:
            return ""

    def tagged(self, messages: list[Message], variables: Variables) -> list[Span]:
        """The spans that the template marks itself."""
        if not _GENERATION_TAG.search(source := self._source(variables)):
            return []
        options = {**self._variables, **variables, "chat_template": source, "return_assistant_tokens_mask": True}
        return list(self._library.render_jinja_template([self._as_given(messages)], **options)[1][0])

    def _needs_thought_lifted(self, answer: Message) -> bool:
        """Whether the template has a place for reasoning, but does not find it between <think> tags."""
        keyed = self.attempt([QUESTION, {**answer, **dict.fromkeys(REASONING_KEYS, PLACEHOLDER)}])
        inline = self.attempt([QUESTION, {**answer, "content": f"<think>\n{PLACEHOLDER}\n</think>\n\n!"}])
        finds_it = PLACEHOLDER in inline and inline.count("</think>") == keyed.count("</think>")
        return PLACEHOLDER in keyed and not finds_it

    def fit(self, message: Message, notes: set[Note]) -> Message:
        """The message as this template reads it."""
        inline = message["role"] == "assistant" and _INLINE_THOUGHT.match(message["content"])
        if len(message) == 2 and not inline and message["role"] != "developer":
            return message
        message = {key: value for key, value in message.items() if key not in (TRAINS, IMAGES)}
        if message["role"] == "developer" and not self._knows_developer:
            message["role"] = "system"
            notes.add(_REFITTED)
        if inline and REASONING not in message and self._lifts_thoughts["tool_calls" in message]:
            message["content"] = message["content"][inline.end() :]
            message.update({REASONING: inline[1].strip()} if inline[1].strip() else {})
            notes.add(_REFITTED)
        if REASONING in message:
            message.update(dict.fromkeys(REASONING_KEYS, message[REASONING]))
        if self._arguments_as_text and "tool_calls" in message:
            message["tool_calls"] = [_with_text_arguments(call) for call in message["tool_calls"]]
        return message


def _with_text_arguments(call: dict[str, Any]) -> dict[str, Any]:
    text = json.dumps(call["function"]["arguments"], ensure_ascii=False, default=str)
    return {**call, "function": {**call["function"], "arguments": text}}
