"""Gemma 4: an image keeps its shape within a budget of tokens, which in the larger models see each other."""

from typing import Any

from tutti_trainer.data.image_families.family import Arrays, Family

_BUDGETS = (70, 140, 280, 560, 1120)


class Gemma4(Family):
    projector = ("embed_vision",)

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.two_way = "sliding" if self.config.text_config.use_bidirectional_attention == "vision" else ""

    @staticmethod
    def limited(settings: Arrays, max_pixels: int) -> Arrays:
        per_token = (settings.get("patch_size", 16) * settings.get("pooling_kernel_size", 3)) ** 2
        fitting = (budget for budget in _BUDGETS if budget * per_token <= max_pixels)
        return {"max_soft_tokens": max(fitting, default=_BUDGETS[0])}

    def expansion(self, arrays: Arrays) -> tuple[str, tuple[int, ...]]:
        tokens = self.token * int(arrays["num_soft_tokens_per_image"][0])
        return self.spelt(self.config.boi_token_id) + tokens + self.spelt(self.config.eoi_token_id), ()

    def for_tower(self, arrays: Arrays) -> Arrays:
        return {name: arrays[name] for name in ("pixel_values", "image_position_ids")}

    def arguments(self, text_model: Any, ids: Any, is_image: Any, features: Any) -> Arrays:
        ids = ids.masked_fill(is_image, text_model.config.pad_token_id)
        arguments = {"inputs_embeds": self.filled(text_model, ids, is_image, features)}
        if text_model.config.hidden_size_per_layer_input:
            arguments["per_layer_inputs"] = text_model.get_per_layer_inputs(ids, None)
        return arguments
