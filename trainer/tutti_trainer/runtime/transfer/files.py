"""Serves a folder on stdin and stdout, which is how a client reaches a claim through `exec`.

This file runs alone, on whatever Python 3.8 or later an image has, so it imports only the standard library.
A request or an answer is a line of JSON followed by `bytes` of content. internal/storage/stage/remote.go is the other
end.
"""

from __future__ import annotations

import contextlib
import errno
import hashlib
import json
import os
import shutil
import stat
import sys
import zlib
from collections.abc import Iterator
from typing import Any

KINDS = {
    errno.ENOENT: "missing",
    errno.EACCES: "denied",
    errno.EPERM: "denied",
    errno.EROFS: "denied",
    errno.ENOTDIR: "invalid",
    errno.EINVAL: "invalid",
    errno.ESTALE: "changed",
    errno.EBADMSG: "damaged",
}


def heartbeat() -> None:
    """Keep a helper pod from ending."""
    with contextlib.suppress(KeyError, OSError):
        os.utime(os.environ["TUTTI_HEARTBEAT"])


def under(base: str, name: str) -> str:
    """Resolve the links on the way to `name`, though not `name` itself, and refuse to end up outside `base`."""
    base = os.path.realpath(base)
    parent, last = os.path.split(os.path.normpath(os.path.join(base, name.lstrip("/"))))
    path = os.path.join(os.path.realpath(parent), last)
    if os.path.commonpath([base, path]) != base:
        raise OSError(errno.EINVAL, "leads outside the folder")
    return path


def entry(name: str, info: os.stat_result) -> dict[str, Any]:
    kind = {"dir": stat.S_ISDIR(info.st_mode), "executable": bool(info.st_mode & stat.S_IXUSR)}
    return {"name": name, "size": info.st_size, "modified": info.st_mtime_ns, **kind}


def children(path: str) -> Iterator[dict[str, Any]]:
    heartbeat()
    for name in sorted(os.listdir(path)):
        with contextlib.suppress(FileNotFoundError):
            info = os.stat(os.path.join(path, name))
            if stat.S_ISDIR(info.st_mode) or stat.S_ISREG(info.st_mode):
                yield entry(name, info)


def walk(path: str, prefix: str, above: frozenset[str]) -> Iterator[dict[str, Any]]:
    real = os.path.realpath(path)
    if real in above:
        return
    for child in children(path):
        name = child["name"]
        if not child["dir"]:
            yield {**child, "name": prefix + name}
        elif name != "lost+found":
            yield from walk(os.path.join(path, name), f"{prefix}{name}/", above | {real})


def usage(path: str) -> dict[str, Any]:
    """Follows no link: the Hub's cache links to each of its files, and other links may lead off the claim."""
    heartbeat()
    info = os.lstat(path)
    total = entry(os.path.basename(path), info)
    if total["dir"]:
        total["size"] = 0
        for child in usage_of_children(path, []):
            total["size"] += child["size"]
            total["modified"] = max(total["modified"], child["modified"])
    return total


def usage_of_children(path: str, skip: list[str]) -> Iterator[dict[str, Any]]:
    # A run may remove its files meanwhile, and another user's folder may be closed.
    with contextlib.suppress(FileNotFoundError, PermissionError):
        for name in sorted(set(os.listdir(path)) - set(skip)):
            with contextlib.suppress(FileNotFoundError):
                yield usage(os.path.join(path, name))


def remove(path: str) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.remove(path)


def discard(path: str) -> None:
    doomed = os.path.join(os.path.dirname(path), ".removing-" + os.path.basename(path))
    if os.path.lexists(path):
        remove(doomed)
        os.rename(path, doomed)
    remove(doomed)


