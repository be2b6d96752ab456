"""Mistral 3: a grid of tokens, with a mark at the end of each line."""

import math
from typing import Any

import numpy as np

from tutti_trainer.data.image_families.family import Arrays, Family


class Mistral3(Family):
    @property
    def _token_side(self) -> int:
        return int(self.config.vision_config.patch_size * self.config.spatial_merge_size)

    @staticmethod
    def limited(settings: Arrays, max_pixels: int) -> Arrays:
        return {"size": {"longest_edge": math.isqrt(max_pixels)}}

    def process(self, pixels: Any) -> Arrays:
        return dict(self.image_processor([pixels], patch_size=self._token_side, return_tensors="np"))

    def expansion(self, arrays: Arrays) -> tuple[str, tuple[int, ...]]:
        lines, columns = (int(side) // self._token_side for side in arrays["image_sizes"][0])
        line_end = self.joint.get("image_break_token", "[IMG_BREAK]")
        return line_end.join([self.token * columns] * lines) + self.joint.get("image_end_token", "[IMG_END]"), ()

    def for_tower(self, arrays: Arrays) -> Arrays:
        # transformers squeezes a lone token's axis away and fails, so such an image goes twice. The first is used.
        copies = 2 if max(arrays["image_sizes"][0]) == self._token_side else 1
        return {name: np.repeat(arrays[name], copies, axis=0) for name in ("pixel_values", "image_sizes")}
