"""SmolVLM and Idefics3: square tiles with the same number of tokens each, and the whole image as the last."""

import math
from typing import Any

from tutti_trainer.data.image_families.family import Arrays, Family

_MARK, _WHOLE = "<fake_token_around_image>", "<global-img>"
_TILE = 364


class SmolVlm(Family):
    projector = ("connector",)

    @staticmethod
    def limited(settings: Arrays, max_pixels: int) -> Arrays:
        """The processor stretches every image to `size`, so only that says how many tiles there are."""
        tile = (settings.get("max_image_size") or {}).get("longest_edge", _TILE)
        across = max(1, math.isqrt(max_pixels) // tile)
        return {"size": {"longest_edge": across * tile}, "do_image_splitting": across > 1}

    def process(self, pixels: Any) -> Arrays:
        return dict(self.image_processor([[pixels]], return_row_col_info=True, return_tensors="np"))

    def expansion(self, arrays: Arrays) -> tuple[str, tuple[int, ...]]:
        tower = self.config.vision_config
        tile = self.token * ((tower.image_size // tower.patch_size) ** 2 // self.config.scale_factor**2)
        lines = [
            "".join(f"{_MARK}<row_{line + 1}_col_{column + 1}>{tile}" for column in range(arrays["cols"][0][0])) + "\n"
            for line in range(arrays["rows"][0][0])
        ]
        return "".join(lines) + "\n" * bool(lines) + _MARK + _WHOLE + tile + _MARK, ()
