"""Finds a generation's first cause, and decides whether another is worth starting."""

import re
import signal
from collections import defaultdict, deque

from tutti_trainer.agent import patterns
from tutti_trainer.coordination.store import Note
from tutti_trainer.protocol import events
from tutti_trainer.protocol.errors import EXIT_STOPPED

SUCCESS, STOPPED, FAILED = "success", "stopped", "failed"

_TORCHRUN_VERDICT = re.compile(r"failed \(exitcode: (-?\d+)\) local_rank: (\d+)")
_EXCEPTION = re.compile(r"(?:\[rank\d+\]: ?)?([\w.]+(?:Error|Exception|Interrupt)\b.*)")
# The same exception may come back by chance when it is the network's or the device's.
_ENVIRONMENTAL = re.compile(r"Dist\w*Error|NCCL|gloo|[Tt]imed? ?out|CUDA error|AcceleratorError|Connection|OSError")
_NO_RDMA = re.compile(r"(?i)network IB not found|Failed to initialize any NET plugin")
_LINES_KEPT = 6
_TRIES_WITHOUT_PROGRESS = 6
_LONGEST_BACKOFF = 60


def is_echo(failure: Note) -> bool:
    return bool(patterns.LOST_PEER.search(failure["message"]))


class Witness:
    """Follows the output of one torchrun."""

    def __init__(self, first_rank: int) -> None:
        self.done = False
        self.lines_heard = 0
        # The step at which training began, and the one up to which its metrics have been passed on.
        self.first_step: int | None = None
        self.relayed_step: int | None = None
        self.reported: list[Note] = []
        self._first_rank = first_rank
        self._last: dict[int | None, deque[str]] = defaultdict(lambda: deque(maxlen=_LINES_KEPT))
        self._exception: dict[int | None, str] = {}
        self._watchdog = ""
        self._exit: tuple[int, int] | None = None

    def hear(self, rank: int | None, line: str) -> None:
        self.lines_heard += 1
        if event := events.decode(line):
            self.done |= event["event"] == "done"
            if event["event"] == "start":
                self.first_step = event.get("step")
            if event["event"] in ("start", "metrics"):
                self.relayed_step = event.get("step")
            if event["event"] == "failure":
                self.reported.append({k: v for k, v in event.items() if k not in ("tutti", "event", "time")})
            return
        if rank is None and (match := _TORCHRUN_VERDICT.search(line)):
            self._exit = self._first_rank + int(match[2]), int(match[1])
        elif match := _EXCEPTION.match(line):
            self._exception[rank] = match[1]
        elif "Watchdog caught" in line:
            # NCCL's watchdog says why, and then aborts.
            self._watchdog = self._watchdog or " after: " + line[line.index("Watchdog caught") :][:300]
        if line.strip():
            self._last[rank].append(line[:300])

    def explain(self, torchrun_code: int | None, first_dead: list[int]) -> Note:
        if own := [failure for failure in self.reported if not is_echo(failure)]:
            return own[0]
        echoed = {failure["rank"] for failure in self.reported}
        rank, code = self._exit or (None, torchrun_code or -signal.SIGKILL)
        # torchrun names whichever it saw first, which may be a survivor.
        if (silent := [r for r in first_dead if r not in echoed]) and rank not in silent:
            rank, code = silent[0], -signal.SIGKILL
        elif self.reported and (rank is None or rank in echoed or not silent):
            return self.reported[0]
        failure: Note = {"rank": rank, "lines": list(self._last[rank])}
        if code < 0 or code == EXIT_STOPPED:
            name = signal.Signals(-code if code < 0 else signal.SIGTERM).name
            message = f"{'torchrun was ' * (rank is None)}ended by {name}{self._watchdog}"
            return {**failure, "reason": "Signal", "message": message}
        if rank in self._exception:
            return {**failure, "reason": "Exception", "message": self._exception[rank][:2000]}
        return {**failure, "reason": "Error", "message": f"exited with code {code}"}


def judge(failure: Note, earlier: list[Note], max_restarts: int) -> Note:
    """Adds `final`, and the seconds to wait before the restart. `earlier` holds this launch's failures."""
    stalled = 0
    while stalled < len(earlier) and earlier[-1 - stalled]["step"] >= failure["step"]:
        stalled += 1
    why = ""
    if failure.get("permanent") or _NO_RDMA.search(failure["message"]):
        return {**failure, "final": True}
    if any(_repeats(failure, other) for other in earlier):
        why = f"the same error came twice at step {failure['step']}"
    elif len(earlier) >= max_restarts:
        why = f"all {max_restarts} restarts are spent" if max_restarts else "-"
    elif stalled + 1 >= _TRIES_WITHOUT_PROGRESS:
        why = f"{_TRIES_WITHOUT_PROGRESS} tries in a row got no further"
    if why:
        return {**failure, "final": True, "message": failure["message"] + ("" if why == "-" else f" ({why})")}
    return {**failure, "final": False, "backoff": min(_LONGEST_BACKOFF, 2 ** (stalled - 1)) if stalled else 0}


def _repeats(failure: Note, other: Note) -> bool:
    def gist(note: Note) -> tuple[object, ...]:
        return note["reason"], note["step"], note["message"].partition(":")[0]

    own = failure["reason"] == "Exception" and not is_echo(failure) and not _ENVIRONMENTAL.search(failure["message"])
    return own and gist(failure) == gist(other)
