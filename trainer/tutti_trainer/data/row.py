"""One row of a data set, and where it came from."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from tutti_trainer.spec.config import Conversion

# Whether these columns can be trained on. Readers use it to find a header row, or rows nested in a JSON object.
Recognises = Callable[[Iterable[str]], bool]
Notice = Callable[[str], None]


class Row(NamedTuple):
    """`problem` is set for a row that could not be parsed, so that later rows are still checked.

    `padded` names the columns whose objects have every key that any row has, as null where they had none.
    `conversion` is its source's, and says how the fields are read.
    """

    where: str
    fields: dict[str, Any]
    problem: str = ""
    padded: frozenset[str] = frozenset()
    made: "Made | None" = None
    conversion: Conversion | None = None

    @property
    def as_read(self) -> "Row":
        return self.made.source if self.made else self


class Made(NamedTuple):
    """Says that a row is number `position`, from 0, of the `total` that tutti.preprocess made of `source`."""

    source: Row
    by: str
    position: int
    total: int


@functools.lru_cache(maxsize=1024)
def column_key(name: str) -> str:
    """Columns match whatever their case and spacing."""
    return "_".join(name.replace("\ufeff", "").lower().split())
