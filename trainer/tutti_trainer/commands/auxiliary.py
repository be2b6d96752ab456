"""`eval`, `predict` or `--checkpoint` as a job on a run's cluster (internal/runs/locate/auxiliary.go).

The result goes back as events, because a job's log is the one way out that every kind of cluster has.
"""

import base64
import io
import os
import tarfile
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from tutti_trainer.checkpoint import commit, finished, migrations
from tutti_trainer.commands import evaluate, predict, unpack
from tutti_trainer.evaluation.local_ranks import PATIENCE_SECONDS
from tutti_trainer.evaluation.rank_pool import RankPool
from tutti_trainer.parallel import world as worlds
from tutti_trainer.runtime import marker
from tutti_trainer.spec import config, events
from tutti_trainer.spec.errors import InputError

_MOST_BYTES, _PART_CHARS = 256 << 20, 12_000


def main(request: dict[str, Any]) -> None:
    runs = request["runs"]
    with tempfile.TemporaryDirectory() as scratch:
        for run in runs:
            run["answers"] = str(Path(run["recipe"]["output"]["dir"], ".answers").absolute())
            if run.get("steps") and os.environ["RANK"] == "0":
                run["recipe"]["output"]["model_dir"] = str(_unpacked(run))
            elif "model_digest" in run and os.environ["RANK"] == "0":
                finished.check_still_there(run["name"], Path(run["recipe"]["output"]["model_dir"]), run["model_digest"])
        if request["command"] == "unpack":
            _send(Path(runs[0]["recipe"]["output"]["model_dir"]))
            return
        settings = replace(config.parse(runs[0]["recipe"]).train, backend="", timeout_seconds=PATIENCE_SECONDS)
        # NCCL starts only when it is used, which is for a model that no card can hold.
        world = worlds.join(settings, sharded=True)
        pool = RankPool(world)
        if world.rank:
            pool.serve()
        else:
            _lead({**request["options"], "runs": runs}, request["command"], pool, Path(scratch))
            pool.dismiss()
            _send(Path(scratch))
        worlds.leave()


def _lead(request: dict[str, Any], command: str, pool: RankPool, folder: Path) -> None:
    if command == "evaluate":
        evaluate.main(request | {"report": folder / "report.json"}, pool)
        return
    with (folder / "predictions.jsonl").open("w", encoding="utf-8") as file:
        file.writelines(line + "\n" for line in predict.lines(request, pool))


def _is_own(checkpoint: Path, digests: dict[int, str]) -> bool:
    if any(digests.values()):
        return digests.get(commit.step_of(checkpoint)) == commit.digest_of(checkpoint)
    return migrations.predates_digests(checkpoint)


def _unpacked(run: dict[str, Any]) -> Path:
    """The first of the wanted steps that is kept, as a model among the run's answers."""
    paths = commit.checkpoints_in(Path(run["recipe"]["output"]["dir"]))
    own = {int(step): digest for step, digest in run.get("checkpoints", {}).items()}
    kept = {commit.step_of(path): path for path in paths if _is_own(path, own)}
    step = next((step for step in run["steps"] if step in kept), None)
    if step is None:
        hint = f"Name one of the steps {', '.join(map(str, sorted(kept)))}." if kept else "Set save_steps to keep some."
        if gone := [step for step in run["steps"] if step in own]:
            message = f"the checkpoint of step {gone[0]} of {run['name']} is gone, pruned or replaced by another run's"
            raise InputError(message, hint if kept else "")
        raise InputError(f"--checkpoint: {run['name']} has kept no such checkpoint", hint)
    events.notice(f"the checkpoint of {run['name']} is that of step {step}")
    folder = Path(run["answers"], "models", f"{step}-{commit.digest_of(kept[step])[:16]}")
    # The marker is written last, so a folder without it is made again.
    if not (folder / marker.COMPLETE).exists():
        folder.mkdir(parents=True, exist_ok=True)
        unpack.main({"recipe": run["recipe"], "checkpoint": kept[step], "data": run["data"], "to": str(folder)})
    return folder


def _send(folder: Path) -> None:
    files = [file for file in folder.rglob("*") if file.is_file()]
    if sum(file.stat().st_size for file in files) > _MOST_BYTES:
        message = f"the result is larger than the {_MOST_BYTES >> 20} MiB that come back from a job"
        raise InputError(message, f"Use fewer rows; a model stays in {folder}, from where `tutti stage` copies it.")
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as archive:
        for file in files:
            archive.add(file, str(file.relative_to(folder)))
    text = base64.b64encode(packed.getvalue()).decode()
    for number, start in enumerate(range(0, len(text), _PART_CHARS)):
        events.emit("sent", step=number, message=text[start : start + _PART_CHARS])
