"""Ways to end that are not bugs, and so need no traceback."""


class InputError(Exception):
    """Something that the user gave is wrong; `hint` is the remedy."""

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint


class StoppedError(Exception):
    """Training stopped on request, which must never look like success."""
