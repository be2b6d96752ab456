"""One row of a data set, and where it came from."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Row:
    """`problem` is set for a row that could not be parsed, so that later rows are still checked."""

    where: str
    fields: dict[str, Any]
    problem: str = ""


def column_key(name: str) -> str:
    """Columns match whatever their case and spacing."""
    return "_".join(name.replace("\ufeff", "").lower().split())
