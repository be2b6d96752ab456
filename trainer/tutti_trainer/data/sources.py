"""Streams the rows of a data source, whatever its format."""

import contextlib
import itertools
import threading
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePath
from typing import Any

from tutti_trainer.data import cache, read_csv, read_json, selection
from tutti_trainer.data.row import Notice, Recognises, Row, column_key
from tutti_trainer.data.textfile import lines, open_text
from tutti_trainer.runtime import hub_errors
from tutti_trainer.spec import heartbeat
from tutti_trainer.spec.config import Source
from tutti_trainer.spec.errors import InputError

WATCH_SECONDS = 2.0


def name_of(source: Source) -> str:
    return source.name or source.hub or ", ".join(source.files or map(name_of, source.mixture or []))


class Reader:
    """Reads sources that are not mixtures. It asks the Hub for each only once."""

    def __init__(self, recognises: Recognises, notice: Notice, reshape: Callable[[Row], Row] | None = None) -> None:
        self._recognises, self._notice, self._reshape = recognises, notice, reshape
        self._tables: dict[str, Any] = {}
        self._counts: dict[str, int] = {}

    def files(self, source: Source) -> list[str]:
        """The local files that hold a source, which for the Hub means fetching it."""
        if source.hub:
            return [file["filename"] for file in self._table(source).cache_files]
        return source.files or []

    def rows(self, source: Source) -> Iterator[Row]:
        rows = self._chosen_columns(source)
        if source.slice or source.sample:
            rows = itertools.compress(_as_progress(rows), selection.chosen(source, self._count(source)))
        if source.conversion:
            rows = (row._replace(conversion=source.conversion) for row in rows)
        return map(self._reshape, rows) if self._reshape else rows

    def first(self, source: Source, count: int | None, *, repeating: bool = False) -> Iterator[Row]:
        """So many rows, or all. A source that is `repeating` starts again at its end, and must not be empty."""
        passes = itertools.repeat(source) if repeating and count else [source]
        return itertools.islice(itertools.chain.from_iterable(map(self.rows, passes)), count)

    def _count(self, source: Source) -> int:
        if source.hub:
            return len(self._table(source))
        if repr(source) not in self._counts:
            self._counts[repr(source)] = sum(1 for _ in _as_progress(self._all_columns(source)))
        return self._counts[repr(source)]

    def _chosen_columns(self, source: Source) -> Iterator[Row]:
        if not source.columns:
            return self._all_columns(source)
        kept = {column_key(name) for name in source.columns}
        return (
            row._replace(fields={name: value for name, value in row.fields.items() if column_key(name) in kept})
            for row in self._all_columns(source)
        )

    def _all_columns(self, source: Source) -> Iterator[Row]:
        if source.hub:
            from tutti_trainer.data import read_arrow

            batches = self._table(source).with_format("arrow").iter(read_arrow.BATCH)
            yield from read_arrow.rows(batches, f"{source.hub}: {source.split} row")
        for path in source.files or []:
            try:
                yield from self._file(path)
            except (OSError, EOFError, UnicodeError, zlib.error) as error:
                raise unreadable(path, error) from None

    def _file(self, path: str) -> Iterator[Row]:
        match PurePath(path.lower().removesuffix(".gz")).suffix:
            case ".parquet" | ".arrow" as ending:
                from tutti_trainer.data import read_arrow

                return read_arrow.read_parquet(path) if ending == ".parquet" else read_arrow.read_ipc(path)
            case ".xlsx":
                from tutti_trainer.data import read_xlsx

                return read_xlsx.read(path, self._recognises, self._notice)
            case ".csv" | ".tsv":
                return read_csv.read(path, self._recognises, self._notice)
            case ".txt":
                return self._lines(path)
            case _:
                return read_json.read(path, self._recognises, self._notice)

    def _lines(self, path: str) -> Iterator[Row]:
        with open_text(path, self._notice) as file:
            for number, line in enumerate(lines(file, path), 1):
                if line.strip():
                    yield Row(f"{path}:{number}", {"text": line.rstrip("\n")})

    def _table(self, source: Source) -> Any:
        if repr(source) not in self._tables:
            self._tables[repr(source)] = _load(source)
        return self._tables[repr(source)]


def _as_progress(rows: Iterator[Row]) -> Iterator[Row]:
    """Passing over a large file's rows may outlast the hang timeout."""
    for number, row in enumerate(rows):
        if number % 10_000 == 0:
            heartbeat.beat(steady=False)
        yield row


def unreadable(path: str, error: Exception) -> InputError:
    return InputError(f"{path}: cannot be read: {error}", "Check that the file is whole and UTF-8.")


@contextlib.contextmanager
def _growth_as_progress(*folders: Path) -> Iterator[None]:
    """Downloading and converting a large data set is one call, which may outlast the hang timeout."""
    done = threading.Event()

    def watch() -> None:
        known = None
        while not done.wait(WATCH_SECONDS):
            sizes = [cache.size_of(folder) for folder in folders]
            if sizes != known:
                heartbeat.beat(steady=False)
            known = sizes

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()


def _load(source: Source) -> Any:
    import datasets
    from huggingface_hub import constants

    datasets.disable_progress_bars()
    # Files that are named stand for the split, whatever it is called and however it is sliced.
    files = {source.split.partition("[")[0]: source.hub_files} if source.hub_files else None
    downloads = Path(constants.HF_HUB_CACHE, "datasets--" + source.hub.replace("/", "--"))
    with (
        hub_errors.explained("data set", source.hub),
        _growth_as_progress(downloads, Path(datasets.config.HF_DATASETS_CACHE)),
    ):
        try:
            return datasets.load_dataset(
                source.hub,
                source.subset or None,
                split=source.split,
                data_dir=source.hub_dir or None,
                data_files=files,
                revision=source.revision or None,
                keep_in_memory=False,
            )
        except ValueError as error:
            hint = "Check dataset_config, dataset_train_split and dataset_test_split."
            raise InputError(f"data set {source.hub}: {error}", hint) from None
