"""Small copies of the rows' images, for a report that the page shows without reading any other file."""

import io
from collections.abc import Iterator

from tutti_trainer.data.images import decoding, sources
from tutti_trainer.data.images.image import Image
from tutti_trainer.data.images.prompt_tokens import images_in
from tutti_trainer.evaluation.questions import Question

_SIDE = 128
# Each takes a few kilobytes of the report.
MOST_IN_A_ROW, MOST_IN_A_REPORT = 4, 2000


def of_each(questions: list[Question]) -> Iterator[list[str]]:
    """As data URIs."""
    left = MOST_IN_A_REPORT
    for question in questions:
        shown = images_in(question.prompt)[: min(left, MOST_IN_A_ROW)]
        left -= len(shown)
        yield list(map(_thumbnail, shown))


def _thumbnail(image: Image) -> str:
    content, file = sources.read(image.source, sources.Access(files=True)), io.BytesIO()
    pixels = decoding.decode(content, sources.shown(image.source))
    pixels.thumbnail((_SIDE, _SIDE))
    pixels.save(file, "JPEG")
    return sources.data_uri(file.getvalue())
