"""Ends a run whose loss stays above loss_watchdog_threshold."""

from tutti_trainer.spec.config import Train

_DEFAULT_PATIENCE = 3


class LossWatchdog:
    """It keeps no state. A checkpoint has the latest losses, so a run that is resumed with a higher limit goes on."""

    def __init__(self, train: Train) -> None:
        self._limit, self._patience = train.loss_limit, train.loss_patience or _DEFAULT_PATIENCE
        self.reason = f"the loss was above loss_watchdog_threshold {self._limit:g} in {self._patience} logged steps"

    def latest(self, losses: list[float]) -> list[float]:
        """Those that count."""
        return losses[-self._patience :] if self._limit else []

    def stops(self, losses: list[float]) -> bool:
        latest = self.latest(losses)
        return len(latest) == self._patience and min(latest) > self._limit
