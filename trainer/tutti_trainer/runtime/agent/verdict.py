"""Finds the first cause of a generation's failure."""

import signal
from collections import defaultdict, deque

from tutti_trainer.runtime.agent import patterns
from tutti_trainer.runtime.coordination.store import Note
from tutti_trainer.spec import events

SUCCESS, STOPPED, FAILED = "success", "stopped", "failed"

_LINES_KEPT = 6
# A shell reports a signal as 128 plus its number, of which Linux has 64.
_SIGNAL_BASE = 128
_LAST_SIGNAL = 64
_UNFINISHED: Note = {
    "reason": "Error",
    "message": "exited with code 0 before training was done",
    "hint": "Something that the recipe runs, such as a reward or a model's own code, ends the process. Mend that.",
    "permanent": True,
}


def is_consequence(failure: Note) -> bool:
    """Whether a failure only says that a peer went away."""
    return bool(patterns.CONSEQUENCE.search(failure["message"]))


class LogScanner:
    """Follows the output of one torchrun. Like internal/record/diagnose, it passes tests/rules/first_cause.json."""

    def __init__(self, first_rank: int) -> None:
        self.done = False
        self.lines_seen = 0
        # The step at which training began, and the one up to which its metrics have been passed on.
        self.first_step: int | None = None
        self.relayed_step: int | None = None
        self.reported: list[Note] = []
        self._first_rank = first_rank
        self._log_tail: dict[int | None, deque[str]] = defaultdict(lambda: deque(maxlen=_LINES_KEPT))
        self._exception: dict[int | None, str] = {}
        self._watchdog = ""
        self._exit: tuple[int, int] | None = None

    @property
    def has_exit(self) -> bool:
        """Whether torchrun has told how a rank ended."""
        return self._exit is not None

    def scan(self, rank: int | None, line: str) -> None:
        """Takes a line from a rank, or with None from torchrun."""
        self.lines_seen += 1
        event = events.decode(line)
        if event:
            self._scan_event(event)
            return
        text = patterns.RANK_PREFIX.sub("", line)
        if not text.strip():
            return
        self._log_tail[rank].append(text[:300])
        child_exit = patterns.TORCHRUN_EXIT.search(text)
        if child_exit and rank is None:
            self._exit = self._first_rank + int(child_exit[2]), int(child_exit[1])
        elif patterns.EXCEPTION.match(text):
            self._exception[rank] = text.strip()[:2000]
        watchdog = patterns.NCCL_WATCHDOG.search(text)
        if watchdog and not self._watchdog:
            self._watchdog = watchdog[0]

    def _scan_event(self, event: Note) -> None:
        self.done |= event["event"] == "done"
        if event["event"] == "start":
            self.first_step = event.get("step")
        if event["event"] in ("start", "metrics"):
            self.relayed_step = event.get("step")
        if event["event"] == "failure":
            self.reported.append({k: v for k, v in event.items() if k not in ("tutti", "event", "time")})

    def explain(self, torchrun_code: int | None, first_dead: list[int]) -> Note:
        for failure in self.reported:
            if not is_consequence(failure):
                return failure
        if self._exit and self._exit[1] == 0:
            return {"rank": self._exit[0], **_UNFINISHED}
        if torchrun_code == 0 and not self.reported:
            return {"rank": first_dead[0] if first_dead else None, **_UNFINISHED}
        survivors = {failure["rank"] for failure in self.reported}
        silent = [rank for rank in first_dead if rank not in survivors]
        rank, code = self._exit or (None, torchrun_code or -signal.SIGKILL)
        # torchrun names whichever it saw first, which may be a survivor.
        if silent and rank not in silent:
            rank, code = silent[0], -signal.SIGKILL
        elif self.reported and (rank is None or rank in survivors or not silent):
            return self.reported[0]
        return self._explain_exit(rank, code)

    def _explain_exit(self, rank: int | None, code: int) -> Note:
        lines = list(self._log_tail[rank])
        failure: Note = {"rank": rank, "lines": lines}
        if _SIGNAL_BASE < code <= _SIGNAL_BASE + _LAST_SIGNAL:
            code = _SIGNAL_BASE - code
        if code < 0:
            who = "torchrun was " if rank is None else ""
            message = f"{who}ended by {_signal_name(-code)}{_after(self._watchdog)}"
            return {**failure, "reason": "Signal", "message": message}
        if rank in self._exception:
            return {**failure, "reason": "Exception", "message": self._exception[rank]}
        last_line = lines.pop().strip() if lines else ""
        return {**failure, "reason": "Error", "message": f"exited with code {code}{_after(last_line)}"}


def _after(line: str) -> str:
    return f" after: {line}" if line else ""


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
