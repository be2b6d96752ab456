"""A file at a URL."""

import http.client
import re
import ssl
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from email.utils import mktime_tz, parsedate_tz
from typing import Any

from tutti_trainer.runtime.transfer.download import CHUNK, Checksum, Remote, TransientError, retried
from tutti_trainer.spec.errors import InputError

SILENCE_SECONDS = 120


@contextmanager
def _get(url: str, shown: str, byte_range: str) -> Iterator[Any]:
    headers = {"User-Agent": "tutti", **({"Range": f"bytes={byte_range}"} if byte_range else {})}
    try:
        with urllib.request.urlopen(urllib.request.Request(url, headers=headers), timeout=SILENCE_SECONDS) as answer:
            yield answer
    except urllib.error.HTTPError as error:
        message = f"{shown} answered {error.code} {error.reason}"
        error.close()
        if error.code == 416:
            raise EOFError(message) from None
        if error.code in (408, 429) or error.code >= 500:
            busy = TransientError(message)
            busy.wait = _asked_wait(error.headers)
            raise busy from None
        raise InputError(message, "Check the URL. A signed one may have expired.") from None
    except (OSError, http.client.HTTPException) as error:
        if isinstance(getattr(error, "reason", None), ssl.SSLCertVerificationError):
            raise InputError(f"cannot trust {shown}: {error}", "For a private authority, set SSL_CERT_FILE.") from None
        raise TransientError(f"cannot reach {shown}: {error}") from None


def _asked_wait(headers: Any) -> float:
    """Reads the Hub's `RateLimit: "api";r=0;t=55`, or Retry-After, which holds seconds or a date."""
    if exhausted := re.search(r"r=0;\s*t=(\d+)", headers.get("RateLimit", "")):
        return float(exhausted[1])
    after = headers.get("Retry-After", "").strip()
    if date := parsedate_tz(after):
        return mktime_tz(date) - time.time()
    return float(after) if after.isdecimal() else 0


def _version(answer: Any) -> str:
    return str(answer.headers.get("ETag") or answer.headers.get("Last-Modified") or "")


def find(uri: str) -> Remote:
    parts = urllib.parse.urlsplit(uri)
    # The query may be a signature.
    shown = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
    if not parts.hostname or "@" in parts.netloc:
        raise InputError(f"{shown} has no host, or has a password in it", "Use a public or a signed URL.")
    url = urllib.parse.quote(uri.partition("#")[0], safe="%/:=&?~+!$,;'@()*[]")
    pinned = None
    if parts.fragment.startswith("sha256="):
        pinned = Checksum("sha256", parts.fragment.removeprefix("sha256=").lower())
        if not re.fullmatch("[0-9a-f]{64}", pinned.value):
            raise InputError(f"{shown} has a malformed #sha256=", "It takes 64 hexadecimal digits.")

    def probe(byte_range: str) -> Any:
        with _get(url, shown, byte_range) as answer:
            return answer

    # One byte, because signed URLs refuse HEAD. An empty file has none.
    try:
        first = retried(lambda: probe("0-0"))
    except EOFError:
        first = retried(lambda: probe(""))
    length = first.headers.get("Content-Range" if first.status == 206 else "Content-Length", "").rpartition("/")[2]
    size, version = int(length) if length.isdigit() else None, _version(first)
    ranged = first.status == 206 and size is not None and bool(version or pinned)

    def read(start: int, end: int | None) -> Generator[bytes, None, None]:
        with _get(url, shown, f"{start}-{end - 1}" if ranged and end else "") as answer:
            if _version(answer) != version or (ranged and answer.status != 206):
                raise RuntimeError(f"{shown} changed while it was read")
            while chunk := answer.read(CHUNK):
                yield chunk

    date = parsedate_tz(first.headers.get("Last-Modified"))
    modified = mktime_tz(date) if date else None
    return Remote(
        name="", shown=shown, size=size, version=version, modified=modified, read=read, ranged=ranged,
        checksum=lambda: pinned,
    )  # fmt: skip
