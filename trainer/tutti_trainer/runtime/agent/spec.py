"""What Go asks of the agent (internal/job/agent.go), and what the operator tells it."""

import math
import os
import socket
import sys
import uuid
from collections.abc import MutableMapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tutti_trainer.runtime.coordination.store import ENV_STATE
from tutti_trainer.spec.errors import InputError

FORMAT = 1
# Holds `script`, as JSON, for runtime/script.py.
ENV_SCRIPT = "TUTTI_SCRIPT"


@dataclass(frozen=True, kw_only=True)
class Spec:
    name: str = ""
    # The command is tutti's trainer, which has a heartbeat and saves when asked to stop.
    trainer: bool = False
    max_restarts: int = 0
    grace_seconds: float = 30
    hang_seconds: float = 0
    patience_seconds: float = 1800
    silence_seconds: float = 0
    tracker_requirements: list[str] = field(default_factory=list)
    # LLaMA-Factory trains, and DeepSpeed will call this compiler.
    factory: bool = False
    deepspeed: bool = False
    compiler: str = ""
    # The job asked for GPUs, and must not train without.
    needs_gpu: bool = False

    # The rest is for clusters. `root` is a folder on shared storage.
    root: str = ""
    requirements: list[str] = field(default_factory=list)
    constraints: str = ""
    # These only add speed, so a run goes on without them.
    optional_requirements: list[str] = field(default_factory=list)
    code: str = ""
    script: dict[str, Any] | None = None
    fetch: list[dict[str, str]] = field(default_factory=list)
    upload: dict[str, str] | None = None
    gpus: int = 0
    report_to: str = ""
    # The pod may not write to that ConfigMap, so clients read the digest on the claim.
    digest_on_claim: bool = False
    release: dict[str, Any] | None = None
    exec: list[str] = field(default_factory=list)

    def offer_shutdown_timeout(self, env: MutableMapping[str, str]) -> None:
        """torchrun kills its children on a timer of its own, which only tutti's operator sets to the grace period."""
        env.setdefault("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", str(max(1, math.ceil(self.grace_seconds))))


def parse(raw: dict[str, Any]) -> Spec:
    if raw.pop("format", None) != FORMAT:
        raise InputError("the agent's settings are of another format", "Upgrade tutti.")
    if tuple(sys.version_info) < (3, 11):
        raise InputError(f"the image has Python {sys.version.split()[0]}", "Use one with Python 3.11 or later.")
    return Spec(**raw)


def recipe_path() -> Path:
    """The recipe lies beside the agent's settings."""
    return Path(sys.argv[2]).with_name("recipe.json")


def _number(name: str, default: int) -> int:
    return int(os.environ.get(name) or default)


def _host() -> str:
    """Only node 0's address is ever used, so the master's serves where a node is not told its own."""
    return os.environ.get("TUTTI_POD_IP") or os.environ.get("MASTER_ADDR") or os.environ.get("PET_MASTER_ADDR", "")


@dataclass(frozen=True)
class Place:
    """This node's place in the run."""

    node: int = field(default_factory=lambda: _number("PET_NODE_RANK", 0))
    nodes: int = field(default_factory=lambda: _number("PET_NNODES", 1))
    procs: int = field(default_factory=lambda: _number("PET_NPROC_PER_NODE", 1))
    # A launch is one `tutti run` or `resume`. tutti's operator numbers the attempts within it; Kubeflow's does not.
    launch: int = field(default_factory=lambda: _number("TUTTI_LAUNCH", 0))
    attempt: int = field(default_factory=lambda: _number("TUTTI_ATTEMPT", 0))
    gang_restarts: bool = field(default_factory=lambda: "TUTTI_ATTEMPT" in os.environ)
    host: str = field(default_factory=_host)
    replica: str = field(default_factory=lambda: os.environ.get("TUTTI_POD_NAME") or socket.gethostname())
    pod: str = field(default_factory=lambda: os.environ.get("TUTTI_POD_UID") or uuid.uuid4().hex)

    @property
    def fencing_token(self) -> list[int]:
        """Grows whenever all replicas are replaced, so that a straggler can tell that it is one."""
        return [self.launch, self.attempt]

    @property
    def ranks(self) -> range:
        return range(self.node * self.procs, (self.node + 1) * self.procs)


def state_folder() -> Path:
    return Path(os.environ[ENV_STATE])
