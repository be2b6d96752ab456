"""Gets a cluster's run ready in a pod without GPUs, and then lets its job start."""

import json
import os
import time
from contextlib import ExitStack
from typing import Any

from tutti_trainer.commands import agent
from tutti_trainer.runtime.agent import report, setup
from tutti_trainer.runtime.agent import spec as specs
from tutti_trainer.runtime.agent.output import Output

_RELEASE_TRIES = 20
_PYTORCH_JOBS = "/apis/kubeflow.org/v1/namespaces/{}/pytorchjobs"


def main(request: dict[str, Any]) -> int:
    return agent.in_pod(request, _prepare)


def _prepare(spec: specs.Spec, _: specs.Place, output: Output) -> int:
    setup.fetch(spec, output)
    if spec.trainer:
        _check_recipe(spec, output)
    output.phase("")
    output.flush()
    jobs = os.environ.get("TUTTI_JOBS_PATH", _PYTORCH_JOBS)
    # kubectl apply may create this pod a moment before the job, or before its right to change it.
    for tries_left in reversed(range(_RELEASE_TRIES)):
        try:
            report.patch(f"{jobs}/{spec.name}", spec.release or {})
            break
        except OSError:
            if not tries_left:
                raise
            time.sleep(3)
    return 0


def _check_recipe(spec: specs.Spec, output: Output) -> None:
    """Reading every row and finding the weights also fills the caches of tokens and of the Hub, for the GPU pods."""
    from tutti_trainer.data import tokenised
    from tutti_trainer.data.settings import DataSettings
    from tutti_trainer.model import hub, teacher
    from tutti_trainer.spec import config

    output.phase("Checking the data")
    recipe = config.parse(json.loads(specs.recipe_path().read_text(encoding="utf-8")))
    if not spec.factory:
        from tutti_trainer.objectives import registry

        tokenizer, model_config = hub.load_tokenizer(recipe.model), hub.load_config(recipe.model)
        with ExitStack() as hold:
            tokenised.obtain(DataSettings.of(recipe), registry.ROW_FORMATS, tokenizer, model_config, hold)
    output.phase(f"Fetching {recipe.model.name}")
    hub.weight_files(recipe.model)
    if (own := recipe.objective.teacher) and own.name:
        output.phase(f"Fetching {own.name}")
        hub.weight_files(teacher.as_model(own))
