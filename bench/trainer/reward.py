"""The reward of the GRPO benchmark."""

import math
from typing import Any


def uneven(completion_ids: list[list[int]], **_: Any) -> list[float]:
    """Differs within every group, so that tutti skips no completion."""
    return [math.sin(sum(ids)) for ids in completion_ids]
