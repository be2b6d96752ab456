"""The ranks as a grid, which tells the number of processes from the data-parallel size."""

from dataclasses import dataclass
from typing import TypeVar

from tutti_trainer.spec.errors import InputError

Value = TypeVar("Value")


@dataclass(frozen=True)
class Mesh:
    """`context` neighbouring ranks get the same examples, and each works on a slice of their tokens.

    Whatever counts examples goes by those groups: the global batch, a step's shares, their seeds, and sums over them.
    Whatever spreads work or weights over processes goes by `World.size`.

    `experts` neighbouring ranks divide each layer's experts. Every rank has tokens of its own, so the two degrees are
    independent. `replicas` is how many copies of the model FSDP keeps, or 0 to go by its strategy.
    """

    rank: int
    processes: int
    context: int = 1
    experts: int = 1
    replicas: int = 0

    def __post_init__(self) -> None:
        degrees = {
            "context_parallel_size": self.context,
            "expert_parallel_size": self.experts,
            "dp_replicate_size": self.replicas or 1,
        }
        for key, degree in degrees.items():
            if self.processes % degree:
                fitting = max(d for d in range(1, degree) if self.processes % d == 0)
                remedy = f"Set it to {fitting}, or run on a multiple of {degree} ranks."
                raise InputError(f"{key} {degree} does not divide the run's {self.processes} ranks", remedy)

    @property
    def data_size(self) -> int:
        """The data-parallel size: into how many shares a step's examples are divided."""
        return self.processes // self.context

    @property
    def data_rank(self) -> int:
        return self.rank // self.context

    @property
    def context_rank(self) -> int:
        return self.rank % self.context

    def neighbours(self, size: int) -> list[list[int]]:
        """All ranks, in runs of `size`."""
        return [list(range(first, first + size)) for first in range(0, self.processes, size)]

    def counterparts(self, size: int) -> list[list[int]]:
        """All ranks, grouped by their place in those runs."""
        return [list(range(place, self.processes, size)) for place in range(size)]

    def by_data_rank(self, by_rank: list[Value]) -> list[Value]:
        """Of what all ranks have computed from their examples, one copy for each share."""
        return by_rank[:: self.context]

    def counted_once(self, values: list[float]) -> list[float]:
        """This rank's terms in a sum over all ranks that must count each share once."""
        return [0.0] * len(values) if self.context_rank else values
