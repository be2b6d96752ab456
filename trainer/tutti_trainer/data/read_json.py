"""Streams rows from JSON and JSON Lines, whichever the content turns out to be."""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

from tutti_trainer.data.row import Notice, Recognises, Row
from tutti_trainer.data.textfile import MAX_ROW_CHARS, TOO_LONG, lines, open_text
from tutti_trainer.spec.errors import InputError

_CHUNK = 1 << 16
_SPACE = re.compile(r"[\s\ufeff\x1a]*")
_PADDING = " \t\n\ufeff\x1a"


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        names = [name for name, _ in pairs]
        raise ValueError(f"the field {next(n for n in names if names.count(n) > 1)!r} appears twice")
    return fields


_DECODER = json.JSONDecoder(object_pairs_hook=_object)


def read(path: str, recognises: Recognises, notice: Notice) -> Iterator[Row]:
    with open_text(path, notice) as file:
        by_line = _holds_lines(file)
        file.seek(0)
        for row in _by_line(file, path) if by_line else _Stream(file, path).rows():
            yield from _unwrap(row, recognises)


def _holds_lines(file: TextIO) -> bool:
    head = file.read(_CHUNK)
    filled = list(filter(None, (line.strip(_PADDING) for line in head.split("\n"))))
    if len(filled) < 2 or not all(line.startswith('{"') for line in filled[:2]):
        return False
    # So do the lines of a wrapped chat, and of an envelope that has a row on each.
    text = "\n".join(filled)
    try:
        return json.JSONDecoder().raw_decode(text)[1] <= len(filled[0])
    except json.JSONDecodeError as error:
        return not (len(head) == _CHUNK and error.lineno == len(filled) > 2)
    except (ValueError, RecursionError):
        return True


def _row(where: str, value: Any) -> Row:
    if isinstance(value, dict):
        return Row(where, value)
    return Row(where, {}, f"expected an object with named fields, found {json.dumps(value)[:40]}")


def _unwrap(row: Row, recognises: Recognises) -> Iterator[Row]:
    """Opens an envelope such as {"data": [rows]}."""
    fields = {} if recognises(row.fields) else row.fields
    lists = [name for name, items in fields.items() if isinstance(items, list) and items]
    match [name for name in lists if isinstance(fields[name][0], dict) and recognises(fields[name][0])]:
        case []:
            yield row
        case [name]:
            yield from (_row(f"{row.where}: {name}[{i}]", item) for i, item in enumerate(fields[name]))
        case names:
            message = f"{row.where}: several lists hold rows: {', '.join(f'{name!r:.60}' for name in names[:5])}"
            raise InputError(message, "Save each in a file of its own, such as train.json and test.json in one folder.")


def _explain(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"not valid JSON ({error.msg.removesuffix(' at').removesuffix(' starting')} at column {error.colno})"
    return "nested too deeply" if isinstance(error, RecursionError) else str(error)


def _by_line(file: TextIO, path: str) -> Iterator[Row]:
    for number, line in enumerate(lines(file, path), 1):
        if text := line.strip(_PADDING).removesuffix(","):
            try:
                yield _row(f"{path}:{number}", _DECODER.decode(text))
            except (ValueError, RecursionError) as error:
                yield Row(f"{path}:{number}", {}, _explain(error))


class _Stream:
    """Reads an array, or values that follow each other, one value at a time."""

    def __init__(self, file: TextIO, path: str) -> None:
        self.file, self.path = file, path
        self.text, self.at, self.line = "", 0, 1

    def rows(self) -> Iterator[Row]:
        in_array = False
        while char := self._peek():
            if char == ("]" if in_array else "["):
                in_array = not in_array
                self._advance(self.at + 1)
            elif char == ",":
                self._advance(self.at + 1)
            else:
                yield _row(f"{self.path}:{self.line}", self._value())
        if in_array:
            raise InputError(f"{self.path}:{self.line}: the array is never closed", "The file looks cut short.")

    def _more(self) -> bool:
        # Doubling the buffer keeps the time linear when one long value is parsed again after each read.
        chunk = self.file.read(max(_CHUNK, len(self.text) - self.at))
        self.text, self.at = self.text[self.at :] + chunk, 0
        return bool(chunk)

    def _advance(self, to: int) -> None:
        self.line += self.text.count("\n", self.at, to)
        self.at = to

    def _peek(self) -> str:
        while True:
            space = _SPACE.match(self.text, self.at)
            self._advance(space.end() if space else self.at)
            if self.at < len(self.text) or not self._more():
                return self.text[self.at : self.at + 1]

    def _value(self) -> Any:
        while True:
            try:
                value, end = _DECODER.raw_decode(self.text, self.at)
            except (ValueError, RecursionError) as error:
                line, may_be_cut = self.line, False
                if isinstance(error, json.JSONDecodeError):
                    line += self.text.count("\n", self.at, error.pos)
                    may_be_cut = self.text.find("\n", error.pos) < 0
                if may_be_cut and len(self.text) - self.at > MAX_ROW_CHARS:
                    raise InputError(f"{self.path}:{self.line}: {TOO_LONG}", "Write one object per line.") from None
                if not (may_be_cut and self._more()):
                    raise InputError(f"{self.path}:{line}: {_explain(error)}", "Correct that line.") from None
            else:
                self._advance(end)
                return value
