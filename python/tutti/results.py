"""The commands' JSON as dicts and lists, which a notebook shows as tables. docs/running.md lists the fields."""

import html
import inspect
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Generic, Literal, TypeVar

_ROWS_SHOWN = 20
_CHARACTERS_SHOWN = 2000


def _cell(value: Any) -> str:
    if isinstance(value, float):
        value = f"{value:.5g}"
    elif not isinstance(value, str):
        value = "" if value is None else json.dumps(value, ensure_ascii=False)
    return escape(value if len(value) <= _CHARACTERS_SHOWN else value[:_CHARACTERS_SHOWN] + "…")


def escape(text: str) -> str:
    # A notebook typesets what lies between two dollar signs of one element.
    return html.escape(text).replace("$", "<span>$</span>")


def _table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    def line(tag: str, cells: Sequence[Any]) -> str:
        style = 'style="text-align:left;white-space:pre-wrap"'
        return "<tr>" + "".join(f"<{tag} {style}>{_cell(cell)}</{tag}>" for cell in cells) + "</tr>"

    return f"<table>{line('th', header)}{''.join(line('td', row) for row in rows)}</table>"


class Record(dict[str, Any]):
    """A JSON object whose fields are attributes too. An annotated field that the JSON leaves out is None."""

    def __getattr__(self, name: str) -> Any:
        if name not in self and name not in inspect.get_annotations(type(self)):
            raise AttributeError(f"there is no field {name!r}; there are {', '.join(self)}")
        value = self.get(name)
        return Record(value) if isinstance(value, dict) else value

    def _repr_html_(self) -> str:
        return _table([], ([name, value] for name, value in self.items() if value not in (None, "")))


_Row = TypeVar("_Row", bound=Mapping[str, Any])


class Table(list[_Row], Generic[_Row]):
    """A list of dicts. `pandas.DataFrame(table)` takes it as it is."""

    def __init__(self, rows: Iterable[_Row] = (), shown: Sequence[str] = ()) -> None:
        super().__init__(rows)
        self._shown = shown

    def _repr_html_(self) -> str:
        half, hidden = _ROWS_SHOWN // 2, len(self) - _ROWS_SHOWN
        rows = self if hidden <= 0 else self[:half] + self[-half:]
        names = self._shown or list(dict.fromkeys(name for row in rows for name in row))
        cells = [[row.get(name) for name in names] for row in rows]
        if hidden > 0:
            cells.insert(half, [f"{hidden:,} more"])
        return _table(names, cells)


class Status(Record):
    name: str
    target: str
    kind: str
    state: Literal["Queued", "Starting", "Running", "Restarting", "Suspended", "Succeeded", "Failed"]
    step: int
    total_steps: int
    restarts: int
    output_dir: str
    model_dir: str
    phase: str | None
    loss: float | None
    eval_loss: float | None
    reward: float | None
    tokens_per_second: float | None
    seconds_left: float | None
    checkpoint: str | None
    summary: Record | None
    # These have `reason`, `message` and `hint`.
    failure: Record | None
    waiting: Record | None
    last_restart: Record | None


class Evaluation(Record):
    rows: int
    metric: str | None
    results: list[dict[str, Any]]
    comparisons: list[dict[str, Any]] | None
    forgetting: list[dict[str, Any]] | None
    answers: list[dict[str, Any]] | None

    @property
    def scores(self) -> Table[dict[str, Any]]:
        """A row for each model and metric, with the value and its 95% interval."""
        return Table(
            {"model": result["model"], "metric": metric, **score}
            for result in self.results
            for metric, score in result["metrics"].items()
        )

    def _repr_html_(self) -> str:
        tables = [self.scores, Table(self.comparisons or ()), Table(self.forgetting or ())]
        return "".join(table._repr_html_() for table in tables if table)
