"""Folders that are either whole or absent, whenever the process dies."""

import json
import os
import re
import shutil
import zlib
from pathlib import Path
from typing import Any

MANIFEST = "checkpoint.json"


def checkpoints_in(folder: Path) -> list[Path]:
    """Newest first."""
    found = [(int(m[1]), p) for p in folder.glob("checkpoint-*") if (m := re.fullmatch(r"checkpoint-(\d+)", p.name))]
    return [path for _, path in sorted(found, reverse=True)]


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
