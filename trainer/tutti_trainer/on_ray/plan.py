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


def load() -> Plan:
    return Plan(**json.loads(os.environ[ENV]))
