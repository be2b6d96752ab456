"""Turns messages, tools and template variables into a prompt's tokens, for training and for every command that asks."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from tokenizers import AddedToken

from tutti_trainer.data.chat import messages as message_data
from tutti_trainer.data.chat import templates
from tutti_trainer.data.chat import tools as tool_data
from tutti_trainer.data.chat.chat_template import ChatTemplate, ImagesRefusedError, Variables
from tutti_trainer.data.chat.messages import Message
from tutti_trainer.data.images import prompt_tokens
from tutti_trainer.data.images.image import Image
from tutti_trainer.data.images.processor import Processor
from tutti_trainer.spec.config import Model
from tutti_trainer.spec.errors import InputError


class Prompt(NamedTuple):
    """`text` has one placeholder for each image, as another server wants it, and `tokens` all of the image's."""

    text: str
    tokens: list[int]
    images: tuple[Image, ...] = ()

    def for_decoder(self) -> list[int]:
        return prompt_tokens.of(self.tokens, self.images)


class ToolsDroppedError(InputError):
    def __init__(self) -> None:
        super().__init__(
            "this chat template leaves out the list of tools, so the model would never see them",
            "Set chat_template to one that writes tools, such as chatml; or name each tool in the system message; or "
            "remove the tools.",
        )


class Prompter:
    """Needs only a tokenizer, so it serves a run's result, a bare folder and a Hub model alike.

    `template` stands in for the tokenizer's own. With neither, chats get tutti's default template.
    `as_served` is false only for a stored run's rows: see ChatTemplate. Without a `processor`, images are refused.
    """

    def __init__(
        self, tokenizer: Any, template: Any = None, *, as_served: bool = True, processor: Processor | None = None
    ) -> None:
        self.tokenizer, self._as_served, self.processor = tokenizer, as_served, processor
        specials, alone = tokenizer.added_tokens_decoder, self.encode("a")
        own = itertools.takewhile(lambda number: number not in alone, tokenizer.encode("a"))
        added = [number for number in own if number in specials]
        # What the tokenizer puts before plain text: usually its BOS token, or nothing.
        self.bos: str = "".join(specials[number].content for number in added)
        # SentencePiece marks a text's first word with a space, its "dummy prefix". With `legacy: false` it does not
        # after a BOS that is written as text, so there the space must be written too.
        self.dummy_prefix = " " if self.encode(self.bos + "a") != added + alone == self.encode(self.bos + " a") else ""
        if not as_served:
            self.bos, self.dummy_prefix = tokenizer.bos_token if added[:1] == [tokenizer.bos_token_id] else "", ""
        # Jinja, or several templates by name.
        self.source = template or tokenizer.chat_template or templates.default(self.bos, writes_tools=as_served)

    @classmethod
    def as_trained(
        cls, tokenizer: Any, model: Model, *, as_served: bool = True, processor: Processor | None = None
    ) -> "Prompter":
        """For a run's base model. A result's own template has the recipe's system prompt and variables already."""
        template = templates.with_defaults(cls(tokenizer, as_served=as_served).source, model)
        return cls(tokenizer, template, as_served=as_served, processor=processor)

    @functools.cached_property
    def template(self) -> ChatTemplate:
        return ChatTemplate(self.tokenizer, self.source, as_served=self._as_served)

    def encode(self, text: str) -> list[int]:
        """For text that has its start token already, as all of this class's has."""
        return list(self.tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def chat(self, messages: Sequence[Any], tools: Sequence[Any] = (), variables: Variables | None = None) -> Prompt:
        """The prompt after which the assistant answers. Raises InputError if the messages or the template are at fault.

        Messages and tools may be in any form that rows may have. Tools may also stand among the variables.
        """
        return self.tokenised(*self.written(messages, tools, variables))

    def written(
        self, messages: Sequence[Any], tools: Sequence[Any] = (), variables: Variables | None = None
    ) -> tuple[str, list[Image]]:
        """The first half of `chat`: the text, with a placeholder for each image, and the images."""
        read = message_data.read(list(messages), "messages", False, set())
        images = self.images(read)
        return self._text(read, tools, variables), images

    def tokenised(self, text: str, images: list[Image], encode: Callable[[str], list[int]] | None = None) -> Prompt:
        """The second half. `encode` stands in for this class's own, to refuse a long text early."""
        encode = encode or self.encode
        if not (images and self.processor):
            return Prompt(text, encode(text))
        tokens = encode(self.processor.expand(text, images)[0])
        return Prompt(text, tokens, self.processor.locate(np.array(tokens), images))

    def images(self, read: list[Message]) -> list[Image]:
        """Those of messages that `messages.read` gave. Only after this does the template take such messages."""
        if not (found := message_data.images_of(read)):
            return []
        if not self.processor:
            raise ImagesRefusedError
        self.template.write_images(self.processor.family.placeholder, self.processor.family.written)
        return [self.processor.read(source) for source in found]

    def chat_text(self, messages: Sequence[Any], tools: Sequence[Any] = (), variables: Variables | None = None) -> str:
        """For messages without images, which no text can carry."""
        read = message_data.read(list(messages), "messages", False, set())
        if message_data.images_of(read):
            raise ImagesRefusedError
        return self._text(read, tools, variables)

    def _text(self, messages: list[Message], tools: Sequence[Any], variables: Variables | None) -> str:
        variables = dict(variables or {})
        tools = tool_data.read_tools(list(tools or variables.get("tools") or ()), False, set())
        variables["tools"] = tools or None
        read = [self.template.fit(turn, set()) for turn in messages]
        text = self.template.render(read, variables, prompt=True)
        if tools and self._as_served and text == self.template.attempt(read, variables | {"tools": None}, prompt=True):
            require_tools_named(read, tools)
        return text

    def completion(self, text: str) -> Prompt:
        """The prompt for plain text that the model continues."""
        text = self.start(text) + text
        return Prompt(text, self.encode(text))

    def start(self, text: str) -> str:
        """What to write before plain text, for it to get the tokens that the tokenizer by itself gives it."""
        if text.startswith(self.bos):
            return ""
        takes_no_space = not (self.dummy_prefix and text) or text.startswith((" ", "\u2581", *self._added_tokens))
        return self.bos if takes_no_space else self.bos + self.dummy_prefix

    @functools.cached_property
    def _added_tokens(self) -> list[str]:
        return list(self.tokenizer.get_added_vocab())


def match_special_tokens(tokenizer: Any) -> None:
    """Makes the tokenizer find its special tokens wherever a template writes them.

    Older SentencePiece conversions normalise `</s>` to " </s>", and so spell it out unless it follows a space.
    """
    normaliser = tokenizer.backend_tokenizer.normalizer
    for token in tokenizer.added_tokens_decoder.values() if normaliser else ():
        if token.special and token.normalized and normaliser.normalize_str(token.content) != token.content:
            spacing = {"lstrip": token.lstrip, "rstrip": token.rstrip}
            tokenizer.add_tokens([AddedToken(token.content, normalized=False, special=True, **spacing)], True)


def require_tools_named(messages: list[Message], tools: list[dict[str, Any]]) -> None:
    """For a template that drops the list of tools. Some data sets describe them in the system message instead."""
    system = " ".join(message["content"] for message in messages if message["role"] in ("system", "developer"))
    functions = [tool.get("function") for tool in tools]
    if not all(isinstance(function, dict) and str(function.get("name")) in system for function in functions):
        raise ToolsDroppedError
