"""Renders chats, and finds the assistant's words in the result without help from the template."""

import re
from typing import Any

import jinja2

from tutti_trainer.data.shapes import Chat, Message
from tutti_trainer.protocol.errors import InputError

Span = tuple[int, int]

# Private-use characters: no data has them, and no template trims or splits them.
PLACEHOLDER = "\ue000\ue001"
_GENERATION_TAG = re.compile(r"\{%-?\s*generation\s*-?%\}")


def special_tokens(tokenizer: Any) -> list[str]:
    """Longest first, so that a search finds whole tokens."""
    added = {token.content for token in tokenizer.added_tokens_decoder.values() if token.special}
    return sorted(added | {tokenizer.eos_token}, key=lambda token: (-len(token), token))


def agreeing(part: str, text: str) -> int:
    """How many characters at the start are the same."""
    if text.startswith(part):
        return len(part)
    return next((i for i, (a, b) in enumerate(zip(part, text, strict=False)) if a != b), len(text))


class Turns:
    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        self._special = re.compile("|".join(map(re.escape, special_tokens(tokenizer))))
        probe = self._render([{"role": "user", "content": "?"}, {"role": "assistant", "content": PLACEHOLDER}], {})
        if PLACEHOLDER not in probe:
            raise InputError("the chat template leaves out the assistant's words", "Set chat_template_path.")
        # The token that ends a turn is often not the tokenizer's EOS.
        found = self._special.search(probe, probe.index(PLACEHOLDER))
        self.terminator: str = found.group() if found else tokenizer.eos_token
        self._closing = "" if found else tokenizer.eos_token

    def _render(self, messages: list[Message], args: dict[str, Any], *, prompt: bool = False) -> str:
        try:
            return str(
                self.tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=prompt, **args)
            )
        except (jinja2.TemplateError, TypeError, ValueError) as error:
            raise InputError(f"the chat template fails: {error}") from None

    def text(self, chat: Chat) -> str:
        return self._render(chat.messages, chat.template_args) + self._closing

    def completion(self, chat: Chat, text: str) -> list[Span]:
        """Everything after the prompt."""
        first = chat.completion_from or 0
        if chat.messages[first]["role"] == "assistant":
            return [(self._answer(chat, first, text)[0], len(text))]
        return [(agreeing(self._render(chat.messages[:first], chat.template_args), text), len(text))]

    def answers(self, chat: Chat, text: str, first: int = 0) -> list[Span]:
        """Every assistant turn from message `first` on, each with its terminator."""
        turns = [i for i, message in enumerate(chat.messages) if message["role"] == "assistant"]
        if len(tagged := self._tagged(chat, text)) == len(turns):
            return [span for i, span in zip(turns, tagged, strict=True) if i >= first]
        return [self._answer(chat, i, text) for i in turns if i >= first]

    def _tagged(self, chat: Chat, text: str) -> list[Span]:
        """The spans that a template marks itself."""
        template = self.tokenizer.get_chat_template(tools=chat.template_args.get("tools"))
        if not _GENERATION_TAG.search(template):
            return []
        from transformers.utils.chat_template_utils import render_jinja_template

        variables = {**self.tokenizer.special_tokens_map, **chat.template_args}
        _, spans = render_jinja_template(
            [chat.messages], chat_template=template, return_assistant_tokens_mask=True, **variables
        )
        return [(a, b if self.terminator in text[a:b] else self._through_terminator(text, b)) for a, b in spans[0]]

    def _answer(self, chat: Chat, turn: int, text: str) -> Span:
        # Swapping the answer shows where it lies even if the template moves or trims other parts.
        messages = list(chat.messages)
        messages[turn] = {"role": "assistant", "content": PLACEHOLDER}
        before, found, after = (self._render(messages, chat.template_args) + self._closing).partition(PLACEHOLDER)
        if not found:
            raise InputError(f"the chat template leaves out message {turn + 1}")
        start = agreeing(before, text)
        end = max(start, len(text) - agreeing(after[::-1], text[::-1]))
        # What the model must write starts where the serving prompt ends, which can be earlier.
        prompt = self._render(chat.messages[:turn], chat.template_args, prompt=True) if turn else ""
        if prompt and text.startswith(prompt):
            start = len(prompt)
        return start, self._through_terminator(text, end)

    def _through_terminator(self, text: str, end: int) -> int:
        found = self._special.search(text, end)
        return found.end() if found and not text[end : found.start()].strip() else end
