"""Streams rows from CSV and its relatives, as spreadsheets write them."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator

from tutti_trainer.data.row import Notice, Recognises, Row, column_key
from tutti_trainer.data.textfile import MAX_ROW_CHARS, lines, open_text
from tutti_trainer.spec.errors import InputError

_DELIMITERS = ",;\t|"
HEADER_WITHIN = 20
_HINT = re.compile(r"sep=.\s*", re.IGNORECASE)

csv.field_size_limit(MAX_ROW_CHARS)


def read(path: str, recognises: Recognises, notice: Notice) -> Iterator[Row]:
    with open_text(path, notice) as file:
        source = lines(file, path)
        head = list(itertools.islice(source, HEADER_WITHIN))
        if not any(line.strip() for line in head):
            return
        start, delimiter = _find_header(head, recognises)
        if any(line.strip(_DELIMITERS + " \n") and not _HINT.fullmatch(line) for line in head[:start]):
            notice(f"{path}: the header is on line {start + 1}; the lines above it are skipped")
        # A header typed as "a, b" announces a space after each delimiter.
        spaced = f"{delimiter} " in head[start]
        records = _records(itertools.chain(head[start:], source), path, start, delimiter, spaced)
        header = check_header(*next(records))
        for where, cells in records:
            if any(cell.strip("\x1a").strip() for cell in cells) and [c.strip("\ufeff ") for c in cells] != header:
                yield _row(where, header, cells, delimiter)


def _find_header(head: list[str], recognises: Recognises) -> tuple[int, str]:
    for number, line in enumerate(head):
        # The delimiter that the line uses most wins; a single column has none.
        for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
            if recognises(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])):
                return number, delimiter
    first = next(n for n, line in enumerate(head) if line.strip())
    return first, max(_DELIMITERS, key=head[first].count)


def _records(
    source: Iterable[str], path: str, skipped: int, delimiter: str, spaced: bool
) -> Iterator[tuple[str, list[str]]]:
    reader = csv.reader(source, delimiter=delimiter, skipinitialspace=spaced, strict=True)
    while True:
        where = f"{path}:{skipped + reader.line_num + 1}"
        try:
            cells = next(reader, None)
        except csv.Error as error:
            hint = 'Put the whole field in quotes, and write a quote inside it as "".'
            raise InputError(f"{where}: the quotes in this row do not pair up ({error})", hint) from None
        if cells is None:
            return
        yield where, cells


def check_header(where: str, cells: list[str]) -> list[str]:
    keys = [column_key(cell) for cell in cells]
    for key in keys:
        if key and keys.count(key) > 1:
            raise InputError(f"{where}: the column {key!r} appears twice", "Rename or remove one of them.")
    return [cell.strip() for cell in cells]


def _row(where: str, header: list[str], cells: list[str], delimiter: str) -> Row:
    named = max((i + 1 for i, name in enumerate(header) if name), default=0)
    if any(cell.strip() for cell in cells[named:]):
        return Row(where, {}, f"{len(cells)} fields under {named} columns; put text with a {delimiter!r} in quotes")
    return Row(where, {name: cell for name, cell in zip(header, cells, strict=False) if name})
