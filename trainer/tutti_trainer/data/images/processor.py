"""A model's way from an image to its tokens and to the arrays that its tower takes."""

import functools
import hashlib
import json
import os
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tutti_trainer.data.chat.chat_template import Span
from tutti_trainer.data.image_families import registry
from tutti_trainer.data.image_families.family import Arrays, Family
from tutti_trainer.data.images import decoding, sources
from tutti_trainer.data.images.image import Image
from tutti_trainer.runtime import hub_errors
from tutti_trainer.spec.config import Model
from tutti_trainer.spec.errors import InputError

OWN_FILE, JOINT_FILE = "preprocessor_config.json", "processor_config.json"
# In a result's files, for a family whose settings cannot state the limit.
_LIMIT = "image_max_pixels"
_SIZES_KEPT = 4096
_SPACE_FOR_ONE = "Correct the row, or set chat_template_path to a template that writes every image."


def _file(model: Model, name: str) -> dict[str, Any]:
    from transformers.utils import cached_file

    with hub_errors.explained("model", model.name):
        path = cached_file(model.name, name, revision=model.revision, _raise_exceptions_for_missing_entries=False)
        return dict(json.loads(Path(path).read_bytes())) if path else {}


def files_of(model: Model, config: Any) -> dict[str, dict[str, Any]]:
    """The processor's files by name, with the model's size limit in them. An adapter's own come before its base's."""
    if any(os.path.exists(os.path.join(model.adapter, name)) for name in (OWN_FILE, JOINT_FILE) if model.adapter):
        model = replace(model, name=model.adapter)
    files = {name: content for name in (OWN_FILE, JOINT_FILE) if (content := _file(model, name))}
    for settings in (files.get(JOINT_FILE, {}).get("image_processor"), files.get(OWN_FILE)):
        if settings and model.image_max_pixels:
            limited = registry.of(config).limited(settings, model.image_max_pixels)
            settings.update(limited or {_LIMIT: model.image_max_pixels})
    return files


class Processor:
    """Loads nothing before the first image. For a result, `model.name` may be its folder, with its base's `config`."""

    def __init__(self, model: Model, tokenizer: Any, access: sources.Access, config: Any = None) -> None:
        self._model, self._tokenizer, self._access, self._config = model, tokenizer, access, config
        # An image's tokens follow from its size: their text, their number and their grid.
        self._of_size: dict[tuple[int, int], tuple[str, int, tuple[int, ...]]] = {}
        # Both answers of a pair, and the turns of a chat, ask for the same images again.
        self._sizes: dict[str, tuple[int, int]] = {}

    @functools.cached_property
    def family(self) -> Family:
        from transformers import AutoConfig

        model = self._model
        with hub_errors.explained("model", model.name):
            options = {"revision": model.revision, "trust_remote_code": model.trust_remote_code}
            config = self._config or AutoConfig.from_pretrained(model.name, **options)
        if not registry.can_see(config):
            hint = "Choose a model that has a vision tower, or remove the images."
            raise InputError(f"model {model.origin or model.name} reads no images", hint)
        decoding.require_pillow()
        files = files_of(model, config)
        joint = files.get(JOINT_FILE, {})
        if not (settings := joint.get("image_processor") or files.get(OWN_FILE)):
            raise InputError(f"model {model.name} has no {OWN_FILE}", "Copy it from the model that this was made of.")
        with hub_errors.explained("model", model.name):
            return registry.of(config)(model, config, self._tokenizer, dict(settings), joint)

    def read(self, source: sources.Source) -> Image:
        """Decodes the image, so that a broken one shows now. It has no place in an example yet."""
        family, content, name = self.family, sources.read(source, self._access), sources.shown(source)
        digest = hashlib.sha256(content).hexdigest()
        if len(self._sizes) > _SIZES_KEPT:
            self._sizes.clear()
        if (size := self._sizes.get(digest)) is None:
            pixels = decoding.decode(content, name)
            if (size := pixels.size) not in self._of_size:
                text, grid = family.expansion(self._arrays(pixels, name))
                ids = self._tokenizer.encode(text, add_special_tokens=False, verbose=False)
                if not (count := ids.count(family.token_id)):
                    raise InputError("the tokenizer lacks the model's token for images", "Use the model's own.")
                self._of_size[size] = (sys.intern(text), count, grid)
            self._sizes[digest] = size
        (width, height), (_, count, grid) = size, self._of_size[size]
        return Image(source if sources.is_path(source) else content, digest, width, height, count, grid)

    def arrays(self, image: Image) -> Arrays:
        """What the tower takes for this one image. Threads may call this."""
        content, name = sources.read(image.source, self._access), sources.shown(image.source)
        if hashlib.sha256(content).hexdigest() != image.digest:
            raise InputError(f"{name} has changed since its row was read", "Put it back, or start afresh.")
        return self.family.for_tower(self._arrays(decoding.decode(content, name), name))

    def _arrays(self, pixels: Any, name: str) -> Arrays:
        try:
            return self.family.process(decoding.shrunk(pixels, self.family.settings.get(_LIMIT, 0)))
        except (ValueError, ZeroDivisionError) as error:
            message = f"the model cannot take {name}, of {pixels.width}x{pixels.height} pixels: {error}"
            raise InputError(message, "Crop or pad it.") from None

    def expand(
        self, text: str, images: Sequence[Image], at_least: int | None = None
    ) -> tuple[str, list[Span], Callable[[int], int]]:
        """Puts each image's tokens where the template wrote its placeholder. Also says where they stand, and where
        each place of `text` has gone.

        A text that is only the start of a chat has only the first of its images: `at_least` so many.
        """
        mark = self.family.placeholder
        found = [match.start() for match in re.finditer(re.escape(mark), text)]
        if not (len(images) if at_least is None else at_least) <= len(found) <= len(images):
            message = f"the messages have {len(images)} images, and their text has {mark} {len(found)} times"
            raise InputError(message, _SPACE_FOR_ONE)
        texts = [self._of_size[image.width, image.height][0] for image in images[: len(found)]]

        def moved(place: int) -> int:
            return place + sum(len(own) - len(mark) for at, own in zip(found, texts, strict=True) if at < place)

        spans = [(moved(at), moved(at) + len(own)) for at, own in zip(found, texts, strict=True)]
        return "".join(part + own for part, own in zip(text.split(mark), [*texts, ""], strict=True)), spans, moved

    def locate(self, ids: NDArray[np.integer], images: Sequence[Image]) -> tuple[Image, ...]:
        """The images with their places among the ids of an expanded text."""
        places, located = np.flatnonzero(ids == self.family.token_id).tolist(), []
        if len(places) != sum(image.tokens for image in images):
            token = self._tokenizer.convert_ids_to_tokens(self.family.token_id)
            raise InputError(f"the text has {token}, which is the model's token for images", "Remove it.")
        for image in images:
            located.append(image._replace(start=places[0], end=places[image.tokens - 1] + 1))
            del places[: image.tokens]
        return tuple(located)
