"""A chat with a model in this process, for `tutti chat` and the sample prompt."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from tutti_trainer.data.chat.answer import Answer, form_of
from tutti_trainer.data.chat.answer_stream import AnswerStream
from tutti_trainer.data.chat.messages import IMAGES, Message
from tutti_trainer.data.chat.prompt import Prompter
from tutti_trainer.data.images.processor import Processor
from tutti_trainer.generation.decoding import Decoder
from tutti_trainer.generation.images import tower_of
from tutti_trainer.generation.sampling import Sampling
from tutti_trainer.spec.errors import InputError


class Conversation:
    """`messages` keeps each answer's thinking apart from its content, as a client of `tutti serve` sends it back."""

    def __init__(
        self, model: Any, tokenizer: Any, stops: list[int], system: str = "", processor: Processor | None = None
    ) -> None:
        self._decoder, self._stops = Decoder(model, stops, model.device), stops
        self._prompter = Prompter(tokenizer, processor=processor)
        if processor:
            self._decoder.runner.tower = tower_of(model, processor)
        self._form = form_of(self._prompter.template, tokenizer, stops)
        self.messages: list[Message] = [{"role": "system", "content": system}] if system else []

    def ask(
        self,
        words: str,
        limit: int,
        temperature: float = 0.0,
        on_gain: Callable[[str, str], None] | None = None,
        images: Sequence[str | bytes] = (),
    ) -> Answer:
        """`on_gain` gets what each token adds to the reasoning and to the content. `images` stand before the words."""
        asked = [*self.messages, {"role": "user", "content": words, **({IMAGES: list(images)} if images else {})}]
        prompt, positions, tokenizer = self._prompter.chat(asked), self._decoder.positions, self._prompter.tokenizer
        if not 0 < len(prompt.tokens) < positions:
            raise InputError(f"the prompt has {len(prompt.tokens)} tokens; this model reads 1 to {positions - 1}")
        form, limit = self._form.after(prompt.text), min(limit, positions - len(prompt.tokens))
        stream = AnswerStream(tokenizer.backend_tokenizer, form)

        def pick(logits: torch.Tensor, _: list[int], written: list[int]) -> torch.Tensor:
            token = Sampling(temperature).draw(logits[0].float())
            if on_gain:
                on_gain(*stream.feed(token, is_stop=token in self._stops, is_last=written[0] + 1 == limit))
            return torch.tensor([token])

        ((_, ids),) = self._decoder.tokens([prompt.for_decoder()], limit, pick)
        answer = form.read_tokens(tokenizer, ids, self._stops)
        self.messages = [*asked, answer.message()]
        return answer
