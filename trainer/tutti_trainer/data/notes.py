"""What happened to rows on their way to tokens, counted by kind, so that nothing is left out without a word."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

_NAMES_SHOWN = 10


class Note(NamedTuple):
    """`what` is the kind, and `name` the column or key. A note without `what` gives no notice.

    `change` says why such rows can get other tokens than an earlier tutti gave, for a checkpoint that is refused.
    """

    what: str
    remedy: str = ""
    name: str = ""
    change: str = ""


@dataclass
class _Count:
    first: str
    remedy: str
    rows: int = 0
    names: set[str] = field(default_factory=set)


class Notes:
    def __init__(self) -> None:
        self._counts: dict[str, _Count] = {}
        self.changes: set[str] = set()

    def add(self, where: str, notes: Iterable[Note]) -> None:
        """Counts one row."""
        kinds = set()
        for note in sorted(notes):
            if note.change:
                self.changes.add(note.change)
            if not note.what:
                continue
            count = self._counts.setdefault(note.what, _Count(where, note.remedy))
            count.rows += note.what not in kinds
            kinds.add(note.what)
            if note.name and len(count.names) < _NAMES_SHOWN:
                count.names.add(note.name)

    def first(self, note: Note) -> str:
        count = self._counts.get(note.what)
        return count.first if count else ""

    def notices(self, remedies: dict[str, str]) -> list[str]:
        """`remedies` has those, by kind, that are known only once all rows are read."""
        lines = []
        for what, count in self._counts.items():
            names = f" ({', '.join(repr(name[:60]) for name in sorted(count.names))})" if count.names else ""
            remedy = remedies.get(what, count.remedy)
            lines.append(f"{what}{names}: {count.rows} (first: {count.first})" + (f"; {remedy}" if remedy else ""))
        return lines
