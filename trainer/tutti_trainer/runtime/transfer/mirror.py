"""Keeps a run's latest checkpoint in S3, and its best one, where a restart on other nodes finds it."""

from pathlib import Path

from tutti_trainer.runtime.transfer import fetch, s3, upload

_WHOLE = ".uploaded"


class Mirror:
    def __init__(self, uri: str) -> None:
        self._uri = uri

    def put(self, checkpoint: Path, *, also_keep: str = "") -> None:
        """Earlier checkpoints go only once this one is whole."""
        names = [str(file.relative_to(checkpoint)) for file in checkpoint.rglob("*") if file.is_file()]
        (checkpoint / _WHOLE).touch()
        upload(checkpoint, [*(name for name in names if name != _WHOLE), _WHOLE], f"{self._uri}/{checkpoint.name}")
        self.clear(but=(checkpoint.name, also_keep))

    def get(self, folder: Path) -> None:
        for name in s3.Bucket(self._uri).names():
            checkpoint, _, file = name.partition("/")
            if file == _WHOLE:
                fetch(f"{self._uri}/{checkpoint}/", folder / checkpoint)

    def clear(self, *, but: tuple[str, ...] = ()) -> None:
        bucket = s3.Bucket(self._uri)
        # The marks go first, so that a half-removed checkpoint is never taken for a whole one.
        for name in sorted(bucket.names(), key=lambda name: not name.endswith(_WHOLE)):
            if name.partition("/")[0] not in but:
                bucket.remove(name)
