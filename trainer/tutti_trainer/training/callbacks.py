"""tutti.callbacks: a user's functions, which see each logged step's metrics, and may add some or stop the run."""

import math
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

from tutti_trainer.parallel.world import World
from tutti_trainer.spec import heartbeat, user_code
from tutti_trainer.spec.config import Function
from tutti_trainer.spec.errors import InputError

_STOP = "stop"
# The fields of an event, the argument of events.emit, and the figure that only some steps have.
_RESERVED = ("tutti", "event", "time", "keep", "eval_loss")
_LONGEST_NAME = 200
_RETURN = f'Return None, or a dict of numbers to log. With "{_STOP}": True in it, the run ends.'


class Outcome(NamedTuple):
    """`stopped_by` is the identity of a callback, and `failure` a message with its hint."""

    added: dict[str, float]
    stopped_by: str
    failure: list[str]


class Callbacks:
    """Only rank 0 calls them, so that one which writes a file or sends a message does so once."""

    def __init__(self, functions: list[Function] | None, world: World) -> None:
        self._code = [user_code.load(function, user_code.CALLBACK) for function in functions or []]
        self._world = world

    def name_of(self, identity: str) -> str:
        """Empty unless the run still has that callback, unchanged."""
        return next((code.name for code in self._code if code.identity == identity), "")

    def after_step(self, metrics: dict[str, float]) -> Outcome:
        """Every rank calls this, and gets the same."""
        if not self._code:
            return Outcome({}, "", [])
        heartbeat.beat(steady=False)
        return Outcome(*self._world.gather(list(self._call_each(metrics)) if self._world.rank == 0 else None)[0])

    def _call_each(self, metrics: dict[str, float]) -> Outcome:
        added, stopped_by, where = dict[str, float](), "", f"step {metrics['step']}"
        try:
            for code in self._code:
                seen = metrics | added
                given = dict(seen)
                result = code.call(where, given, hint="Mend the function, then `tutti resume`.")
                if not (result is None or isinstance(result, Mapping)):
                    raise InputError(f"{where}: {code} returned {result!r:.60}", _RETURN)
                # What it wrote into its argument counts too.
                own = {
                    name: value for name, value in {**given, **(result or {})}.items() if value is not seen.get(name)
                }
                if changed := [name for name in own if name in seen]:
                    raise InputError(f"{where}: {code} changed {changed[0]}", "Log it under a name of its own.")
                if own.pop(_STOP, False):
                    stopped_by = stopped_by or code.identity
                added |= {name: _checked(f"{where}: {code}", name, value) for name, value in own.items()}
        except InputError as error:
            return Outcome(added, "", [error.message, error.hint])
        return Outcome(added, stopped_by, [])


def _checked(source: str, name: Any, value: Any) -> float:
    if not isinstance(name, str) or name in _RESERVED or not 0 < len(name) <= _LONGEST_NAME:
        raise InputError(f"{source} cannot name a metric {name!r:.60}", "Log it under another name.")
    number = value.tolist() if hasattr(value, "tolist") else value
    if not (isinstance(number, numbers.Real) and math.isfinite(number)):
        raise InputError(f"{source} gave {name} the value {value!r:.60}", "Give a finite number, or None for no value.")
    return float(number)
