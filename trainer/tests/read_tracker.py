"""Prints what a tracker holds, as JSON. It runs in the trackers' environment: read_tracker.py KIND PLACE."""

import json
import os
import struct
import sys
from pathlib import Path


def tensorboard(place):
    from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

    found = EventAccumulator(place, size_guidance={"tensors": 0})
    found.Reload()
    series = {
        tag: [[e.step, e.tensor_proto.float_val[0]] for e in found.Tensors(tag)]
        for tag in found.Tags()["tensors"]
        if tag != "config"
    }
    return [{"series": series, "settings": found.Tensors("config")[0].tensor_proto.string_val[0].decode()}]


def aim(place):
    import aim
    from aim.sdk.index_manager import RepoIndexManager

    runs = []
    repo = aim.Repo(place)
    for id_ in repo.list_all_runs():
        # `aim up` does this before it shows a run.
        RepoIndexManager.get_index_manager(repo).index(id_)
        run, series = aim.Run(id_, repo=repo, read_only=True), {}
        for metric in run.metrics():
            steps, (values, *_) = metric.data.items_list()
            series[f"{metric.context.to_dict().get('subset')}/{metric.name}"] = sorted(zip(steps, values, strict=True))
        logs = run.get_terminal_logs()
        about = {"name": run.name, "experiment": run.experiment, "ended": bool(run.end_time), "logs": bool(logs)}
        runs.append({**about, "series": series, "settings": run[...]})
    return runs


def mlflow(place):
    from mlflow import MlflowClient

    client, runs = MlflowClient(place), []
    for experiment in client.search_experiments():
        for run in client.search_runs([experiment.experiment_id]):
            history = {key: client.get_metric_history(run.info.run_id, key) for key in run.data.metrics}
            series = {key: sorted([m.step, m.value] for m in values) for key, values in history.items()}
            about = {"name": run.info.run_name, "experiment": experiment.name, "status": run.info.status}
            runs.append({**about, "series": series, "settings": {**run.data.params, **run.data.tags}})
    return runs


def wandb(place):
    """From the files that `wandb sync` would send."""
    from wandb.proto.wandb_internal_pb2 import Record

    runs = []
    for file in Path(place).glob("offline-run-*/*.wandb"):
        run = {"series": {}, "settings": {}, "kinds": [], "files": [f.name for f in (file.parent / "files").iterdir()]}
        for record in map(Record.FromString, wandb_records(file.read_bytes())):
            run["kinds"].append(record.WhichOneof("record_type"))
            if record.HasField("run"):
                run |= {"id": record.run.run_id, "name": record.run.display_name, "project": record.run.project}
            if record.HasField("exit"):
                run["exit"] = record.exit.exit_code
            run["settings"] |= {item.key: item.value_json for item in record.config.update}
            row = {item.key or item.nested_key[0]: json.loads(item.value_json) for item in record.history.item}
            for name, value in row.items():
                run["series"].setdefault(name, []).append([row["train/global_step"], value])
        runs.append({**run, "bytes": file.read_bytes().decode("ascii", "ignore")})
    return runs


def wandb_records(data):
    """LevelDB's log: blocks of 32 KiB, in which a record has a header of 7 bytes and may go on in the next block."""
    at, record = 7, b""
    while at + 7 <= len(data):
        length, kind = struct.unpack_from("<HB", data, at + 4)
        record += data[at + 7 : at + 7 + length]
        at += 7 + length
        at += -at % 32768 if -at % 32768 < 7 else 0
        if kind in (1, 4):
            yield record
            record = b""


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](sys.argv[2])), flush=True)
    os._exit(0)
