"""The interface of a family. Its first half needs no weights, and its second half is given them."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tutti_trainer.data.images.image import Image
from tutti_trainer.spec.config import Model

Arrays = dict[str, Any]


class Family:
    """`settings` are the image processor's, and `joint` those of the processor around it."""

    # The last parts of the names of the modules that make up the projector. The tower is what else reads images.
    projector: tuple[str, ...] = ("multi_modal_projector",)
    # Whether `arguments`, `positions` and `two_way` do all that the whole model does between tower and text model.
    unpadded = True
    # The layers in which an image's tokens all see each other: "", "sliding" or "all".
    two_way = ""

    def __init__(self, model: Model, config: Any, tokenizer: Any, settings: Arrays, joint: Arrays) -> None:
        from transformers import AutoImageProcessor

        self.model, self.config, self.tokenizer, self.settings, self.joint = model, config, tokenizer, settings, joint
        self.token_id: int = config.image_token_id
        # With torchvision installed, the default would resize differently.
        self.image_processor = AutoImageProcessor.from_pretrained(
            model.name,
            revision=model.revision,
            trust_remote_code=model.trust_remote_code,
            config=config,
            processor_config=dict(settings),
            backend="pil",
        )

    @functools.cached_property
    def token(self) -> str:
        """The one that takes an image's features."""
        return self.spelt(self.token_id)

    def spelt(self, token_id: int) -> str:
        return str(self.tokenizer.convert_ids_to_tokens(token_id))

    @property
    def placeholder(self) -> str:
        """What a chat template writes for an image, and `expansion` replaces."""
        return self.token

    @property
    def written(self) -> str:
        """The placeholder with the marks around it, for a template that knows nothing of images."""
        return self.placeholder

    @property
    def token_range(self) -> tuple[int, int] | None:
        """The fewest and the most tokens of an image, where the family scales by area."""
        return None

    @staticmethod
    def limited(settings: Arrays, max_pixels: int) -> Arrays:
        """The settings that keep an image within `max_pixels`, if the image processor has any."""
        return {}

    def process(self, pixels: Any) -> Arrays:
        """Of one Pillow image."""
        return dict(self.image_processor([pixels], return_tensors="np"))

    def expansion(self, arrays: Arrays) -> tuple[str, tuple[int, ...]]:
        """The text of a processed image's tokens, and their grid if `positions` needs it."""
        raise NotImplementedError

    def for_tower(self, arrays: Arrays) -> Arrays:
        """Those that the model's `get_image_features` takes."""
        return {"pixel_values": arrays["pixel_values"]}

    def features(self, output: Any) -> Any:
        """From what `get_image_features` gives for one image, to a row for each of its tokens."""
        return output.pooler_output[0]

    def positions(self, length: int, images: Sequence[Image]) -> NDArray[np.int64] | None:
        """An example's, as (axes, tokens), unless they are the plain ones. Later tokens go on from the last."""
        return None

    def arguments(self, text_model: Any, ids: Any, is_image: Any, features: Any) -> Arrays:
        """What the text model takes in place of `ids`. `features` has a row for each token that `is_image` marks."""
        # The token for images may lie beyond the embeddings.
        return {"inputs_embeds": self.filled(text_model, ids.masked_fill(is_image, 0), is_image, features)}

    @staticmethod
    def filled(text_model: Any, ids: Any, is_image: Any, features: Any) -> Any:
        embeddings = text_model.get_input_embeddings()(ids)
        return embeddings.masked_scatter(is_image[..., None], features.to(embeddings.dtype))