def checksum(path: str, kind: str, part: int) -> str:
    """See internal/storage/stage/digest.go for the kinds."""
    make = {"sha256": hashlib.sha256, "git": hashlib.sha1, "git-sha256": hashlib.sha256}.get(kind, hashlib.md5)
    options: dict[str, Any] = {"usedforsecurity": False} if sys.version_info[:2] != (3, 8) else {}
    size = os.path.getsize(path)
    part = part if kind == "parts" else max(size, 1)
    sums = []
    with open(path, "rb") as file:
        for start in range(0, max(size, 1), part):
            digest = make(b"blob %d\0" % size if kind.startswith("git") else b"", **options)
            for offset in range(start, min(size, start + part), 1 << 23):
                heartbeat()
                digest.update(file.read(min(1 << 23, start + part - offset)))
            sums.append(digest.digest())
    if kind == "parts":
        return f"{make(b''.join(sums), **options).hexdigest()}-{len(sums)}"
    return sums[0].hex()


def write(path: str, offset: int, data: bytes) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o666), "wb") as file:
        if os.fstat(file.fileno()).st_size < offset:
            raise OSError(errno.ESTALE, "another program is writing the same file")
        file.seek(offset)
        file.write(data)


def publish(draft: str, final: str, wanted: dict[str, Any]) -> None:
    if os.path.getsize(draft) != wanted["size"]:
        raise OSError(errno.ESTALE, "another program is writing the same file")
    # Some volumes keep neither modes nor times.
    with contextlib.suppress(OSError):
        os.utime(draft, ns=(wanted["modified"], wanted["modified"]))
        if wanted["executable"]:
            os.chmod(draft, 0o775)
    os.replace(draft, final)


def handle(root: str, request: dict[str, Any], data: bytes) -> tuple[dict[str, Any], bytes]:
    op, name = request["op"], request.get("name", "")
    path = under(root, request["path"])
    if zlib.crc32(data) != request["crc"]:
        raise OSError(errno.EBADMSG, "a block arrived damaged")
    if op == "stat":
        return {"entry": entry(os.path.basename(path), os.stat(path))}, b""
    if op == "list":
        return {"entries": list(children(path))}, b""
    if op == "walk":
        return {"entries": list(walk(path, "", frozenset()))}, b""
    if op == "usage":
        entries = list(usage_of_children(path, request.get("skip", [])))
        return {"entries": entries, "free": shutil.disk_usage(path).free}, b""
    if op == "sum":
        return {"sum": checksum(path, **request["digest"])}, b""
    if op == "read":
        with open(path, "rb") as file:
            file.seek(request["offset"])
            content = file.read(request["length"])
            return {"entry": entry("", os.fstat(file.fileno()))}, content
    if op == "write":
        write(under(path, name), request["offset"], data)
    elif op == "publish":
        publish(under(path, name), under(path, request["as"]["name"]), request["as"])
    elif op == "sweep":
        folder, prefix = os.path.split(under(path, name))
        for sibling in os.listdir(folder):
            if sibling.startswith(prefix) and sibling != os.path.basename(request.get("keep", "")):
                os.remove(os.path.join(folder, sibling))
    elif op not in ("remove", "discard") or path == os.path.realpath(root):
        raise OSError(errno.EINVAL, f"cannot {op} this")
    elif op == "remove":
        remove(path)
    else:
        discard(path)
    return {}, b""


def serve(root: str) -> None:
    # Pods of one namespace may differ in their user, but share a group.
    os.umask(0o002)
    for line in sys.stdin.buffer:
        heartbeat()
        request = json.loads(line)
        try:
            answer, content = handle(root, request, sys.stdin.buffer.read(request["bytes"]))
        except OSError as error:
            kind = KINDS.get(error.errno or 0, "")
            where = os.path.normpath(os.path.join("/", request["path"]))
            user = f" for user {os.getuid()} in groups {sorted({os.getgid(), *os.getgroups()})}"
            message = f"{where}: {error.strerror}{user if kind == 'denied' else ''}"
            answer, content = {"error": message, "kind": kind}, b""
        answer.update(bytes=len(content), crc=zlib.crc32(content))
        sys.stdout.buffer.write(json.dumps(answer).encode() + b"\n")
        sys.stdout.buffer.write(content)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    serve(sys.argv[1])
