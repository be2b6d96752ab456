"""Moves data between a pod's volumes and S3 or the web, with no client in between. It imports no PyTorch."""

from pathlib import Path

from tutti_trainer.runtime.transfer import download, s3, web
from tutti_trainer.spec.errors import InputError

__all__ = ["fetch", "upload"]


def fetch(uri: str, to: Path) -> None:
    """Make `to` the file that `uri` names, or a folder with all that is under it. What is already there stays."""
    scheme = uri.partition("://")[0].lower()
    if scheme == "s3":
        download.save_all(s3.Bucket(uri).find(), to)
    elif scheme in ("https", "http"):
        download.save_all([web.find(uri)], to)
    else:
        raise InputError(f"cannot fetch from {scheme}://", "Use s3:// or https://.")


def upload(folder: Path, names: list[str], uri: str) -> None:
    """Put the named files of `folder` under `uri`. The last one arrives only after all the others."""
    if not uri.lower().startswith("s3://"):
        raise InputError(f"cannot upload to {uri.partition('://')[0]}://", "Use s3://BUCKET/PREFIX.")
    bucket = s3.Bucket(uri)
    if missing := [name for name in names if not (folder / name).is_file()]:
        raise InputError(f"{folder} has no file {missing[0]} to upload")
    bucket.confirm()
    download.each(names[:-1], lambda name: bucket.put(folder / name, name, unless_there=True))
    for name in names[-1:]:
        bucket.put(folder / name, name, unless_there=False)
