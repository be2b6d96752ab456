"""What Go asks of the driver (internal/job/ray.go)."""

import json
import os
from dataclasses import dataclass, field

ENV = "TUTTI_RAY"


@dataclass(frozen=True, kw_only=True)
class Plan:
    uid: str
    replicas: list[str]
    command: list[str]
    # These are per replica.
    procs: int
    cpus: float
    gpus: int = 0
    memory: int = 0
    env: dict[str, str] = field(default_factory=dict)
    python: str = ""
    start_seconds: float = 0
    # Folders that every node must see.
    shared: list[str] = field(default_factory=list)
    # The output is on the only node, which was `host` before this launch.
    on_node: bool = False
    host: str = ""
    launch: int = 0
    begun: bool = False

    @property
    def bundle(self) -> dict[str, float]:
        amounts = {"CPU": self.cpus, "GPU": self.gpus, "memory": self.memory}
        return {name: amount for name, amount in amounts.items() if amount}

    def variables(self, node: int, host: str, attempt: int) -> dict[str, str]:
        """Returns a replica's environment. As under the operator, `env` cannot change its place in the gang."""
        defaults = {"OMP_NUM_THREADS": str(max(1, int(self.cpus) // self.procs)), "PYTHONUNBUFFERED": "1"}
        if not self.gpus:
            # Ray leaves all GPUs visible to an actor that has asked for none.
            defaults["CUDA_VISIBLE_DEVICES"] = ""
        place = {
            "PET_NNODES": str(len(self.replicas)),
            "PET_NPROC_PER_NODE": str(self.procs),
            "PET_NODE_RANK": str(node),
            "TUTTI_JOB_UID": self.uid,
            "TUTTI_LAUNCH": str(self.launch),
            "TUTTI_ATTEMPT": str(attempt),
            "TUTTI_POD_IP": host,
            "TUTTI_POD_NAME": self.replicas[node],
        }
        return defaults | self.env | place


def load() -> Plan:
    return Plan(**json.loads(os.environ[ENV]))
