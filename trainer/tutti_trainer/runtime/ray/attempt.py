"""One start of the gang: an actor in each bundle of a placement group, until all have ended or one is lost."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import RayActorError, RayTaskError, RuntimeEnvSetupError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy, PlacementGroupSchedulingStrategy

from tutti_trainer.runtime.agent import packages
from tutti_trainer.runtime.agent.output import Output
from tutti_trainer.runtime.agent.spec import Spec
from tutti_trainer.runtime.ray import replica
from tutti_trainer.runtime.ray.plan import Plan
from tutti_trainer.spec import events
from tutti_trainer.spec.errors import EXIT_STOPPED, ExplainedError, StoppedError

# The survivors of a lost replica have nothing to save.
_EXIT_SECONDS = 15
# Ray takes up to about a minute to give up on a node that does not answer.
_PING_SECONDS = 120
_SHARE = "Name a folder on storage that all nodes mount, or s3://BUCKET/PATH."
_PACKAGES = "Check tutti.packages and tutti.package_index, or name an interpreter that has them in tutti.python."

ray.cloudpickle.register_pickle_by_value(replica)


@dataclass
class LostError(Exception):
    """A replica ended in a way that a restart may fix."""

    message: str
    # Its agent was asked to stop, as it is when its pod is evicted.
    evicted: bool = False


class Attempt:
    def __init__(self, spec: Spec, plan: Plan, group: Any, output: Output, stopped: Callable[[], bool]) -> None:
        self._spec, self._plan, self._group, self._output, self._stopped = spec, plan, group, output, stopped
        self._actors: list[Any] = []
        self._node_ids = set(ray.util.placement_group_table(group)["bundles_to_node_id"].values())
        self.hosts: list[str] = []
        self.has_verdict = False
        self._began = self._next_progress = time.monotonic()
        self._held_progress: tuple[int, str] | None = None
        self._last_line: dict[int, str] = {}

    def _get(self, futures: list[Any]) -> list[Any]:
        try:
            while ray.wait(futures, num_returns=len(futures), timeout=0.5)[1]:
                if self._stopped():
                    raise StoppedError
            return list(ray.get(futures))
        except RuntimeEnvSetupError as error:
            lines = [line.strip() for line in str(error).splitlines() if line.strip()]
            cause = ([line for line in lines if line.startswith("ERROR")] or lines)[-1]
            raise ExplainedError("InstallFailed", f"Ray cannot install the packages: {cause}", _PACKAGES) from error
        except RayTaskError as error:
            raise ExplainedError("StartError", f"a node cannot start the run: {error.cause}", "") from error
        except RayActorError as error:
            raise LostError("a Ray worker was lost as the run started") from error

    def _create_actors(self, runtime_env: dict[str, Any], names: list[str]) -> list[Any]:
        for actor in self._actors:
            ray.kill(actor)
        plan, kind = self._plan, ray.remote(replica.Replica)
        options = {"num_cpus": plan.cpus, "num_gpus": plan.gpus, "runtime_env": runtime_env}
        self._actors = [
            kind.options(scheduling_strategy=PlacementGroupSchedulingStrategy(self._group, node), **options).remote(
                plan.uid, node
            )
            for node in range(len(plan.replicas))
        ]
        return self._get([actor.describe.remote(names) for actor in self._actors])

    def _install_packages(self) -> list[Any]:
        """Has Ray install the packages, unless its own Python has them on every node."""
        spec, plan = self._spec, self._plan
        needed = [] if plan.python or spec.root else spec.requirements + spec.tracker_requirements
        nodes = self._create_actors({}, list(map(packages.name_of, needed)))
        lacking = [r for r in needed if not all(packages.meets(n[2].get(packages.name_of(r), ""), r) for n in nodes)]
        if not lacking:
            return nodes
        if plan.gpus:
            probes = self._get([actor.output_of.remote(packages.GPU_PROBE) for actor in self._actors])
            lacking = packages.fit_torch(lacking, probes)
        self._output.phase("Installing packages")
        index = {name: value for name, value in plan.env.items() if name.startswith("PIP_")}
        return self._create_actors({"pip": packages.pinned(lacking, spec.constraints), "env_vars": index}, [])

    def _check_sharing(self, folder: str) -> None:
        first, *others = self._actors
        probe = f"{folder}/.tutti-probe-{self._plan.uid}"
        self._get([first.touch.remote(probe)])
        seen = self._get([actor.sees.remote(probe) for actor in others])
        self._get([first.unlink.remote(probe)])
        if not all(seen):
            nodes = f"{self.hosts[0]} and {self.hosts[1 + seen.index(False)]}"
            raise ExplainedError("BadInput", f"{nodes} do not share {folder}, so the output would be lost", _SHARE)

    def start(self, number: int, env: dict[str, str]) -> None:
        plan, nodes = self._plan, self._install_packages()
        self.hosts = [host for host, _, _ in nodes]
        for folder in plan.shared:
            self._check_sharing(folder)
        self._output.event("placed", message=self.hosts[0], path=nodes[0][1], lines=self.hosts)
        self._output.phase("")
        starts = []
        for node, actor in enumerate(self._actors):
            variables = plan.variables(node, self.hosts[node], number) | env
            starts.append(actor.start.remote(plan.command, plan.python, variables))
        self._get(starts)

    def _relay(self, node: int, line: str) -> None:
        if event := events.decode(line):
            self.has_verdict |= event["event"] == "verdict"
            if event["event"] == "progress":
                # Ray keeps the whole log and sends all of it, so progress events thin out as a run goes on.
                self._held_progress = (node, line)
                if (now := time.monotonic()) >= self._next_progress:
                    self._next_progress = now + max(0.5, (now - self._began) / 600)
                    self._release_progress()
                return
            if event["event"] != "metrics":
                self._release_progress()
        elif line.strip():
            self._last_line[node] = line
        self._print(node, line)

    def _release_progress(self) -> None:
        """The last one must not be lost, since a run's status has its loss."""
        if self._held_progress:
            self._print(*self._held_progress)
            self._held_progress = None

    def _print(self, node: int, line: str) -> None:
        self._output.line(None, line if re.match(r"\[rank-\d+] ", line) else f"[{self._plan.replicas[node]}] {line}")

    def watch(self) -> None:
        """Returns if the run has succeeded."""
        polls = {actor.poll.remote(False): node for node, actor in enumerate(self._actors)}
        codes: dict[int, int | None] = {}
        trouble: Exception | None = None
        deadline = float("inf")
        while polls and time.monotonic() < deadline:
            if self._stopped() and not isinstance(trouble, StoppedError):
                self._output.phase("Stopping")
                trouble, deadline = StoppedError(), time.monotonic() + self._spec.grace_seconds + 5
            for poll in ray.wait(list(polls), timeout=0.5)[0]:
                node = polls.pop(poll)
                try:
                    lines, code = ray.get(poll)
                except ray.exceptions.RayError:
                    codes[node] = None
                else:
                    for line in lines:
                        self._relay(node, line)
                    if code is None:
                        polls[self._actors[node].poll.remote(trouble is not None)] = node
                        continue
                    codes[node] = code
                if codes[node] != 0 and not trouble:
                    trouble, deadline = self._explain(node, codes[node]), time.monotonic() + _EXIT_SECONDS
        self._release_progress()
        # The first agent ends well only once all ranks have, and the model is where it belongs.
        if trouble and codes.get(0) != 0:
            raise trouble

    def _explain(self, node: int, code: int | None) -> Exception:
        who = f"{self._plan.replicas[node]} on {self.hosts[node]}"
        if code is None:
            return LostError(f"the Ray worker of {who} was lost")
        if code >= 128:
            return LostError(f"{who} was stopped, with code {code}", evicted=code == EXIT_STOPPED)
        message = f"{who} exited with code {code}: {self._last_line.get(node, 'it printed nothing')}"
        return ExplainedError("StartError", message, "Check that tutti.python is an interpreter on every node.")

    def has_lost_a_node(self) -> bool:
        """Tells a node's loss from a crash on it. Ray's list of nodes would lag behind the actors' deaths."""
        ping = ray.remote(num_cpus=0, max_retries=0)(replica.ping)
        places = [NodeAffinitySchedulingStrategy(node_id, soft=False) for node_id in self._node_ids]
        pings = [ping.options(scheduling_strategy=place).remote() for place in places]
        deadline = time.monotonic() + _PING_SECONDS
        while pings and time.monotonic() < deadline and not self._stopped():
            answered, pings = ray.wait(pings, timeout=0.5)
            try:
                ray.get(answered)
            except ray.exceptions.RayError:
                return True
        return bool(pings)

    def close(self) -> None:
        if sweeps := [actor.sweep.remote(self._plan.on_node) for actor in self._actors if self.hosts]:
            ray.wait(sweeps, num_returns=len(sweeps), timeout=_EXIT_SECONDS)
        ray.util.remove_placement_group(self._group)
