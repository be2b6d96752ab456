"""Runs Axolotl's own preparation of data, in a process of its own: `make axolotl-tools` installs it.

It reads a JSON list of config files, and writes each one's examples, and the keys that Axolotl knows.
"""

# ruff: noqa: E402

import json
import os
import sys
from pathlib import Path
from unittest import mock

# Its telemetry is off, and has no client to send with.
os.environ.update(AXOLOTL_DO_NOT_TRACK="1", DO_NOT_TRACK="1", HF_HUB_OFFLINE="1")
sys.modules["posthog"] = mock.MagicMock()
# It imports these for retrying downloads and for packing, neither of which happens here.
sys.modules["requests"] = sys.modules["numba"] = mock.MagicMock()

import yaml
from axolotl.loaders.tokenizer import load_tokenizer
from axolotl.utils.config import normalize_cfg_datasets, validate_config
from axolotl.utils.data import sft
from axolotl.utils.data.utils import handle_long_seq_in_dataset
from axolotl.utils.dict import DictDefault
from axolotl.utils.schemas.config import AxolotlInputConfig


def examples(path):
    cfg = validate_config(DictDefault(yaml.safe_load(Path(path).read_text())))
    cfg.tokenizer_config, cfg.base_model_config, cfg.dataset_num_proc = cfg.base_model, cfg.base_model, None
    normalize_cfg_datasets(cfg)
    tokenizer, found = load_tokenizer(cfg), []
    for entry in cfg.datasets:
        rows, _ = sft._load_and_process_single_dataset(entry, cfg, tokenizer, "train", cfg.seed)
        found += [[row["input_ids"], row["labels"]] for row in handle_long_seq_in_dataset(rows, cfg.sequence_len, cfg)]
    return found


if __name__ == "__main__":
    request = Path(sys.argv[1])
    fields = AxolotlInputConfig.model_fields
    answer = {
        "examples": [examples(path) for path in json.loads(request.read_text())],
        "keys": [field.alias or name for name, field in fields.items()],
    }
    request.write_text(json.dumps(answer))
