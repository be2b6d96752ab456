"""The counts of the `Data:` line (internal/record/run/data.go)."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

MOST_LABELS = 1000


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

    # Those of a classifier's rows, as they first occur. One past the limit is kept, to show that it is passed.
    labels: list[str] = field(default_factory=list)

    def add_labels(self, labels: Iterable[str]) -> None:
        for label in labels:
            if len(self.labels) <= MOST_LABELS and label not in self.labels:
                self.labels.append(label)

    def add(self, other: "Tally") -> None:
        self.add_labels(other.labels)
        for name, count in vars(other).items():
            if isinstance(count, int):
                own = getattr(self, name)
                setattr(self, name, max(own, count) if name.startswith("longest") else own + count)
