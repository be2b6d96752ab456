"""From images to what a model's text layers take, in training and in a prefill."""

import inspect
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tutti_trainer.data.image_families.family import Arrays
from tutti_trainer.data.images.image import Image
from tutti_trainer.data.images.processor import Processor
from tutti_trainer.model import architectures, image_parts
from tutti_trainer.model.feature_cache import FeatureCache
from tutti_trainer.spec import heartbeat

# The most images that wait decoded for their turn. One of 17 tiles takes 53 MB.
_AHEAD = 8
_THREADS = 2


class Tower:
    """Takes one image at a time, so that its features do not depend on its neighbours, to the bit.

    `cache` keeps them for as long as nothing that reads images trains.
    """

    def __init__(self, model: Any, processor: Processor, cache: FeatureCache | None = None) -> None:
        self._model, self._processor, self.family = model, processor, processor.family
        self._parts = image_parts.modules(model)
        self.trains = any(weight.requires_grad for part in self._parts for weight in part.parameters())
        self._cache = None if self.trains else cache
        self._threads = ThreadPoolExecutor(_THREADS, "images")
        self._waiting: Iterator[Image] = iter(())
        self._decoding: dict[str, Future[Arrays]] = {}

    def expect(self, images: Iterable[Image]) -> None:
        """Decodes these beside the model's work, in their order, and forgets those that were expected before."""
        self._waiting = (image for image in images if not (self._cache and self._cache.has(image.digest)))
        begun, self._decoding = self._decoding, {}
        self._decode_ahead(begun)

    def _decode_ahead(self, begun: dict[str, Future[Arrays]]) -> None:
        while len(self._decoding) < _AHEAD and (image := next(self._waiting, None)):
            if image.digest not in self._decoding:
                future = begun.get(image.digest) or self._threads.submit(self._processor.arrays, image)
                self._decoding[image.digest] = future

    def _arrays(self, image: Image) -> Arrays:
        self._decode_ahead({})
        ahead = self._decoding.pop(image.digest, None)
        return ahead.result() if ahead else self._processor.arrays(image)

    def features(self, image: Image, device: torch.device) -> torch.Tensor:
        """A row for each of its tokens."""
        if self._cache and (kept := self._cache.get(image.digest)) is not None:
            self._decoding.pop(image.digest, None)
            return kept.to(device)
        inputs = {name: self._sent(values, device) for name, values in self._arrays(image).items()}
        for part in self._parts if not self.trains else ():
            part.eval()
        output = self._model.base_model.get_image_features(**inputs, return_dict=True)
        features: torch.Tensor = self.family.features(output)
        if len(features) != image.tokens:
            raise RuntimeError(f"the tower gives {len(features)} features for an image of {image.tokens} tokens")
        if self._cache:
            self._cache.put(image.digest, features)
        heartbeat.go_on()
        return features

    def _sent(self, values: Any, device: torch.device) -> torch.Tensor:
        tensor = torch.from_numpy(np.ascontiguousarray(values))
        dtype = self._model.get_input_embeddings().weight.dtype
        return tensor.to(device, dtype if tensor.is_floating_point() else None)

    def arguments(self, ids: torch.Tensor, images: Sequence[Image], rows: NDArray[np.int64]) -> dict[str, Any]:
        """What the text model takes in place of `input_ids`, for a family that is `unpadded`.

        With the images' features end to end, `rows` has each token's row there, or -1. It may leave some out.
        """
        wanted, bounds = rows[rows >= 0], np.cumsum([0, *(image.tokens for image in images)])
        if not len(wanted):
            return {"input_ids": ids}
        owners = np.searchsorted(bounds, wanted, side="right") - 1
        computed: dict[str, torch.Tensor] = {}
        parts = []
        for owner in np.unique(owners):
            image, own = images[owner], wanted[owners == owner] - bounds[owner]
            if image.digest not in computed:
                computed[image.digest] = self.features(image, ids.device)
            parts.append(computed[image.digest][own[0] : own[-1] + 1])
        is_image = torch.from_numpy(rows >= 0).view(ids.shape).to(ids.device)
        return self.family.arguments(architectures.text_model(self._model), ids, is_image, torch.cat(parts))

    def padded_arguments(self, ids: torch.Tensor, images: Sequence[Image], rows: NDArray[np.int64]) -> dict[str, Any]:
        """What the whole model takes beside `input_ids`, for any family."""
        each = [self._arrays(image) for image in images]
        arguments = {name: self._sent(_stacked([own[name] for own in each]), ids.device) for name in each[0]}
        takes = inspect.signature(self._model.forward).parameters
        for name in ("mm_token_type_ids", "token_type_ids"):
            if name in takes:
                arguments[name] = torch.from_numpy(rows >= 0).view(ids.shape).to(ids)
        return arguments

    def reached_from(self, embeddings: torch.nn.Module) -> Any:
        """A hook that gives every trained weight a gradient, if only of zero. Ranks must all reduce the same ones."""

        def add_zero(_: Any, __: Any, output: torch.Tensor) -> torch.Tensor:
            weights = (weight for part in self._parts for weight in part.parameters() if weight.requires_grad)
            return output + sum(weight.flatten()[:0].sum().to(output.dtype) for weight in weights)

        return embeddings.register_forward_hook(add_zero)


def _stacked(arrays: list[NDArray[Any]]) -> NDArray[Any]:
    """Along the first axis, whatever it counts. The others are padded with zeros, as the processors do it."""
    shape = np.max([array.shape for array in arrays], axis=0)
    pads = ([(0, 0), *((0, n) for n in (shape - array.shape)[1:])] for array in arrays)
    return np.concatenate([np.pad(array, pad) for array, pad in zip(arrays, pads, strict=True)])
