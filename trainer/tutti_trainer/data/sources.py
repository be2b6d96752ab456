"""Streams the rows of a data source, whatever its format."""

import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import PurePath

from tutti_trainer.data import read_csv, read_json
from tutti_trainer.data.row import Row
from tutti_trainer.data.textfile import lines, open_text
from tutti_trainer.model import hub
from tutti_trainer.protocol.config import Source
from tutti_trainer.protocol.errors import InputError

_BATCH = 256


def read(source: Source, recognises: Callable[[Iterable[str]], bool]) -> Iterator[Row]:
    """`recognises` tells whether columns can be trained on, which finds headers and envelopes."""
    if source.hub:
        yield from _read_hub(source)
    for path in source.files or []:
        try:
            yield from _read_file(path, recognises)
        except (OSError, EOFError, UnicodeError, zlib.error) as error:
            raise InputError(f"{path}: cannot be read: {error}", "Check that the file is whole and UTF-8.") from None


def _read_file(path: str, recognises: Callable[[Iterable[str]], bool]) -> Iterator[Row]:
    match PurePath(path.lower().removesuffix(".gz")).suffix:
        case ".parquet":
            return _read_parquet(path)
        case ".csv" | ".tsv":
            return read_csv.read(path, recognises)
        case ".txt":
            return _read_lines(path)
        case _:
            return read_json.read(path, recognises)


def _read_lines(path: str) -> Iterator[Row]:
    with open_text(path) as file:
        for number, line in enumerate(lines(file, path), 1):
            if line.strip():
                yield Row(f"{path}:{number}", {"text": line.rstrip("\n")})


def _read_parquet(path: str) -> Iterator[Row]:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            batches = file.iter_batches(batch_size=_BATCH, use_threads=False)
            for number, fields in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
                yield Row(f"{path}: row {number}", fields)
    except pyarrow.ArrowException as error:
        raise InputError(f"{path}: not a readable Parquet file: {error}", "Check that the file is whole.") from None


def _read_hub(source: Source) -> Iterator[Row]:
    import datasets

    datasets.disable_progress_bars()
    with hub.explained("data set", source.hub):
        try:
            table = datasets.load_dataset(source.hub, source.subset or None, split=source.split)
        except ValueError as error:
            hint = "Check dataset_config, dataset_train_split and dataset_test_split."
            raise InputError(f"data set {source.hub}: {error}", hint) from None
    for number, fields in enumerate(table, 1):
        yield Row(f"{source.hub}: {source.split} row {number}", fields)
