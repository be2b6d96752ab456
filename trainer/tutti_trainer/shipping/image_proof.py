"""The questions about images with which an export's check finds out whether a GGUF sees as the run does."""

import io
import itertools
from contextlib import suppress
from typing import Any, NamedTuple

from tutti_trainer.data.chat.messages import IMAGE, IMAGES, Message, images_of, with_image_parts
from tutti_trainer.data.chat.prompt import Prompter
from tutti_trainer.data.images import decoding, sources
from tutti_trainer.data.images.processor import Processor
from tutti_trainer.data.pipeline import Pipeline
from tutti_trainer.data.settings import DataSettings
from tutti_trainer.evaluation.questions import QuestionMaker
from tutti_trainer.model import hub
from tutti_trainer.model.tuned import TunedModel
from tutti_trainer.objectives import registry
from tutti_trainer.spec import events
from tutti_trainer.spec.config import Recipe
from tutti_trainer.spec.errors import InputError

_ROWS_READ, _ROWS_ASKED = 64, 3
# With its answer, and at twice the size in llama.cpp, it fits the context in internal/model/gguf/projector.go.
_LONGEST_PROMPT = 4000
_PLAIN_KEYS = {"role", "content", IMAGES}


class Asked(NamedTuple):
    """`prompt` is the run's, and `described` is for internal/model/gguf/projector.go."""

    prompt: list[int]
    described: dict[str, Any]


def questions(recipe: Recipe, model: TunedModel, processor: Processor, *, has_rows: bool) -> list[Asked]:
    """Some of the training rows, or else a question about a picture that is made here."""
    from PIL import Image, ImageOps

    prompter, access = Prompter(model.tokenizer, processor=processor), sources.Access.of_rows(recipe.data.image_urls)
    chats = _of_rows(recipe, model, processor) if has_rows else []
    if not chats:
        picture = _png(ImageOps.colorize(Image.radial_gradient("L"), "red", "white"))
        chats = [[{"role": "user", "content": f"{IMAGE}What is in this image?", IMAGES: [picture]}]]

    def upright(source: sources.Source) -> Any:
        """llama.cpp reads fewer formats than tutti, and no tag for rotation."""
        return decoding.decode(sources.read(source, access), sources.shown(source))

    def asked(chat: list[Message]) -> Asked:
        prompt = prompter.chat(chat).for_decoder()
        own = with_image_parts(chat, lambda source: sources.data_uri(_png(upright(source))))
        negative = with_image_parts(chat, lambda source: sources.data_uri(_png(ImageOps.invert(upright(source)))))
        return Asked(prompt, {"messages": own, "negative": negative, "tokens": len(prompt)})

    return list(map(asked, chats))


def _of_rows(recipe: Recipe, model: TunedModel, processor: Processor) -> list[list[Message]]:
    """Rows with different answers come first, since only the pixels may tell those apart."""
    chats: dict[str | None, list[list[Message]]] = {}
    with suppress(InputError), events.silenced():
        settings, tokenizer = DataSettings.of(recipe), hub.load_tokenizer(recipe.model)
        pipeline = Pipeline(settings, registry.ROW_FORMATS, tokenizer, model.config)
        row_format, template = registry.ROW_FORMATS[recipe.objective.name], model.tokenizer.chat_template
        maker = QuestionMaker(settings, row_format, tokenizer, model.config, "", template, processor)
        for part in recipe.data.train.mixture or [recipe.data.train]:
            for row in itertools.islice(pipeline.rows(part), _ROWS_READ):
                with suppress(InputError):
                    question = maker.question(row)
                    chat = question.messages or []
                    is_plain = not question.template_args and all(turn.keys() <= _PLAIN_KEYS for turn in chat)
                    if is_plain and images_of(chat) and len(question.prompt) <= _LONGEST_PROMPT:
                        chats.setdefault(question.expected, []).append(chat)
                if len(chats) >= _ROWS_ASKED:
                    break
    return [chat for turn in itertools.zip_longest(*chats.values()) for chat in turn if chat][:_ROWS_ASKED]


def _png(pixels: Any) -> bytes:
    pixels.save(file := io.BytesIO(), "PNG")
    return file.getvalue()
