"""Turns rendered rows into token ids and labels."""

import bisect
import itertools
from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tutti_trainer.data import words
from tutti_trainer.data.chat.chat_template import Span
from tutti_trainer.data.images.image import Image
from tutti_trainer.spec.errors import InputError

# The tokenizer takes some 200 bytes for each character, so a longer text goes through it a window at a time.
WINDOW_CHARS = 1 << 17
_OVERLAP_TOKENS = 256
# Few tokenizers join one of these to what follows it, and none all.
_LEADS = ("0", "\ue000", "\n")
# Longer words, as in Chinese, seldom come again.
_MOST_CHARS_PER_SPACE = 16
# A new word costs four times what it would within a text. So if more than this share are new, beyond the first ones,
# whole texts are faster.
_MOST_NEW_SHARE, _FIRST_WORDS = 0.2, 20_000
# A memo is emptied at this size, which some 60,000 words reach.
_MEMO_BYTES = 12 << 20
_BYTES_PER_WORD, _BYTES_PER_CHAR, _BYTES_PER_ID = 150, 6, 4


@dataclass(frozen=True)
class Tokens:
    """`trained[i]` says that token i is predicted, which the first never is.

    `attached` is what an objective needs of the row besides. If it has two lines, the first only says where that is.
    """

    ids: NDArray[np.int32]
    trained: NDArray[np.bool_]
    attached: bytes = b""
    images: tuple[Image, ...] = ()

    def __len__(self) -> int:
        return len(self.ids)

    def cut(self, start: int, end: int) -> "Tokens":
        """An example with images is cut only at its end, and then before an image that would not fit whole."""
        assert not (start and self.images)
        end = min([end, *(image.start for image in self.images if image.end > end)])
        trained = self.trained[start:end].copy()
        trained[:1] = False
        return Tokens(self.ids[start:end], trained, self.attached, tuple(i for i in self.images if i.end <= end))

    def pieces(self, size: int) -> Iterator["Tokens"]:
        return (self.cut(start, start + size) for start in range(0, len(self), size))


class _Memo(dict[str, Any]):
    """A function's results for words. A hit runs no Python code, and its size is bounded whatever their lengths."""

    def __init__(self, function: Callable[[str], Any]) -> None:
        self._function, self._bytes, self.misses = function, 0, 0

    def __missing__(self, word: str) -> Any:
        if self._bytes > _MEMO_BYTES:
            self.clear()
            self._bytes = 0
        self._bytes += _BYTES_PER_WORD + _BYTES_PER_CHAR * len(word)
        self.misses += 1
        self[word] = result = self._function(word)
        return result


