"""Which names of a base model a push hides. `tutti push` passes the same cases."""

import json
from pathlib import Path

import pytest

from tutti_trainer.shipping.to_hub import publishable

RULES = json.loads((Path(__file__).with_name("rules") / "base_paths.json").read_text())
CONFIG, KEY = "adapter_config.json", "base_model_name_or_path"


@pytest.mark.parametrize(("base", "published"), RULES["published"].items())
def test_a_push_hides_where_the_base_model_was(tmp_path, base, published):
    (tmp_path / CONFIG).write_text(json.dumps({KEY: base}))
    sent = publishable(tmp_path, [CONFIG], RULES["recorded_name"])[CONFIG]
    assert json.loads(sent if isinstance(sent, bytes) else sent.read_bytes())[KEY] == published
