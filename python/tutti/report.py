"""What a script or a function tells its run. Within a run this file is the whole of `tutti`, so it stands alone."""

import math
import operator
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, SupportsFloat

if TYPE_CHECKING:
    from transformers import TrainerCallback
else:
    # Trainer only calls methods, so `import tutti` need not import transformers.
    TrainerCallback = object

__all__ = ["Callback", "log", "output_dir", "result"]


def _reporter() -> Any:
    if "TUTTI_SCRIPT" not in os.environ:
        warnings.warn("nothing is reported, because tutti did not start this as a script or a function", stacklevel=3)
        return None
    from tutti_trainer.runtime import script

    return script.reporter()


def log(
    metrics: Mapping[str, SupportsFloat] | None = None,
    /,
    *,
    step: int | None = None,
    total_steps: int | None = None,
    **more: SupportsFloat,
) -> None:
    """Reports numbers, as in `tutti.log(step=10, loss=loss)`. Calls for one step add up, and only rank 0's count.

    Without `step`, each call is the next one. `total_steps` gives the run a progress bar.
    """
    values = {}
    for name, value in {**(metrics or {}), **more}.items():
        try:
            values[name] = _number(value)
        except (TypeError, ValueError, RuntimeError):
            raise TypeError(f"tutti.log: {name} must be one number, and is a {type(value).__name__}") from None
    counts = [values.pop("step", step), values.pop("total_steps", total_steps)]
    if any(count is not None and not (0 <= count < math.inf and count == int(count)) for count in counts):
        raise ValueError("tutti.log: step and total_steps must be whole numbers from 0 up")
    if reporter := _reporter():
        reporter.log(values, *(None if count is None else int(count) for count in counts))


def _number(value: Any) -> float:
    # float() would warn of a tensor that has a gradient, and would take text.
    return float(operator.pos(value.item() if hasattr(value, "item") else value))


def output_dir() -> Path:
    """The run's own folder, which outlasts its pods and its restarts. Outside a run it is ./output."""
    reporter = _reporter()
    folder = Path(reporter.output() if reporter else "output")
    folder.mkdir(exist_ok=True)
    return folder


def result(folder: str | os.PathLike[str], *, base: str | os.PathLike[str] | None = None) -> None:
    """Makes the transformers model or PEFT adapter that was saved in `folder` the run's model. Rank 0's call counts.

    The files are copied to `output_dir()`, unless they are there. `base` is the model that `eval` compares with,
    by default an adapter's own.
    """
    if reporter := _reporter():
        reporter.result(Path(folder), os.fspath(base or ""))


class Callback(TrainerCallback):  # type: ignore[misc, unused-ignore]
    """Reports what transformers' Trainer logs. The model that `trainer.save_model()` saves becomes the run's."""

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("on_"):
            raise AttributeError(name)
        return lambda *_, **__: None

    def on_log(self, args: Any, state: Any, control: Any, logs: Mapping[str, Any] | None = None, **_: Any) -> None:
        numbers = {name: value for name, value in (logs or {}).items() if isinstance(value, SupportsFloat)}
        # The closing summary is about the whole run, and not about its last step.
        if "train_runtime" not in numbers:
            log(numbers, step=state.global_step, total_steps=state.max_steps)

    def on_train_end(self, args: Any, state: Any, control: Any, model: Any = None, **_: Any) -> None:
        if reporter := _reporter():
            reporter.result_at_exit(Path(args.output_dir), getattr(model, "name_or_path", ""))