class Encoder:
    def __init__(self, tokenizer: Any) -> None:
        self._core = tokenizer.backend_tokenizer
        # A tokenizer.json may ask for these, and transformers switches them on and off at each call.
        self._core.no_truncation()
        self._core.no_padding()
        self._core.encode_special_tokens = tokenizer.split_special_tokens
        self._words = words.Words(self._core) if words.are_independent(self._core) else None
        self._words_seen = 0
        self._word_ids = _Memo(lambda word: array("i", self._tokenise(word).ids).tobytes())
        self._word_offsets = _Memo(lambda word: array("i", itertools.chain(*self._tokenise(word).offsets)))

    def _tokenise(self, text: str) -> Any:
        # The text has its start and stop tokens already; the tokenizer would add a second.
        return self._core.encode(text, add_special_tokens=False)

    def encode(self, text: str, spans: list[Span] | None, prompt_end: int = 0) -> Tokens:
        """A token trains if any of it lies in one of `spans`. With None, all do.

        The text before `prompt_end` is tokenised by itself, as a server does it.
        """
        if prompt_end:
            spans = [(0, len(text))] if spans is None else spans
            prompt = self.encode(text[:prompt_end], within(spans, 0, prompt_end))
            later = [(start - prompt_end, end - prompt_end) for start, end in within(spans, prompt_end, len(text))]
            rest = self._continuation(text[prompt_end:], later)
            return Tokens(np.concatenate([prompt.ids, rest.ids]), np.concatenate([prompt.trained, rest.trained]))
        if self._words and 0 < len(text) <= min(WINDOW_CHARS, _MOST_CHARS_PER_SPACE * text.count(" ")):
            ids, trained = self._by_word(self._words.of(text), spans)
        else:
            ids, trained = self._by_window(text, spans)
        if trained:
            trained[0] = False
        return Tokens(np.frombuffer(ids, np.int32), np.frombuffer(trained, np.bool_))

    def _by_word(self, cut: list[str], spans: list[Span] | None) -> tuple["array[int]", bytearray]:
        """Looking a word up takes a tenth of the time that the tokenizer needs for it."""
        word_ids = list(map(self._word_ids.__getitem__, cut))
        ids = array("i", b"".join(word_ids))
        self._words_seen += len(cut)
        if self._word_ids.misses > _FIRST_WORDS + _MOST_NEW_SHARE * self._words_seen:
            self._words = None
        if spans is None:
            return ids, bytearray(b"\1") * len(ids)
        starts, trained = [0, *itertools.accumulate(map(len, cut[:-1]))], bytearray(len(ids))
        bytes_before = [0, *itertools.accumulate(map(len, word_ids))]

        def tokens_before(place: int, *, wholly: bool) -> int:
            """Those that end by the character's place, or those that begin before it."""
            number = max(0, bisect.bisect_right(starts, place) - 1)
            offsets, inside = self._word_offsets[cut[number]], place - starts[number]
            own = bisect.bisect_right(offsets[1::2], inside) if wholly else bisect.bisect_left(offsets[::2], inside)
            return bytes_before[number] // _BYTES_PER_ID + own

        for start, end in spans:
            first, last = tokens_before(start, wholly=True), tokens_before(end, wholly=False)
            trained[first:last] = b"\1" * (last - first)
        return ids, trained

    def _by_window(self, text: str, spans: list[Span] | None) -> tuple["array[int]", bytearray]:
        ids, trained = array("i"), bytearray()
        for offset, window, kept in self._windows(text):
            mask = bytearray([spans is None]) * len(window)
            for start, end in spans or ():
                first, last = _overlapping(window, start - offset, end - offset)
                mask[first:last] = b"\1" * (last - first)
            ids.fromlist(window.ids[kept])
            trained += mask[kept]
        return ids, trained

    def _continuation(self, text: str, spans: list[Span]) -> Tokens:
        """By itself, `text` would get the space with which SentencePiece starts. So a character leads it."""
        for lead in _LEADS:
            own = self._tokenise(lead).ids
            tokens = self.encode(lead + text, [(start + 1, end + 1) for start, end in spans])
            if tokens.ids[: len(own)].tolist() == own:
                return Tokens(tokens.ids[len(own) :], tokens.trained[len(own) :])
        raise InputError("the tokenizer joins the answer to its prompt", "Begin the answer with a space.")

    def _windows(self, text: str) -> Iterator[tuple[int, Any, slice]]:
        """Yields where each window starts, its tokens, and those of them that the whole text would have there."""
        offset, size, first = 0, WINDOW_CHARS, 0
        window = self._tokenise(text[:size])
        while offset + size < len(text):
            # The next window starts on a token boundary, or a long run of one character would split differently.
            shift = window.token_to_chars(len(window) - _OVERLAP_TOKENS)[0] if len(window) > 2 * _OVERLAP_TOKENS else 0
            following = self._tokenise(text[offset + shift : offset + shift + WINDOW_CHARS]) if shift else None
            if following and (seam := _seam(window, following, shift)):
                yield offset, window, slice(first, seam[0])
                offset, size, first, window = offset + shift, WINDOW_CHARS, seam[1], following
            else:
                size *= 2
                window = self._tokenise(text[offset : offset + size])
        yield offset, window, slice(first, None)


def within(spans: list[Span], first: int, last: int) -> list[Span]:
    """What lies of the spans between these places."""
    return [(max(start, first), min(end, last)) for start, end in spans if max(start, first) < min(end, last)]


def _overlapping(window: Any, start: int, end: int) -> tuple[int, int]:
    """Searching spares making a Python tuple of every token's offsets."""
    tokens, chars = range(len(window)), window.token_to_chars
    if start >= 0 and end >= start:
        # Most spans begin inside a token, and end where another begins.
        first, after = window.char_to_token(start), window.char_to_token(end)
        if first is not None and after is not None and chars(after)[0] == end:
            return first, after
    first = bisect.bisect_right(tokens, start, key=lambda token: chars(token)[1])
    # Some tokenizers report a lone space as empty, at its end.
    return first, bisect.bisect_left(tokens, end, first, key=lambda token: min(chars(token)[0], chars(token)[1] - 1))


def _seam(window: Any, following: Any, shift: int) -> tuple[int, int] | None:
    """A token's number in both windows, if they agree on the middle of their overlap, far from both cut ends."""
    start, count = len(window) - 3 * _OVERLAP_TOKENS // 4, _OVERLAP_TOKENS // 2
    ids, later_ids = window.ids[start : start + count], following.ids
    place = tuple(char - shift for char in window.token_to_chars(start))
    for later in range(min(len(later_ids), 2 * _OVERLAP_TOKENS)):
        if following.token_to_chars(later) == place and later_ids[later : later + count] == ids:
            return start, later
    return None
