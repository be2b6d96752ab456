"""MLflow's low-level client, which unlike its callback adds nothing about the machine."""

import os
import re
from typing import Any

# The relay tries again by itself. These must be set before the import.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "30")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "WARNING")

from mlflow import MlflowClient
from mlflow.entities import Metric, Param

from tutti_trainer.runtime.tracking import journal
from tutti_trainer.runtime.tracking.relay import Job

_LONGEST_PARAM = 500
_LONGEST_NAME = 250
_SQLITE = "sqlite:///"


class Tracker:
    def __init__(self, job: Job) -> None:
        uri = job.options["uri"] or os.environ.get("MLFLOW_TRACKING_URI") or f"{_SQLITE}mlflow.db"
        if local := uri.startswith(_SQLITE):
            uri = f"{_SQLITE}{job.output / uri.removeprefix(_SQLITE)}"
        self._client, self._state = MlflowClient(uri), job.state
        if "id" not in job.state.values:
            name = job.options["experiment"] or "tutti"
            known = self._client.get_experiment_by_name(name)
            # The default place for artifacts is in the working directory.
            artifacts = str(job.output / "mlartifacts") if local else None
            experiment = known.experiment_id if known else self._client.create_experiment(name, artifacts)
            job.state.save(id=self._client.create_run(experiment, run_name=job.name).info.run_id)
        self._id = job.state.values["id"]
        self._client.update_run(self._id, status="RUNNING")
        # A parameter cannot change, and a resume on other nodes changes some.
        logged = self._client.get_run(self._id).data.params
        params = [Param(key, value) for key, value in _flat(job.settings).items() if key not in logged]
        self._client.log_batch(self._id, params=params)
        self.where = f"run {self._id} in {uri}"

    def send(self, update: journal.Update) -> None:
        # MLflow would keep both values of a step that is taken again. A resumed run repeats its losses exactly.
        fresh = update.after(sent := self._state.values.get("step", -1))
        metrics = [
            Metric(_accepted(name), value, int(event["time"] * 1000), event["step"])
            for event in fresh
            for name, value in journal.values(event).items()
        ]
        if metrics:
            self._client.log_batch(self._id, metrics=metrics)
            self._state.save(step=max(sent, *(event["step"] for event in fresh)))

    def close(self, finished: bool) -> None:
        self._client.set_terminated(self._id, "FINISHED" if finished else "KILLED")


def _accepted(name: str) -> str:
    """MLflow refuses a whole batch for one name that has other characters, or that is not a plain relative path."""
    parts = re.sub(r"[^\w./ -]", "_", name)[: _LONGEST_NAME - 1].split("/")
    return "/".join(re.sub(r"^\.|^$", "_", part) for part in parts)[:_LONGEST_NAME]


def _flat(settings: dict[str, Any], prefix: str = "") -> dict[str, str]:
    flat = {}
    for key, value in settings.items():
        if isinstance(value, dict):
            flat.update(_flat(value, f"{prefix}{key}."))
        elif value not in (None, ""):
            flat[prefix + key] = str(value)[:_LONGEST_PARAM]
    return flat
