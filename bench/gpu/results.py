"""From each side's events to speeds, and from those to the ratios that tutti aims for."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import schedule
from figures import Figure
from workload import Event

SAME_CONFIG_AIM = 2.5
BEST_PEER_AIM = 1.15


@dataclass
class Result:
    workload: str
    side: str
    # measured, failed, skipped or not run
    state: str
    cause: str = ""
    seconds: float = 0
    tokens_per_second: float = 0
    peak_gib: float = 0
    steps: list[Event] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)
    # None where first losses say nothing.
    loss_tolerance: float | None = None
    token_tolerance: float = 0

    @classmethod
    def of(cls, entry: schedule.Entry, events: dict[str, list[Event]], failure: str, seconds: float) -> "Result":
        result = cls(entry.workload, entry.side.name, "failed", failure, round(seconds, 1))
        method = schedule.METHODS[entry.method]
        result.loss_tolerance = entry.side.loss_tolerance or method.loss_tolerance
        result.token_tolerance = method.token_tolerance
        result.steps = [{key: event[key] for key in ("time", "tokens", "loss")} for event in events["metrics"]]
        for ready in events["ready"]:
            result.details["versions"] = ready["versions"]
        for start in events["start"]:
            if kernels := start.get("setup", {}).get("kernels"):
                result.details["kernels"] = kernels
        if events["notice"]:
            result.details["notices"] = [notice["message"] for notice in events["notice"]]
        if events["skipped"]:
            result.state, result.cause = "skipped", events["skipped"][0]["message"]
        elif events["done"] and len(result.steps) != entry.shape.steps:
            result.cause = f"it logged {len(result.steps)} steps, and not {entry.shape.steps}"
        elif events["done"]:
            result.state, result.cause = "measured", ""
            result.peak_gib = max(events["done"][-1]["peak_memory_bytes"]) / 2**30
            # Wall time between log lines, so that nothing a side does between steps goes uncounted.
            last_warm_up, *timed = result.steps[entry.shape.batches - 1 :]
            tokens = sum(step["tokens"] for step in timed)
            result.tokens_per_second = tokens / (timed[-1]["time"] - last_warm_up["time"])
        return result

    def line(self) -> str:
        outcome = f"{self.state}: {self.cause}"
        if self.state == "measured":
            loss = self.steps[0]["loss"]
            outcome = f"{self.tokens_per_second:,.0f} tokens/s, {self.peak_gib:.1f} GiB, first loss {loss:.4f}"
        shown = {name: value for name, value in self.details.items() if name != "versions"}
        details = "".join(f"\n    {name}: {value}" for name, value in shown.items())
        return f"{self.workload}: {self.side}: {outcome} ({self.seconds:.0f} s){details}"


def difference(ours: Result, theirs: Result) -> str:
    """Why two measured sides cannot have done the same work, if there is a reason."""
    tokens = [[step["tokens"] for step in result.steps] for result in (ours, theirs)]
    if any(abs(one - other) > ours.token_tolerance * other for one, other in zip(*tokens, strict=True)):
        return f"tokens {tokens[0]} and {tokens[1]}"
    losses = [result.steps[0]["loss"] for result in (ours, theirs)]
    tolerance = max(ours.loss_tolerance or 0, theirs.loss_tolerance or 0)
    if tolerance and not abs(losses[0] - losses[1]) <= tolerance * losses[1]:
        return f"first losses {losses[0]:.4f} and {losses[1]:.4f}"
    return ""


def measured_by_workload(results: list[Result]) -> dict[str, dict[str, Result]]:
    workloads: dict[str, dict[str, Result]] = {}
    for result in results:
        if result.state == "measured":
            workloads.setdefault(result.workload, {})[result.side] = result
    return workloads


def disagreements(results: list[Result]) -> Iterator[str]:
    """Holds each side against TRL as configured, which is the plainest, or else against the first."""
    for workload, sides in measured_by_workload(results).items():
        reference = sides.get(schedule.TRL_CONFIGURED.name) or next(iter(sides.values()))
        for result in sides.values():
            if found := difference(result, reference):
                yield f"{workload}: {result.side} and {reference.side} did not do the same work: {found}"


def _ratios(ours: Result, theirs: Result, aim: float | None) -> Iterator[Figure]:
    if difference(ours, theirs):
        aim = None
    name = f"{ours.side} / {theirs.side}"
    yield Figure(f"speed: {name}", [ours.tokens_per_second / theirs.tokens_per_second], at_least=aim)
    yield Figure(f"memory: {name}", [ours.peak_gib / theirs.peak_gib], at_most=1 if aim else None)


def figures(sides: dict[str, Result]) -> Iterator[Figure]:
    """A ratio gets a verdict only if all that it rests on was measured, and on the same work."""
    configured, trl = sides.get(schedule.TUTTI.name), sides.get(schedule.TRL_CONFIGURED.name)
    if configured and trl:
        yield from _ratios(configured, trl, SAME_CONFIG_AIM)
    peers = [result for name, result in sides.items() if not name.startswith("tutti")]
    if not peers:
        return
    best = max(peers, key=lambda result: result.tokens_per_second)
    complete = schedule.TRL_BEST.name in sides and schedule.UNSLOTH_BEST.name in sides
    for side in (schedule.TUTTI, schedule.TUTTI_NO_PREFIXES, schedule.TUTTI_FP8):
        if side.name in sides:
            yield from _ratios(sides[side.name], best, BEST_PEER_AIM if complete else None)
