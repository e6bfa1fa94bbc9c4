"""How long and how fast to train."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple


class Plan(NamedTuple):
    optimizer: Any  # A `step.Optimizer`, or any of Optax. Its updates are multiplied by the epoch's rate.
    rates: Sequence[float]  # One learning rate per epoch.
    batch_size: int
    microbatch: int | None = None  # The most rows that a device takes at once. It changes memory, not the result.
    seed: int = 0
    drop_last: bool = False

    def epoch_size(self, rows: int) -> int:
        """Count the rows of an epoch. A task that fills no batch keeps its short one."""
        return (rows - rows % self.batch_size or rows) if self.drop_last else rows


def cosine_rates(epochs: int, first: float, floor: float = 0.0) -> list[float]:
    return [floor + (first - floor) * (1 + math.cos(math.pi * epoch / epochs)) / 2 for epoch in range(epochs)]
