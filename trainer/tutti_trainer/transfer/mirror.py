"""Keeps a run's latest checkpoint in S3, where a restart on other nodes finds it."""

from pathlib import Path

from tutti_trainer.transfer import fetch, s3, upload

_WHOLE = ".uploaded"


class Mirror:
    def __init__(self, uri: str) -> None:
        self._uri = uri

    def put(self, checkpoint: Path) -> None:
        """Earlier checkpoints go only once this one is whole."""
        names = [str(file.relative_to(checkpoint)) for file in checkpoint.rglob("*") if file.is_file()]
        (checkpoint / _WHOLE).touch()
        upload(checkpoint, [*(name for name in names if name != _WHOLE), _WHOLE], f"{self._uri}/{checkpoint.name}")
        self.clear(but=checkpoint.name)

    def get(self, folder: Path) -> None:
        whole = [name.partition("/")[0] for name in s3.Bucket(self._uri).names() if name.endswith("/" + _WHOLE)]
        if latest := max(whole, key=lambda name: int(name.partition("-")[2]), default=""):
            fetch(f"{self._uri}/{latest}/", folder / latest)

    def clear(self, *, but: str = "") -> None:
        bucket = s3.Bucket(self._uri)
        # The marks go first, so that a half-removed checkpoint is never taken for a whole one.
        for name in sorted(bucket.names(), key=lambda name: not name.endswith(_WHOLE)):
            if name.partition("/")[0] != but:
                bucket.remove(name)
