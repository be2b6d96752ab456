"""The ranks as a grid, which tells the number of processes from the data-parallel size."""

from dataclasses import dataclass
from typing import TypeVar

Value = TypeVar("Value")


@dataclass(frozen=True)
class Mesh:
    """A row of the grid is `width` neighbouring ranks that get the same examples, as in context parallelism.

    Whatever counts examples goes by the rows: the global batch, a step's shares, their seeds, and sums over them.
    Whatever spreads work or weights over processes goes by `World.size`.
    """

    rank: int
    processes: int
    width: int = 1

    def __post_init__(self) -> None:
        if self.processes % self.width:
            raise ValueError(f"{self.processes} processes do not fill rows of {self.width}")

    @property
    def data_size(self) -> int:
        """The data-parallel size: into how many shares a step's examples are divided."""
        return self.processes // self.width

    @property
    def data_rank(self) -> int:
        return self.rank // self.width

    def by_data_rank(self, by_rank: list[Value]) -> list[Value]:
        """Of what all ranks have computed from their examples, one copy for each share."""
        return by_rank[:: self.width]

    def counted_once(self, values: list[float]) -> list[float]:
        """This rank's terms in a sum over all ranks that must count each share once."""
        return [0.0] * len(values) if self.rank % self.width else values
