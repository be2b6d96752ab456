"""The counts of the `Data:` line (internal/record/run/data.go)."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Tally:
    objective: str = ""
    shape: str = ""
    rows: int = 0
    tokens: int = 0
    trained_tokens: int = 0
    images: int = 0
    longest: int = 0
    # The tokens of the longest example, once rows are cut or split.
    longest_example: int = 0
    truncated_rows: int = 0
    truncated_tokens: int = 0
    split_rows: int = 0
    dropped_rows: int = 0
    empty_rows: int = 0
    # Rows that say themselves that they are not to train.
    excluded_rows: int = 0
    unasked_rows: int = 0
    # The name, shape, rows and tokens of each source of a mixture.
    sources: list[dict[str, Any]] = field(default_factory=list)

    def add(self, other: "Tally") -> None:
        for name, count in vars(other).items():
            if isinstance(count, int):
                own = getattr(self, name)
                setattr(self, name, max(own, count) if name.startswith("longest") else own + count)
