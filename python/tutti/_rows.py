"""Writes rows from memory to a file that tutti reads."""

import datetime
import decimal
import json
import os
import sys
import uuid
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from tutti.errors import UsageError


def is_a(value: object, module: str, name: str) -> bool:
    """Imports nothing: a value cannot be of a class that has not been imported."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_table(value: object) -> bool:
    return is_a(value, "pandas", "DataFrame") or is_a(value, "datasets", "Dataset")


def write(rows: Any, folder: Path, name: str) -> Path:
    """`name` is the file's stem, and names the rows in errors."""
    if is_a(rows, "datasets", "Dataset") and rows.format["type"] != "custom":
        import pyarrow.parquet

        # Arrow gives each object the fields of all others. In Parquet, the reader can tell those from real ones.
        table = rows.with_format("arrow", None if rows.format["output_all_columns"] else rows.format["columns"])[:]
        pyarrow.parquet.write_table(table, folder / f"{name}.parquet")
        return folder / f"{name}.parquet"
    if isinstance(rows, Mapping) or not (isinstance(rows, Iterable) or is_table(rows)):
        raise UsageError(f"{name}: expected rows, found a {type(rows).__name__}; give one split, or a list of dicts")
    path = folder / f"{name}.jsonl"
    with path.open("w", encoding="ascii") as file:
        for number, row in enumerate(_of_frame(rows, name) if is_a(rows, "pandas", "DataFrame") else rows, 1):
            if not isinstance(row, Mapping):
                raise UsageError(f"{name}: row {number} is a {type(row).__name__}; each row must be a dict")
            try:
                file.write(json.dumps(row, default=as_json) + "\n")
            except (TypeError, ValueError, RecursionError) as error:
                raise UsageError(f"{name}: row {number}: {error}") from None
    if not path.stat().st_size:
        raise UsageError(f"{name}: there are no rows; note that a generator gives its rows only once")
    return path


def _of_frame(frame: Any, name: str) -> Iterator[dict[Any, Any]]:
    """pandas marks a missing value with NaN, NaT or NA, whatever the column holds. Each becomes None."""
    if not frame.columns.is_unique:
        raise UsageError(f"{name}: the column {frame.columns[frame.columns.duplicated()][0]!r} appears twice")
    if any(level is not None and level not in frame.columns for level in frame.index.names):
        # A named index is data, as after set_index or groupby.
        frame = frame.reset_index()
    gaps: Iterable[Any] = frame.isna().itertuples(index=False, name=None)
    for values, missing in zip(frame.itertuples(index=False, name=None), gaps, strict=True):
        yield {column: None if gap else value for column, value, gap in zip(frame, values, missing, strict=True)}


def as_json(value: Any) -> Any:
    """For the values that json does not know."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if (pandas := sys.modules.get("pandas")) and (value is pandas.NA or value is pandas.NaT):
        return None
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, decimal.Decimal | uuid.UUID):
        return str(value)
    if hasattr(value, "tolist"):
        # NumPy's and PyTorch's numbers and arrays.
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} cannot be written as JSON; make it text, a number, a list or a dict")
