"""The ways in which rows and requests name an image, and how its bytes are had."""

import base64
import os
import re
import stat
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote, urlsplit

from tutti_trainer.spec.errors import InputError

# A path, a web address, a data URI, or a file's bytes.
Source = str | bytes

MAX_BYTES = 64 << 20
_TOO_LARGE = f"has more than {MAX_BYTES >> 20} MiB, which is the limit"
# In the order in which they are believed: Parquet has a path beside the bytes, which is only the file's old name.
_KEYS = ("bytes", "base64", "image_url", "image", "url", "path")
# How JPEG, PNG, GIF and WebP files begin in base64. No path is as long as such a file.
_BASE64 = re.compile(r"(/9j/|iVBORw0KGgo|R0lGOD|UklGR)[A-Za-z0-9+/=\s]{40,}")
_TYPES = {b"\xff\xd8": "jpeg", b"GIF8": "gif", b"RIFF": "webp", b"BM": "bmp", b"II": "tiff", b"MM": "tiff"}
_WEB = ("http://", "https://")


@dataclass(frozen=True)
class Access:
    """What a source may make this process read. A server allows no files."""

    files: bool = False
    web: bool = False
    # How to allow web addresses.
    remedy: str = "Set tutti.allow_image_urls: true to fetch them."

    @staticmethod
    def of_rows(web: bool) -> "Access":
        """For rows that a model is asked. Its recipe can no longer be changed."""
        return Access(True, web, "Download it and name the file, since the run did not set tutti.allow_image_urls.")


def source_of(value: Any, name: str) -> Source | None:
    """Of a cell or a message's part, as any tool writes it. None for a part that only marks a place."""
    if isinstance(value, dict):
        key = next((key for key in _KEYS if value.get(key)), "")
        if key in ("bytes", "base64") and isinstance(value[key], str) and not value[key].startswith("data:"):
            return "data:;base64," + str(value[key])
        return source_of(value[key], name) if key else None
    if isinstance(value, str) and _BASE64.fullmatch(value):
        return "data:;base64," + value
    if value is None or isinstance(value, str | bytes):
        return value or None
    raise InputError(f"{name} must be an image's path, address or bytes, not {str(value)[:40]}")


def is_path(source: Source) -> bool:
    return isinstance(source, str) and not source[:8].lower().startswith(("data:", *_WEB))


def located(source: Source, folder: str) -> Source:
    """A relative path starts at `folder`."""
    if not isinstance(source, str) or not is_path(source):
        return source
    return os.path.join(folder, unquote(urlsplit(source).path) if source.startswith("file://") else source)


def shown(source: Source) -> str:
    """For errors. An address may have a password or a signature."""
    if isinstance(source, bytes) or source[:5].lower() == "data:":
        return "the embedded image"
    name = source if is_path(source) else re.sub(r"(?<=//)[^/]*@|[?#].*", "", source)
    return f"the image {name[:300]!r}"


def read(source: Source, access: Access) -> bytes:
    """The image's file, or the start of one that is over the limit."""
    if isinstance(source, bytes):
        content = source
    elif source[:5].lower() == "data:":
        content = _from_data_uri(source)
    elif not is_path(source):
        if not access.web:
            raise InputError(f"{shown(source)} is at a web address", access.remedy)
        content = _fetched(source)
    elif access.files:
        content = _from_file(source)
    else:
        raise InputError(f"{shown(source)} is no data URI", "Send it as data:image/png;base64,...")
    if len(content) > MAX_BYTES:
        raise InputError(f"{shown(source)} {_TOO_LARGE}", "Make it smaller.")
    return content


def data_uri(content: bytes) -> str:
    kind = next((kind for start, kind in _TYPES.items() if content.startswith(start)), "png")
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def as_text(value: Any) -> str:
    """For JSON, which has no bytes. Read again, it is the same source."""
    return data_uri(value) if isinstance(value, bytes) else str(value)


def _from_data_uri(uri: str) -> bytes:
    try:
        return base64.b64decode("".join(uri.partition(";base64,")[2].split()), validate=True)
    except ValueError:
        raise InputError("the embedded image is not valid base64") from None


def _from_file(path: str) -> bytes:
    try:
        # Opening a pipe would wait for ever.
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise InputError(f"{shown(path)} is not a file")
        with open(path, "rb") as file:
            return file.read(min(os.fstat(file.fileno()).st_size, MAX_BYTES + 1))
    except (OSError, ValueError) as error:
        hint = "A relative path starts at media_dir, or without that key at the data file's folder."
        raise InputError(f"{shown(path)} cannot be read: {getattr(error, 'strerror', None) or error}", hint) from None


def _fetched(url: str) -> bytes:
    from tutti_trainer.runtime.transfer import download, web

    def whole(remote: download.Remote) -> bytes:
        content = bytearray()
        for chunk in remote.read(0, None):
            content += chunk
            if len(content) > MAX_BYTES:
                break
        return bytes(content)

    try:
        remote = web.find(url)
        return download.retried(lambda: whole(remote))
    except (download.TransientError, ValueError, RuntimeError) as error:
        raise InputError(f"{shown(url)} cannot be fetched: {error}") from None
