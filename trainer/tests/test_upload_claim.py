"""Two runs that upload to one place at the same moment."""

import json
from pathlib import Path

import pytest

from tutti_trainer.runtime import marker
from tutti_trainer.runtime.transfer import finished_model
from tutti_trainer.spec.errors import InputError


def test_a_claim_that_comes_just_after_another_run_has_finished_is_withdrawn(monkeypatch):
    objects = {}

    class Bucket:
        def __init__(self, uri):
            self.names, self.remove = lambda: list(objects), objects.pop

        def create(self, name, content):
            objects.update({marker.COMPLETE: {"run": "winner"}, name: json.loads(content)})

    monkeypatch.setattr(finished_model.s3, "Bucket", Bucket)
    monkeypatch.setattr(finished_model, "_read_marker", lambda _, name: objects[name])
    with pytest.raises(InputError, match="another model has been put into"):
        finished_model._claim("s3://bucket/model", "late", Path("out"))
    assert objects == {marker.COMPLETE: {"run": "winner"}}
    finished_model._claim("s3://bucket/model", "winner", Path("out"))
