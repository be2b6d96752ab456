"""Any other model that transformers loads: its own processor writes the tokens, and its own forward pass joins them."""

from typing import Any

from tutti_trainer.data.image_families.family import Arrays, Family
from tutti_trainer.spec.errors import InputError

_OF_TEXT = ("input_ids", "attention_mask", "mm_token_type_ids")


class Other(Family):
    projector = ("multi_modal_projector", "connector", "merger", "layerwise_projectors", "spatial_projectors")
    unpadded = False

    def __init__(self, *arguments: Any) -> None:
        from transformers import AutoProcessor

        try:
            super().__init__(*arguments)
            options = {"revision": self.model.revision, "trust_remote_code": self.model.trust_remote_code}
            self._processor = AutoProcessor.from_pretrained(self.model.name, **options)
        except ImportError as error:
            hint = "Name an image or an interpreter that has it: tutti.packages, or TUTTI_PYTHON."
            raise InputError(
                f"this model's processor needs a package: {' '.join(str(error).split())[:200]}", hint
            ) from None
        self._processor.image_processor = self.image_processor

    @property
    def placeholder(self) -> str:
        return str(getattr(self._processor, "image_token", self.token))

    def process(self, pixels: Any) -> Arrays:
        arrays = self._processor(
            text=[self.placeholder], images=[pixels], add_special_tokens=False, return_tensors="np"
        )
        # Such as a mask for cross-attention, which depends on the text around the image.
        for name, values in self.for_tower(arrays).items():
            if name in ("token_type_ids", "cross_attention_mask", "labels") or not hasattr(values, "shape"):
                raise InputError(f"tutti cannot give images to {self.config.model_type}, which needs {name}")
        return dict(arrays)

    def expansion(self, arrays: Arrays) -> tuple[str, tuple[int, ...]]:
        return self._processor.tokenizer.decode(arrays["input_ids"][0], clean_up_tokenization_spaces=False), ()

    def for_tower(self, arrays: Arrays) -> Arrays:
        return {name: values for name, values in arrays.items() if name not in _OF_TEXT}
