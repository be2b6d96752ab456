"""Uses the kubeflow-training SDK as a notebook does, and prints what it saw as JSON.

Usage: sdk_client.py NAMESPACE IMAGE FILE, where FILE defines train_func.
"""

import json
import runpy
import sys

from kubeflow.training import TrainingClient

namespace, image, source = sys.argv[1:]
client = TrainingClient(namespace=namespace)
client.create_job(
    name="notebook",
    train_func=runpy.run_path(source)["train_func"],
    base_image=image,
    num_workers=2,
    resources_per_worker={"cpu": 1},
    env_vars={"TORCH_DISTRIBUTED_DEBUG": "INFO"},
    labels={"team": "a"},
)
client.wait_for_job_conditions("notebook", expected_conditions={"Succeeded"}, wait_timeout=400, polling_interval=1)

logs, events = client.get_job_logs("notebook", is_master=False, verbose=True)
seen = {
    "team": client.get_job("notebook").metadata.labels["team"],
    "listed": [job.metadata.name for job in client.list_jobs()],
    "succeeded": client.is_job_succeeded("notebook"),
    "pods": sorted(client.get_job_pod_names("notebook")),
    "master_logs": client.get_job_logs("notebook")[0],
    "logs": logs,
    "events": events,
}
client.delete_job("notebook")
print(json.dumps(seen))
