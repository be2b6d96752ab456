"""The rules that Go has too. Its tests read the same cases from rules/."""

import json
import os
from pathlib import Path

import pytest

from tutti_trainer.runtime.agent import restarts, verdict
from tutti_trainer.runtime.agent.spec import Place, Spec
from tutti_trainer.runtime.ray.plan import Plan

LOST_PEER = "RuntimeError: Connection closed by peer"


def read(name):
    return json.loads((Path(__file__).with_name("rules") / f"{name}.json").read_text())


def each(name, key):
    return pytest.mark.parametrize("case", read(name)[key], ids=lambda case: case["name"])


def only_the_last(incidents):
    return [False] * (len(incidents) - 1) + [True]


@each("restarts", "budgets")
def test_the_budget_on_ray(case):
    budget = restarts.GangBudget(case["max_restarts"])
    waits = [budget.restart(disrupted=incident == "lost", now=0) for incident in case["incidents"]]
    assert [wait is None for wait in waits] == only_the_last(case["incidents"])


@each("restarts", "budgets")
def test_the_agents_budget(case):
    failures, agents = [], 0
    for step, incident in enumerate(case["incidents"]):
        reason, message = ("Exception", LOST_PEER) if incident == "lost" else ("Signal", "ended by SIGKILL")
        failure = {"reason": reason, "message": message, "step": step, "agents": agents}
        failures.append(restarts.judge(failure, failures, case["max_restarts"], nodes=2))
        agents += incident == "lost"
    assert [failure["final"] for failure in failures] == only_the_last(case["incidents"])


def test_the_backoff():
    budget, now = restarts.GangBudget(100), 0
    for restart in read("restarts")["backoffs"]:
        now += restart["ran_seconds"]
        assert budget.restart(disrupted=False, now=now) == restart["waits_seconds"]
        now += restart["waits_seconds"]


@each("first_cause", "cases")
def test_the_first_cause(case):
    scanner = verdict.LogScanner(first_rank=4)
    for line in case["lines"]:
        scanner.scan(5, line)
    scanner.scan(4, f"[rank4]: {LOST_PEER}")
    scanner.scan(None, f"E1225 api.py:874] failed (exitcode: {case['exit_code']}) local_rank: 1 (pid: 7) of binary")
    failure = scanner.explain(1, [])
    assert (failure["rank"], failure["reason"], failure["message"]) == (5, case["reason"], case["message"])


@pytest.mark.parametrize(("message", "wanted"), read("first_cause")["consequences"].items())
def test_consequences_are_told_from_causes(message, wanted):
    assert verdict.is_consequence({"message": message}) == wanted


@pytest.mark.parametrize(("message", "wanted"), read("first_cause")["no_rdma"].items())
def test_no_restart_is_tried_without_rdma(message, wanted):
    failure = {"reason": "Exception", "message": message, "step": 0}
    assert restarts.judge(failure, [], 10, nodes=2)["final"] == wanted


@each("rank_variables", "cases")
def test_a_replica_on_ray_is_told_its_place(case):
    replicas = [f"replica-{node}" for node in range(case["nodes"])]
    plan = Plan(uid="uid", replicas=replicas, command=[], procs=case["procs"], cpus=1, env=case.get("own", {}))
    env = plan.variables(case["node"], "10.0.0.1", case["attempt"])
    Spec(grace_seconds=case["grace_seconds"]).offer_shutdown_timeout(env)
    assert {name: env[name] for name in case["want"]} == case["want"]


@each("rank_variables", "cases")
def test_the_agent_reads_its_place(case, monkeypatch):
    monkeypatch.setattr(os, "environ", case["want"])
    place = Place()
    assert all(getattr(place, name) == case[name] for name in ("nodes", "procs", "node", "attempt"))
    assert place.gang_restarts


def test_the_agent_needs_only_torchruns_variables(monkeypatch):
    given = {"PET_NNODES": "2", "PET_NPROC_PER_NODE": "4", "PET_NODE_RANK": "1", "PET_MASTER_ADDR": "job-node-0-0.job"}
    monkeypatch.setattr(os, "environ", given)
    place = Place()
    assert (place.host, place.ranks, place.fencing_token) == ("job-node-0-0.job", range(4, 8), [0, 0])
    assert not place.gang_restarts
