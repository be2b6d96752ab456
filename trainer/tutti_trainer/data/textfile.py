"""Opens text files in the encodings in which people save them."""

import codecs
import gzip
import io
from collections.abc import Iterator
from typing import BinaryIO, TextIO, cast

from tutti_trainer.protocol import events
from tutti_trainer.protocol.errors import InputError

MAX_ROW_CHARS = 16 << 20
TOO_LONG = f"a row is longer than the limit of {MAX_ROW_CHARS >> 20} MiB"

# UTF-32 first: its little-endian mark starts like UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def _open_bytes(path: str) -> BinaryIO:
    return cast(BinaryIO, gzip.open(path)) if path.lower().endswith(".gz") else open(path, "rb")


def _encoding(path: str) -> str:
    with _open_bytes(path) as file:
        head = file.read(4)
    for mark, name in _MARKS:
        if head.startswith(mark) and name != "utf-8-sig":
            return name
    if len(head) == 4 and (head[0] == 0) != (head[1] == 0):
        return "utf-16-be" if head[0] == 0 else "utf-16-le"
    bad_line, has_utf8 = _scan_utf8(path)
    if not bad_line:
        return "utf-8-sig"
    if has_utf8:
        raise InputError(f"{path}:{bad_line}: this line is not UTF-8, though others are", "Save the file as UTF-8.")
    events.notice(f"{path}:{bad_line} is not UTF-8, so the file is read as Windows-1252; check it with tutti preview")
    return "cp1252"


def _scan_utf8(path: str) -> tuple[int, bool]:
    """Returns the first line that is not UTF-8 (or 0), and whether any other line uses UTF-8 beyond ASCII."""
    bad_line, has_utf8 = 0, False
    decoder = codecs.getincrementaldecoder("utf-8")()
    with _open_bytes(path) as file:
        number = 1
        while piece := file.readline(1 << 20):
            try:
                has_utf8 |= not decoder.decode(piece, final=len(piece) < 1 << 20).isascii()
            except UnicodeDecodeError:
                bad_line = bad_line or number
                decoder.reset()
            number += piece.endswith(b"\n")
    return bad_line, has_utf8


def open_text(path: str) -> TextIO:
    """Opens `path` with every kind of line end turned into a newline."""
    return io.TextIOWrapper(_open_bytes(path), encoding=_encoding(path), newline=None)


def lines(file: TextIO, path: str) -> Iterator[str]:
    """Yields lines, refusing an oversized one before it fills the memory."""
    number = 0
    while line := file.readline(MAX_ROW_CHARS + 1):
        number += 1
        if len(line) > MAX_ROW_CHARS:
            raise InputError(f"{path}:{number}: {TOO_LONG}", "Split it into several rows.")
        yield line
