"""Streams rows from Arrow tables: Parquet files, folders from `save_to_disk`, and the Hub's data sets."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow
import pyarrow.parquet

from tutti_trainer.data.row import Row, column_key
from tutti_trainer.spec.errors import InputError

BATCH = 256
# Rows that hold photographs are taken fewer at a time.
_BATCH_BYTES = 32 << 20


def _fitting(count: int, size: int) -> int:
    """Of `count` rows that take `size` bytes."""
    return max(1, min(BATCH, _BATCH_BYTES * count // max(1, size)))


def read_parquet(path: str) -> Iterator[Row]:
    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            size = _fitting(file.metadata.num_rows, sum(group.total_byte_size for group in groups))
            yield from rows(file.iter_batches(batch_size=size, use_threads=False), f"{path}: row")
    except pyarrow.ArrowException as error:
        raise InputError(f"{path}: not a readable Parquet file: {error}", "Check that the file is whole.") from None


def read_ipc(path: str) -> Iterator[Row]:
    try:
        with pyarrow.OSFile(path) as file:
            yield from rows(pyarrow.ipc.open_stream(file), f"{path}: row")
    except pyarrow.ArrowException as error:
        hint = "Check that the file is whole, and that save_to_disk wrote it."
        raise InputError(f"{path}: not a readable Arrow stream: {error}", hint) from None


def rows(batches: Iterable[Any], place: str) -> Iterator[Row]:
    number = 0
    for batch in batches:
        kinds = {column.name: column.type for column in batch.schema}
        padded = frozenset(column_key(name) for name, kind in kinds.items() if _holds(kind, pyarrow.StructType))
        encoded = [name for name, kind in kinds.items() if _holds(kind, pyarrow.BaseExtensionType | pyarrow.MapType)]
        size = _fitting(len(batch), batch.nbytes)
        for start in range(0, len(batch), size):
            for fields in batch.slice(start, size).to_pylist():
                number += 1
                try:
                    fields.update({name: _decoded(fields[name], kinds[name]) for name in encoded})
                except ValueError as error:
                    yield Row(f"{place} {number}", {}, f"a column of JSON is not valid: {error}")
                else:
                    yield Row(f"{place} {number}", fields, padded=padded)


def _holds(kind: Any, wanted: Any) -> bool:
    return isinstance(kind, wanted) or any(_holds(kind.field(i).type, wanted) for i in range(kind.num_fields))


def _decoded(value: Any, kind: Any) -> Any:
    """`datasets` stores objects that differ from row to row as JSON text, and Spark as maps."""
    if value is None:
        return None
    if getattr(kind, "extension_name", "") == "arrow.json":
        return json.loads(value)
    if isinstance(kind, pyarrow.MapType):
        return {key: _decoded(item, kind.item_type) for key, item in value}
    if isinstance(kind, pyarrow.StructType):
        return {part.name: _decoded(value[part.name], part.type) for part in kind}
    if isinstance(value, list) and kind.num_fields:
        return [_decoded(item, kind.value_type) for item in value]
    return value
