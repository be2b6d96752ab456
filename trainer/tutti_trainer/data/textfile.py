"""Opens text files in the encodings in which people save them."""

import gzip
import io
from collections.abc import Iterator
from typing import BinaryIO, TextIO, cast

from tutti_trainer.data.row import Notice
from tutti_trainer.spec.errors import InputError

MAX_ROW_CHARS = 16 << 20
TOO_LONG = f"a row is longer than the limit of {MAX_ROW_CHARS >> 20} MiB"
NOT_UTF8 = "this line is not UTF-8, though others are"

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_SAMPLE_BYTES = 1 << 16
# chardet takes text with a terminal's escape codes for a binary file. Tabs keep UTF-16 and UTF-32 valid.
_NO_CONTROLS = bytes.maketrans(bytes(range(1, 32)), b"\t" * 31)


def _open_bytes(path: str) -> BinaryIO:
    return cast(BinaryIO, gzip.open(path)) if path.lower().endswith(".gz") else open(path, "rb")


def _sample(path: str) -> bytes:
    """The first stretch that is more than ASCII, which in a large file may lie far from the start."""
    with _open_bytes(path) as file:
        while stretch := file.read(_SAMPLE_BYTES):
            if not stretch.isascii() or b"\0" in stretch:
                return stretch + file.read(_SAMPLE_BYTES)
    return b""


def _refuse_mixed(path: str) -> None:
    """Windows-1252 would garble the lines of a joined file that are UTF-8."""
    first: dict[bool, int] = {}
    with io.TextIOWrapper(_open_bytes(path), encoding="utf-8", errors="replace") as file:
        for number, line in enumerate(lines(file, path), 1):
            if not line.isascii():
                first.setdefault("\ufffd" not in line, number)
    if len(first) > 1:
        raise InputError(f"{path}:{first[False]}: {NOT_UTF8}", "Save the file as UTF-8.")


def open_text(path: str, notice: Notice) -> TextIO:
    """Opens `path` with every kind of line end turned into a newline.

    A byte that does not decode becomes a lone surrogate, so that its row is refused by line.
    """
    import chardet

    found = chardet.detect(_sample(path).translate(_NO_CONTROLS), include_encodings=_ENCODINGS, compat_names=False)
    encoding = found["encoding"] or "utf-8"
    if encoding == "cp1252":
        _refuse_mixed(path)
        notice(f"{path} is not UTF-8, so it is read as Windows-1252; check it with tutti preview")
    return io.TextIOWrapper(_open_bytes(path), encoding=encoding, errors="surrogateescape", newline=None)


def lines(file: TextIO, path: str) -> Iterator[str]:
    """Yields lines, refusing an oversized one before it fills the memory."""
    number = 0
    while line := file.readline(MAX_ROW_CHARS + 1):
        number += 1
        if len(line) > MAX_ROW_CHARS:
            raise InputError(f"{path}:{number}: {TOO_LONG}", "Split it into several rows.")
        yield line
