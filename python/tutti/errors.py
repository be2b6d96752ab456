"""Exceptions, whose messages are the command's own: the cause, and then the remedy."""

from tutti.results import Status


class Error(Exception):
    """A command failed."""


class UsageError(Error, ValueError):
    """A mistake in the recipe or the arguments. Nothing was started."""


class RunError(Error):
    """A run has failed or been suspended. `status.failure` has the first cause, and its `hint` the remedy."""

    def __init__(self, message: str, status: Status | None = None) -> None:
        super().__init__(message)
        self.status = status


class WaitTimeoutError(Error, TimeoutError):
    """The run has not ended in time, and goes on."""
