"""Qwen3-VL and Qwen3.5: a token for each square of the image, positions on three axes, and in Qwen3-VL deepstack."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tutti_trainer.data.image_families.family import Arrays, Family
from tutti_trainer.data.images.image import Image

_LEAST_PIXELS = 56 * 56


class Qwen(Family):
    projector = ("merger", "deepstack_merger_list")

    @property
    def written(self) -> str:
        return self.spelt(self.config.vision_start_token_id) + self.token + self.spelt(self.config.vision_end_token_id)

    @property
    def token_range(self) -> tuple[int, int]:
        size, area = self.image_processor.size, (self.image_processor.patch_size * self.image_processor.merge_size) ** 2
        return max(1, size["shortest_edge"] // area), max(1, size["longest_edge"] // area)

    @staticmethod
    def limited(settings: Arrays, max_pixels: int) -> Arrays:
        size = settings.get("size") or {}
        least = min(settings.get("min_pixels") or size.get("shortest_edge") or _LEAST_PIXELS, max_pixels)
        # Despite their names, these two are areas.
        limits = {"size": {"shortest_edge": least, "longest_edge": max_pixels}}
        return limits | {"min_pixels": least, "max_pixels": max_pixels}

    def expansion(self, arrays: Arrays) -> tuple[str, tuple[int, ...]]:
        lines, columns = (
            int(patches) // self.image_processor.merge_size for patches in arrays["image_grid_thw"][0][1:]
        )
        return self.token * (lines * columns), (lines, columns)

    def for_tower(self, arrays: Arrays) -> Arrays:
        return {name: arrays[name] for name in ("pixel_values", "image_grid_thw")}

    def features(self, output: Any) -> Any:
        """Deepstack's stand beside the embeddings."""
        import torch

        deeper = getattr(output, "deepstack_features", None) or ()
        return torch.cat([output.pooler_output[0], *(layer[0] for layer in deeper)], dim=1)

    def positions(self, length: int, images: Sequence[Image]) -> NDArray[np.int64]:
        """The first axis is the plain one. On the others, an image is as long as its longer side."""
        positions = np.tile(np.arange(length), (4, 1))
        for image in images:
            first = positions[1, image.start]
            positions[1:, image.start : image.end] = first + np.indices((1, *image.grid)).reshape(3, -1)
            positions[1:, image.end :] -= image.tokens - max(image.grid)
        return positions

    def arguments(self, text_model: Any, ids: Any, is_image: Any, features: Any) -> Arrays:
        embeddings, *deeper = features.split(text_model.config.hidden_size, dim=1)
        arguments = super().arguments(text_model, ids, is_image, embeddings)
        return arguments | {"visual_pos_masks": is_image, "deepstack_visual_embeds": deeper} if deeper else arguments


class PaddedQwen(Qwen):
    """The other Qwens process images alike. Their own processors would need torchvision, for video."""

    unpadded = False
