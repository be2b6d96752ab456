"""Weights & Biases, with the names of transformers' own callback, and nothing about the machine."""

import netrc
import os
import shutil
import uuid
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

# These must be set before the import.
os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
os.environ.setdefault("WANDB_SILENT", "true")

import wandb

from tutti_trainer.runtime.tracking import journal
from tutti_trainer.runtime.tracking.relay import Job
from tutti_trainer.spec import events

# Each of these would record the machine's environment, code or output.
_NOTHING_ELSE = {
    "console": "off",
    "disable_git": True,
    "disable_code": True,
    "save_code": False,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
    "host": "tutti",
}
_STEP = "train/global_step"


class Tracker:
    def __init__(self, job: Job) -> None:
        options, state = job.options, job.state
        if "id" not in state.values:
            state.save(id=uuid.uuid4().hex[:12])
        if options["server"]:
            os.environ["WANDB_BASE_URL"] = options["server"]
        mode = options["mode"] or os.environ.get("WANDB_MODE") or "online"
        if mode == "online" and not _has_key():
            events.notice("Weights & Biases has no key, so its run stays offline; export WANDB_API_KEY to send it")
            mode = "offline"
        self._run = wandb.init(
            id=state.values["id"],
            name=job.name,
            project=options["project"] or os.environ.get("WANDB_PROJECT") or "tutti",
            entity=options["entity"] or None,
            dir=job.output,
            mode=mode,
            resume="allow" if mode == "online" else None,
            settings=wandb.Settings(init_timeout=30, **_NOTHING_ELSE),
        )
        self._run.config.update(job.settings, allow_val_change=True)
        self._run.define_metric("*", step_metric=_STEP)
        folder = Path(self._run.dir).parent
        self.where = str(self._run.url) if mode == "online" else f"wandb sync {folder}"
        # The client only queues, and an offline run cannot be resumed. So each start sends all that the run lacks.
        self._sent = int(self._run.summary.get(_STEP, -1)) if self._run.resumed else -1
        self.send(journal.read(job.output / "events.jsonl", journal.Cursor()))
        if mode == "offline":
            for earlier in set(folder.parent.glob(f"offline-run-*-{self._run.id}")) - {folder}:
                shutil.rmtree(earlier)

    def send(self, update: journal.Update) -> None:
        # A step cannot be taken back. A resumed run repeats its losses exactly.
        for event in update.after(self._sent):
            values = {"/".join(journal.subset_and_name(name)): value for name, value in journal.values(event).items()}
            self._run.log({**values, _STEP: event["step"]})
            self._sent = max(self._sent, event["step"])

    def close(self, finished: bool) -> None:
        self._run.finish(exit_code=0 if finished else 1)


def _has_key() -> bool:
    """Asks no server."""
    server = os.environ.get("WANDB_BASE_URL", "https://api.wandb.ai")
    with suppress(OSError, netrc.NetrcParseError):
        if netrc.netrc(os.environ.get("NETRC")).authenticators(urlsplit(server).netloc):
            return True
    return bool(os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"))
