"""A prompt's tokens together with its images, in the form in which every command hands them to the decoder."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tutti_trainer.data.images.image import Image, keyed


class ImagePrompt(list[int]):
    """As a list it has a negative number of each image's own in place of that image's tokens. `ids` has the real ones.

    So prompts with other pixels differ wherever prompts are compared, sorted or kept, and a copy that has lost its
    images cannot pass for text.
    """

    def __init__(self, ids: NDArray[np.integer], images: tuple[Image, ...]) -> None:
        super().__init__(keyed(ids, images).tolist())
        self.ids, self.images = ids.astype(np.int64), images

    def feature_rows(self) -> NDArray[np.int64]:
        """For each token, its row among the images' features end to end, or -1."""
        rows, places = np.full(len(self), -1), np.concatenate([image.places(self.ids) for image in self.images])
        rows[places] = np.arange(len(places))
        return rows


def of(ids: Sequence[int] | NDArray[np.integer], images: tuple[Image, ...]) -> list[int]:
    return ImagePrompt(np.array(ids), images) if images else list(np.asarray(ids).tolist())


def continued(prompt: list[int], tokens: list[int]) -> list[int]:
    return of([*prompt.ids, *tokens], prompt.images) if isinstance(prompt, ImagePrompt) else prompt + tokens


def images_in(prompt: list[int]) -> tuple[Image, ...]:
    return prompt.images if isinstance(prompt, ImagePrompt) else ()
