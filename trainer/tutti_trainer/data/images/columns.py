"""Gives a chat the images that its row has in a column of their own."""

import json
from typing import Any

from tutti_trainer.data.chat.messages import IMAGE, IMAGES, Message
from tutti_trainer.data.images import sources
from tutti_trainer.spec.errors import InputError

# How LLaMA-Factory, LLaVA and ms-swift mark an image's place within a text.
TAG = "<image>"


def listed(value: Any, name: str) -> list[sources.Source]:
    """A cell has one image or several. CSV can hold a list only as JSON text."""
    if isinstance(value, str) and value.lstrip().startswith(('["', "[{", "[]")):
        try:
            value = json.loads(value)
        except ValueError:
            raise InputError(f"the field {name!r} must be a list, or a list written as JSON") from None
    if not isinstance(value, list):
        value = [value] if value else []
    found = [sources.source_of(item, f"the field {name!r}") for item in value]
    if None in found:
        raise InputError(f"image {found.index(None) + 1} of the field {name!r} is empty")
    return [source for source in found if source]


def placed(turns: list[Message], given: list[sources.Source] | None, folder: str) -> list[Message]:
    """Each image in the message that has its place. `given` is None without such a column."""
    if given is not None and not any(IMAGES in turn for turn in turns):
        turns = _with_places(turns, len(given))
    places = [source for turn in turns for source in turn.get(IMAGES, ()) if isinstance(source, int | None)]
    if len(places) != len(given := given or []):
        message = f"the row has {len(given)} images, and its messages have places for {len(places)}"
        raise InputError(message, f'Give each image one {TAG} or one part {{"type": "image"}}.')
    numbers = [number for number in places if number is not None]
    # Parts may say which of the column's images they stand for.
    order = iter(numbers if sorted(numbers) == list(range(len(given))) else range(len(given)))

    def found(source: Any) -> sources.Source:
        return sources.located(given[next(order)] if isinstance(source, int | None) else source, folder)

    return [{**turn, IMAGES: list(map(found, turn[IMAGES]))} if IMAGES in turn else turn for turn in turns]


def _with_places(turns: list[Message], count: int) -> list[Message]:
    """Without tags, the images stand before the first question, as in TRL."""
    asking = [number for number, turn in enumerate(turns) if turn["role"] != "assistant"]
    texts = {n: turns[n]["content"].replace(TAG, IMAGE) for n in asking if TAG in turns[n]["content"]}
    first = next((number for number in asking if turns[number]["role"] == "user"), None)
    if count and not texts and first is not None:
        texts[first] = IMAGE * count + turns[first]["content"]
    return [
        {**turn, "content": texts[number], IMAGES: [None] * texts[number].count(IMAGE)} if number in texts else turn
        for number, turn in enumerate(turns)
    ]
