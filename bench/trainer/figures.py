"""Measured values beside their aims, as a table or as JSON."""

import json
import statistics
from dataclasses import asdict, dataclass

from workload import spread


@dataclass(frozen=True)
class Figure:
    name: str
    values: list[float]
    at_least: float | None = None
    at_most: float | None = None

    def verdict(self) -> str:
        median = statistics.median(self.values)
        if self.at_least is not None:
            return f"{'meets' if median >= self.at_least else 'MISSES'} >= {self.at_least}"
        if self.at_most is not None:
            return f"{'meets' if median <= self.at_most else 'MISSES'} <= {self.at_most}"
        return ""


def report(parts: dict[str, list[Figure]], *, as_json: bool) -> None:
    if as_json:
        print(json.dumps({part: [asdict(figure) for figure in figures] for part, figures in parts.items()}, indent=2))
        return
    for part, figures in parts.items():
        print(f"\n{part.replace('_', ' ')}: median (range)")
        for figure in figures:
            digits = 0 if figure.values[0] >= 50 else 2
            print(f"  {figure.name:<58}{spread(figure.values, digits):>22}  {figure.verdict()}".rstrip())
