"""tutti.preprocess: a user's function that makes rows of each row that is read."""

import random
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import GeneratorType
from typing import Any

import numpy as np

from tutti_trainer.data import cache
from tutti_trainer.data.notes import Note, Notes
from tutti_trainer.data.row import Made, Row, column_key
from tutti_trainer.spec import events, heartbeat, user_code
from tutti_trainer.spec.config import Function
from tutti_trainer.spec.errors import InputError

_RETURN = "Return a dict of columns, a list of such dicts, or None to leave the row out."
_MEND = "Mend the function. It may return None to leave a row out; rows for `tutti predict` may lack their answer."
_ATOMS = {str, int, float, bool, bytes, type(None)}


def recognises(columns: Iterable[str]) -> bool:
    """Only the function knows its rows' columns, so readers look for no other header and open no nested list."""
    return False


class Preprocessor:
    """The function must give the same rows for the same row. Workers share the rows out, and held-out rows are made
    again for scoring."""

    def __init__(self, function: Function) -> None:
        self._code = user_code.load(function, user_code.PREPROCESS)
        self.name, self.identity = str(self._code), self._code.identity
        self.left_out = Note(f"rows left out by {function.name}")

    def cache_key(self) -> list[Any]:
        """Also covers the files that the code names, such as a prompt that it reads."""
        assert self._code.imports
        named = self._code.imports.named_files(Path.cwd())
        return [self._code.name, self._code.digest, sorted({(file.name, cache.sha256(file)) for file in named})]

    def each(self, rows: Iterable[Row]) -> list[list[Row]]:
        """The rows that are made of each."""
        results, is_checked = [], False
        with _own_random_state():
            for row in rows:
                results.append(made := self._of(row))
                if not is_checked and made and made[0].made:
                    # Texts are compared, because NaN does not equal itself.
                    if repr([one.fields for one in self._of(row)]) != repr([one.fields for one in made]):
                        raise self._unrepeatable(row)
                    is_checked = True
        return results

    def rows(self, rows: Iterable[Row]) -> Iterator[Row]:
        """One at a time, and then a notice of those that were left out."""
        notes = Notes()
        for row in rows:
            with _own_random_state():
                made = self._of(row)
            notes.add(row.where, [] if made else [self.left_out])
            yield from made
        for message in notes.notices({}):
            events.notice(message)

    def again(self, row: Row, count: int) -> list[Row]:
        """The rows that were made of one before, which were so many."""
        (made,) = self.each([row])
        if len(made) != count:
            raise self._unrepeatable(row)
        return made

    def _of(self, row: Row) -> list[Row]:
        if row.problem or not row.fields:
            return [row]
        heartbeat.beat(steady=False)
        # A random choice then depends on the row alone, and not on the worker, the node or the restart.
        seed = zlib.crc32(ascii(row.fields).encode())
        random.seed(seed)
        np.random.seed(seed)
        try:
            result = self._code.call(row.where, _plain(row.fields), hint=_MEND)
            if isinstance(result, GeneratorType):
                result = self._code.calling(list).call(row.where, result, hint=_MEND)
            listed = [] if result is None else result if isinstance(result, list | tuple) else [result]
            if not all(isinstance(one, Mapping) and all(isinstance(name, str) for name in one) for one in listed):
                raise InputError(f"{row.where}: {self.name} returned {result!r:.60}", _RETURN)
            made = [_plain(one) for one in listed]
        except RecursionError:
            return [Row(row.where, {}, "nested too deeply")]
        return [
            Row(
                row.where if len(made) == 1 else f"{row.where} (row {number + 1} from {self._code.name})",
                fields,
                # Arrow's nulls may have moved to any column.
                padded=row.padded and frozenset(map(column_key, fields)),
                made=Made(row, self.identity, number, len(made)),
                conversion=row.conversion,
            )
            for number, fields in enumerate(made)
        ]

    def _unrepeatable(self, row: Row) -> InputError:
        hint = (
            "It is called more than once for a row, and in several processes, so it may keep no count or list of "
            "rows seen. Do such work beforehand; for random choices use random or numpy.random, which tutti seeds."
        )
        return InputError(f"{row.where}: {self.name} gave another result when it was called again", hint)


@contextmanager
def _own_random_state() -> Iterator[None]:
    python, numpy = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def _plain(value: Any) -> Any:
    """A copy in which arrays and tuples are lists. The function may change both what it got and what it gave."""
    if isinstance(value, Mapping):
        return {name: item if type(item) in _ATOMS else _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [item if type(item) in _ATOMS else _plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value
