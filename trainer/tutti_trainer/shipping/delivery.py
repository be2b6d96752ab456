"""Takes the finished model to S3 and to the Hub. Until it has arrived, the run has not succeeded."""

import json
from contextlib import suppress
from pathlib import Path

from tutti_trainer.runtime import marker
from tutti_trainer.runtime.agent.output import Output
from tutti_trainer.runtime.agent.spec import Spec, recipe_path
from tutti_trainer.runtime.coordination.store import run_id
from tutti_trainer.spec import config
from tutti_trainer.spec.errors import ExplainedError

# Beside a model whose delivery has failed, with the id of its run. The agents' store says as much, but on Ray that
# does not outlast a launch.
_TRAINED = ".trained"


def _recipe() -> config.Recipe:
    return config.parse(json.loads(recipe_path().read_text(encoding="utf-8")))


def check_destination(spec: Spec) -> None:
    """For the first node, before the ranks start."""
    if spec.trainer and spec.upload:
        from tutti_trainer.runtime.transfer import finished_model

        finished_model.check_destination(spec.upload["uri"], overwrite=_recipe().output.overwrite)


def is_all_that_remains(spec: Spec) -> bool:
    """Whether an earlier launch of this run has trained to the end."""
    with suppress(OSError):
        return spec.trainer and Path(_recipe().output.model_dir, _TRAINED).read_text() == run_id()
    return False


def deliver(spec: Spec, output: Output) -> None:
    """For the first node, once the ranks have ended well."""
    if not spec.trainer:
        return
    recipe = _recipe()
    try:
        if spec.upload:
            from tutti_trainer.runtime.transfer import finished_model

            output.phase(f"Uploading to {spec.upload['uri']}")
            finished_model.upload(Path(spec.upload["from"]), spec.upload["uri"], overwrite=recipe.output.overwrite)
        if recipe.hub:
            _push(spec, recipe.hub, Path(recipe.output.model_dir), output)
    except BaseException:
        with suppress(OSError):
            Path(recipe.output.model_dir, _TRAINED).write_text(run_id())
        raise
    if spec.upload and recipe.output.mirror:
        from tutti_trainer.runtime.transfer.mirror import Mirror

        Mirror(recipe.output.mirror).clear()


def _push(spec: Spec, hub: config.Hub, folder: Path, output: Output) -> None:
    from tutti_trainer.shipping import push_to_hub

    marker.require_own(folder)
    output.phase(f"Pushing to {hub.repo}")
    try:
        output.event("notice", message=f"pushed to {push_to_hub.push(hub, folder)}")
    except ExplainedError as error:
        place = spec.upload["uri"] if spec.upload else folder
        hint = f"{error.hint} The model is in {place}; `tutti resume {spec.name}` tries the push again."
        raise ExplainedError("UploadFailed", error.message, hint) from None
