"""Folders that are either whole or absent, whenever the process dies."""

import hashlib
import json
import os
import re
import shutil
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

MANIFEST = "checkpoint.json"


def checkpoints_in(folder: Path) -> list[Path]:
    """Newest first."""
    found = [(int(m[1]), p) for p in folder.glob("checkpoint-*") if (m := re.fullmatch(r"checkpoint-(\d+)", p.name))]
    return [path for _, path in sorted(found, reverse=True)]


def step_of(checkpoint: Path) -> int:
    return int(checkpoint.name.rpartition("-")[2])


def digest_of(checkpoint: Path) -> str:
    """A checkpoint's identity, since its manifest has the other files' checksums (internal/runs/locate/identity.go)."""
    try:
        return hashlib.sha256((checkpoint / MANIFEST).read_bytes()).hexdigest()
    except OSError:
        return ""


def unfinished(checkpoint: Path) -> Path:
    """The mark beside a checkpoint that LLaMA-Factory is writing in place."""
    return checkpoint.with_name(f".{checkpoint.name}.unfinished")


def apply_umask(paths: Iterable[Path]) -> None:
    """Gives files the mode of any new one. safetensors writes through a temporary file that only its owner may read."""
    umask = os.umask(0o077)
    os.umask(umask)
    for path in paths:
        # Some shares and buckets have no modes.
        with suppress(OSError):
            path.chmod(path.stat().st_mode & 0o7000 | (0o777 if path.is_dir() else 0o666) & ~umask)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def empty_folder(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    path.mkdir(parents=True)


def _checksum(path: Path) -> int:
    value = 0
    with path.open("rb") as file:
        while chunk := file.read(1 << 22):
            value = zlib.crc32(chunk, value)
    return value


def seal(draft: Path, final: Path, manifest: dict[str, Any], checksums: dict[str, int]) -> None:
    (draft / MANIFEST).write_text(json.dumps({**manifest, "crc32": checksums}, indent=1))
    sync(draft / MANIFEST)
    sync(draft)
    discard(final)
    draft.rename(final)
    sync(final.parent)


def checksums(folder: Path, names: list[str]) -> dict[str, int]:
    for name in names:
        sync(folder / name)
    return {name: _checksum(folder / name) for name in names}


def damage(folder: Path, expected: dict[str, int]) -> str:
    """Describes the first file that is not as it was written."""
    for name, checksum in expected.items():
        if not (folder / name).is_file():
            return f"{name} is missing"
        if _checksum(folder / name) != checksum:
            return f"{name} has changed"
    return ""


def discard(folder: Path) -> None:
    """Renames first, so that a half-removed folder is never taken for a checkpoint."""
    if folder.exists():
        doomed = folder.with_name(f".{folder.name}.removed")
        shutil.rmtree(doomed, ignore_errors=True)
        shutil.rmtree(folder.rename(doomed))
