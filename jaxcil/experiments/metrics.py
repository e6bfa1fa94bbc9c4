"""Accuracy and forgetting. All are percentages, counted per image, with no task identity given."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int


class Measurement(NamedTuple):
    accuracy: float
    top5: float
    by_task: list[float]  # One row of the accuracy matrix.
    new_classes: float | None  # On all classes but the first task's, against all that were learned.


def measure(
    scores: Float[np.ndarray, "images classes"], labels: Int[np.ndarray, " images"], task_sizes: Sequence[int]
) -> Measurement:
    """Measure accuracy on images that come task by task, `task_sizes` of each. Ties go to the earlier column."""
    own = np.take_along_axis(scores, labels[:, None], axis=1)
    earlier = np.arange(scores.shape[1]) < labels[:, None]
    ranks = (~(scores <= own) | ((scores == own) & earlier)).sum(axis=1)  # So written, NaN never ranks first.
    by_task = [_percent(part == 0) for part in np.split(ranks, np.cumsum(task_sizes)[:-1])]
    new_classes = _percent(ranks[task_sizes[0] :] == 0) if len(task_sizes) > 1 else None
    return Measurement(_percent(ranks == 0), _percent(ranks < 5), by_task, new_classes)


def forgetting(matrix: Sequence[Sequence[float] | None]) -> float | None:
    """Measure how far each task but the last has fallen from its best accuracy, on average. It needs every row."""
    rows = [row for row in matrix if row]
    if len(rows) < len(matrix):
        return None
    drops = [max(row[task] for row in rows[task:]) - rows[-1][task] for task in range(len(rows) - 1)]
    return float(np.mean(drops)) if drops else 0.0


def mean(values: Sequence[float | None]) -> float | None:
    """Average the values, if every one was measured."""
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if known and len(known) == len(values) else None


def _percent(hits: np.ndarray) -> float:
    return 100 * int(hits.sum()) / len(hits)
