"""Gives the decoder's passes their prompts' images: features in place of embeddings, positions and two-way spans."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from tutti_trainer.data.chat.chat_template import ImagesRefusedError
from tutti_trainer.data.image_families import registry
from tutti_trainer.data.images.image import Image
from tutti_trainer.data.images.processor import Processor
from tutti_trainer.data.images.prompt_tokens import ImagePrompt, images_in
from tutti_trainer.kernels.batch import send
from tutti_trainer.model import architectures
from tutti_trainer.model.tower import Tower

# It is called for the first image, so that text loads nothing of the kind.
LazyTower = Callable[[], Tower]


def no_tower() -> Tower:
    raise ImagesRefusedError


def tower_of(model: Any, processor: Processor) -> LazyTower:
    whole = model.get_base_model() if hasattr(model, "get_base_model") else model
    return functools.cache(lambda: Tower(whole, processor))


def without_image_token(logits: torch.Tensor, config: Any) -> torch.Tensor:
    """In place. In an answer, that token would later be taken for the place of an image."""
    if registry.can_see(config) and 0 <= (config.image_token_id or -1) < logits.shape[-1]:
        logits[..., config.image_token_id] = -torch.inf
    return logits


def can_batch_images(prompt: list[int], tower: LazyTower) -> bool:
    return not images_in(prompt) or tower().family.unpadded


def image_around(prompt: list[int], place: int) -> Image | None:
    """The one that a cut before `place` would divide."""
    return next((image for image in images_in(prompt) if image.start < place < image.end), None)


def shift_after(prompt: list[int], tower: LazyTower) -> int:
    """How far the positions of the tokens after the prompt are from their places."""
    images = images_in(prompt)
    positions = tower().family.positions(len(prompt) + 1, images) if images else None
    return 0 if positions is None else int(positions[-1, -1]) - len(prompt)


def whole_inputs(prompt: list[int], tower: LazyTower, device: torch.device) -> dict[str, Any]:
    """For transformers' own way through a model."""
    if not isinstance(prompt, ImagePrompt):
        return {"input_ids": torch.tensor([prompt], device=device)}
    ids = torch.tensor(prompt.ids[None], device=device)
    return {"input_ids": ids, **tower().padded_arguments(ids, prompt.images, prompt.feature_rows())}


class PassImages:
    """Of one pass, which reads `counts` tokens of each prompt from its `starts`, at `offsets` among all `ids`.

    `ids` and `positions` are as for text. No image lies only partly within the pass.
    """

    def __init__(
        self,
        tower: Tower,
        prompts: Sequence[list[int]],
        pieces: tuple[list[int], list[int], list[int]],
        ids: Any,
        positions: Any,
    ) -> None:
        self._tower, self._images = tower, list[Image]()
        self._ids, self._rows, self._positions = ids.copy(), np.full(len(ids), -1), positions[None]
        # For each row, where each image of the pass starts and ends in its prompt.
        self.spans: list[list[tuple[int, int]]] = [[] for _ in prompts]
        for prompt, spans, start, count, offset in zip(prompts, self.spans, *pieces, strict=True):
            if isinstance(prompt, ImagePrompt):
                self._add(prompt, slice(start, start + count), slice(offset, offset + count))
                spans += [(i.start, i.end) for i in prompt.images if start <= i.start < start + count]
        self.two_way = tower.family.two_way

    def _add(self, prompt: ImagePrompt, read: slice, placed: slice) -> None:
        rows, earlier = prompt.feature_rows()[read], sum(image.tokens for image in self._images)
        self._ids[placed], self._rows[placed] = prompt.ids[read], np.where(rows < 0, -1, rows + earlier)
        self._images += prompt.images
        if (axes := self._tower.family.positions(len(prompt), prompt.images)) is not None:
            self._positions = np.broadcast_to(self._positions, (len(axes), len(self._ids))).copy()
            self._positions[:, placed] = axes[:, read]

    @contextmanager
    def given_to(self, model: Any, shape: torch.Size, device: torch.device) -> Iterator[None]:
        """The tower runs within the model's pass, where FSDP has gathered it."""

        def with_features(_: Any, given: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
            ids = send(self._ids, device).view(shape)
            named = named | {"input_ids": None, "inputs_embeds": None}
            named.pop("per_layer_inputs", None)
            if len(self._positions) > 1:
                named["position_ids"] = send(self._positions, device).view(-1, *shape)
            return given, named | self._tower.arguments(ids, self._images, self._rows)

        with architectures.text_model(model).register_forward_pre_hook(with_features, with_kwargs=True):
            yield
