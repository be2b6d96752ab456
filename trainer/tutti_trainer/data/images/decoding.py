"""From an image's file to upright RGB pixels, alike for training and for answering."""

import importlib.util
import io
import math
import struct
from typing import Any

import numpy as np

from tutti_trainer.spec.errors import InputError

MAX_PIXELS = 100_000_000
# Pillow reads many more, and some by starting another program.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF")
_CONVERT = "Save it as JPEG, PNG, WebP, GIF, BMP or TIFF."


def require_pillow() -> None:
    if not importlib.util.find_spec("PIL"):
        hint = "Set tutti.images: true, and tutti installs it. If you have named a Python, install pillow there."
        raise InputError("images need Pillow, which is not installed", hint)


def decode(content: bytes, name: str) -> Any:
    """A Pillow image. Its size is checked before any pixel is decoded."""
    require_pillow()
    from PIL import Image, ImageOps

    # Pillow's own limit would speak first, and only warn.
    Image.MAX_IMAGE_PIXELS = None
    try:
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
        if image.width * image.height > MAX_PIXELS:
            message = f"{name} has {image.width}x{image.height} pixels, and the limit is {MAX_PIXELS:,}"
            raise InputError(message, "Make it smaller.")
        # A camera's JPEG may hold a second picture, for depth or a preview.
        if getattr(image, "is_animated", False) and image.format != "MPO":
            raise InputError(f"{name} has several frames or pages", "Save each as an image of its own.")
        ImageOps.exif_transpose(image, in_place=True)
        return _as_rgb(image, name)
    except Image.UnidentifiedImageError:
        raise InputError(f"{name} is {'in no format that tutti reads' if content else 'empty'}", _CONVERT) from None
    except (OSError, ValueError, SyntaxError, EOFError, struct.error) as error:
        raise InputError(f"{name} is broken: {error}", "Replace it, or remove the row.") from None


def _as_rgb(image: Any, name: str) -> Any:
    from PIL import Image

    if image.mode in ("I", "F"):
        raise InputError(f"{name} has 32-bit values, whose range is not known", "Save it with 8 or 16 bits.")
    if image.mode.startswith("I;16"):
        # Pillow would clip these at 255, and so make a scan white.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        # What lies under transparent pixels is often black, as is the drawing on them.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def shrunk(image: Any, max_pixels: int) -> Any:
    """As LLaMA-Factory does it."""
    if not 0 < max_pixels < image.width * image.height:
        return image
    factor = math.sqrt(max_pixels / (image.width * image.height))
    return image.resize((max(1, int(image.width * factor)), max(1, int(image.height * factor))))
