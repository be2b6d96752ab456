"""Ways to end that are not bugs, and so need no traceback."""

EXIT_FAILED = 1
EXIT_BAD_INPUT = 2
# Operators restart a pod whose code is 128 or more.
EXIT_REPLACE_ME = 138
EXIT_STOPPED = 143

# The remedy wherever a checkpoint cannot be resumed.
START_AFRESH = (
    "To start afresh, use another output_dir, or set overwrite_output_dir: true and resume_from_checkpoint: false."
)


class ExplainedError(Exception):
    """A failure in the user's terms; `hint` is the remedy. A permanent one is not worth a restart."""

    def __init__(self, reason: str, message: str, hint: str = "", *, permanent: bool = True) -> None:
        super().__init__(message)
        self.reason, self.message, self.hint, self.permanent = reason, message, hint, permanent


class InputError(ExplainedError):
    """Something that the user gave is wrong."""

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__("BadInput", message, hint)


class BetweenStepsError(InputError):
    """Every rank raises this together, between two steps, so the run can save a checkpoint before it fails."""


class StoppedError(Exception):
    """Training stopped on request, which must never look like success."""


def is_out_of_memory(error: BaseException) -> bool:
    """On a GPU or on the host, where PyTorch raises a plain RuntimeError."""
    by_type = isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"
    return by_type or (isinstance(error, RuntimeError) and "can't allocate" in str(error))
