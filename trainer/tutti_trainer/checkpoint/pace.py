"""How often a checkpoint is worth its cost."""

_SHORTEST_INTERVAL = 10.0
_LONGEST_INTERVAL = 1800.0
# Saving takes a sixtieth of the training's time at most, and keeps the disk busy for a fifth.
_COST_FACTOR = 60
_DISK_FACTOR = 5


def cheap_interval(training_lost: float, writing: float) -> float:
    """The seconds until the next save, by the seconds that the last one took."""
    return min(_LONGEST_INTERVAL, max(_SHORTEST_INTERVAL, _COST_FACTOR * training_lost, _DISK_FACTOR * writing))
