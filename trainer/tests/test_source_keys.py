"""Cached tokens and saved answers are keyed by the code that makes them."""

import tutti_trainer
from tutti_trainer.data import cache


def test_a_change_in_a_subfolder_changes_the_key_and_bytecode_does_not(tmp_path, monkeypatch):
    for name in ("__init__.py", "readers/csv.py", "readers/__pycache__/csv.pyc"):
        (tmp_path / "probe" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "probe" / name).write_text("")
    monkeypatch.setattr(tutti_trainer, "__path__", [*tutti_trainer.__path__, str(tmp_path)])
    before = cache.source_digests("probe")
    (tmp_path / "probe/readers/__pycache__/csv.pyc").write_text("compiled")
    assert cache.source_digests("probe") == before
    (tmp_path / "probe/readers/csv.py").write_text("DELIMITER = ';'")
    assert cache.source_digests("probe") != before
