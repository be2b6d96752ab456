"""An Aim repository on disk or behind a server, with the names and contexts of Aim's own callback."""

import logging
from pathlib import Path

import aim

from tutti_trainer.runtime.tracking import journal
from tutti_trainer.runtime.tracking.relay import Job

# It logs each of its attempts to reach a server, ten a second.
logging.getLogger("aim").setLevel(logging.CRITICAL)


class Tracker:
    def __init__(self, job: Job) -> None:
        place = job.options["repo"]
        remote = place.startswith("aim://")
        if not remote:
            place = str(job.output / place)
            Path(place).mkdir(parents=True, exist_ok=True)
        self._repo = aim.Repo(place, init=not remote and not aim.Repo.exists(place))
        known = job.state.values.get("id")
        self._run = aim.Run(
            known,
            repo=self._repo,
            experiment=job.options["experiment"] or None,
            # A killed process leaves its lock.
            force_resume=bool(known),
            # Each of these would record the machine's environment or output.
            system_tracking_interval=None,
            log_system_params=False,
            capture_terminal_logs=False,
        )
        job.state.save(id=self._run.hash)
        self._run.name = job.name
        self._run["hparams"] = job.settings
        self.where = f"run {self._run.hash} in {place}"

    def send(self, update: journal.Update) -> None:
        for event in update.metrics:
            # A script need not log one.
            epoch = None if event.get("epoch") is None else int(event["epoch"])
            for metric, value in journal.values(event).items():
                subset, name = journal.subset_and_name(metric)
                self._run.track(value, name, event["step"], epoch, context={"subset": subset})
        if self._repo.is_remote_repo:
            # `track` only queues. The queue reconnects by itself.
            self._repo._client.get_queue().wait_for_finish()

    def close(self, finished: bool) -> None:
        self._run.close()
