"""Streams rows from an Excel workbook, with each cell as the text that a CSV file would hold."""

import contextlib
import datetime
import itertools
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any

import openpyxl
from openpyxl.utils.escape import unescape

from tutti_trainer.data.read_csv import HEADER_WITHIN, check_header
from tutti_trainer.data.row import Notice, Recognises, Row
from tutti_trainer.spec.errors import InputError

# A sheet streams, but the texts that its cells share are loaded at once.
_MAX_UNPACKED_BYTES = 2 << 30


def read(path: str, recognises: Recognises, notice: Notice) -> Iterator[Row]:
    """Reads the visible sheet that has known columns."""
    try:
        with _opened(path, values=True) as book, _opened(path, values=False) as formulas:
            visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            heads = {sheet.title: head for sheet in visible if any(map(any, head := _head(sheet)))}
            if not heads:
                return
            headers = ((title, n) for title, head in heads.items() for n, row in enumerate(head) if recognises(row))
            if len(tables := [repr(title) for title, head in heads.items() if any(map(recognises, head))]) > 1:
                hint = "Hide the sheets that are not to be read, or save each as a file of its own in one folder."
                raise InputError(f"{path}: several sheets hold rows: {', '.join(tables)}", hint)
            first = next(iter(heads))
            title, start = next(headers, (first, [any(row) for row in heads[first]].index(True)))
            if others := [repr(other) for other in heads if other != title]:
                notice(f"{path}: the sheet {title!r} is read, and not {', '.join(others)}")
            if any(map(any, heads[title][:start])):
                notice(f"{path}: the header is in row {start + 1}; the rows above it are skipped")
            header = check_header(f"{path}: row {start + 1}", heads[title][start])
            both = enumerate(zip(_cells(book[title]), _cells(formulas[title]), strict=True), 1)
            for number, (cells, written) in itertools.islice(both, start + 1, None):
                if row := _row(f"{path}: row {number}", header, cells, written):
                    yield row
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError) as error:
        hint = "Save it as an .xlsx workbook without a password."
        raise InputError(f"{path}: not a readable workbook: {error}", hint) from None


@contextlib.contextmanager
def _opened(path: str, *, values: bool) -> Iterator[Any]:
    with zipfile.ZipFile(path) as archive:
        if sum(part.file_size for part in archive.infolist()) > _MAX_UNPACKED_BYTES:
            raise InputError(f"{path}: unpacks to more than {_MAX_UNPACKED_BYTES >> 30} GiB", "Save it as CSV.")
    # openpyxl warns of every style and extension that it does not keep.
    with warnings.catch_warnings(action="ignore"):
        book = openpyxl.load_workbook(path, read_only=True, data_only=values)
    with contextlib.closing(book):
        yield book


def _cells(sheet: Any) -> Iterator[tuple[Any, ...]]:
    # Some programs state a sheet's size wrongly, which would cut it short.
    sheet.reset_dimensions()
    return iter(sheet.iter_rows())


def _head(sheet: Any) -> list[list[str]]:
    return [[_text(cell) for cell in row] for row in itertools.islice(_cells(sheet), HEADER_WITHIN)]


def _text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, str):
        return str(unescape(value)).replace("\r\n", "\n")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.date | datetime.time):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, int | float):
        # Excel shows 15 digits, and keeps a typed 50% as 0.5.
        return f"{100 * value:.15g}%" if cell.number_format.endswith("%") else f"{value:.15g}"
    return "" if value is None else str(value)


def _row(where: str, header: list[str], cells: tuple[Any, ...], written: tuple[Any, ...]) -> Row | None:
    for cell, source in zip(cells, written, strict=True):
        if cell.data_type == "e":
            return Row(where, {}, f"the cell {cell.coordinate} holds the error {cell.value}")
        if source.data_type == "f" and cell.value is None and cell.data_type == "n":
            return Row(where, {}, f"the formula in {source.coordinate} has no value; save the file with Excel")
    texts = [_text(cell) for cell in cells]
    if not any(text.strip() for text in texts) or [text.strip() for text in texts] == header:
        return None
    pairs = enumerate(itertools.zip_longest(header, texts, fillvalue=""), 1)
    return Row(where, {name or f"column {n}": text for n, (name, text) in pairs if name or text})
