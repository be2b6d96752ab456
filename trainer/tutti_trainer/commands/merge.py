"""`tutti export --merge`: one model folder with the adapter folded in."""

from pathlib import Path
from typing import Any

import transformers

from tutti_trainer.llamafactory import migrations
from tutti_trainer.runtime import disks
from tutti_trainer.shipping import merging
from tutti_trainer.spec import config


@disks.exporting()
def main(request: dict[str, Any]) -> None:
    transformers.logging.set_verbosity_error()
    if request.get("earlier_adapters"):
        migrations.complete(request["recipe"], Path(request["to"]))
    else:
        merging.merge(config.parse(request["recipe"]).model, request["model_dir"], Path(request["to"]))
