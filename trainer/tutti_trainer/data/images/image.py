"""An image as a part of a prompt or an example."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Image(NamedTuple):
    """`source` is a file's path or its bytes, and `digest` the SHA-256 of those bytes.

    `tokens` take its features. They lie from `start` to `end`, and some families put marks between them. `grid` has
    their lines and columns, if the family's positions follow those.
    """

    source: str | bytes
    digest: str
    width: int
    height: int
    tokens: int
    grid: tuple[int, ...] = ()
    start: int = 0
    end: int = 0

    def places(self, ids: NDArray[np.integer]) -> NDArray[np.int64]:
        """Where its tokens are among the ids of its example."""
        return self.start + np.flatnonzero(ids[self.start : self.end] == ids[self.start])


def keyed(ids: NDArray[np.integer], images: tuple[Image, ...]) -> NDArray[np.int64]:
    """The ids, with a number of each image's own in place of its tokens, which are the same for all images."""
    keys = ids.astype(np.int64)
    for image in images:
        keys[image.start : image.end] = -1 - int(image.digest[:15], 16)
    return keys
