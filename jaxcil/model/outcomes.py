"""What a classifier reports: predictions, evaluations, and the changes that learning made."""

import collections
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

_CONFIDENCE_BINS = 15


class Candidate(NamedTuple):
    label: str
    confidence: float  # From 0 to 1; over all classes they sum to 1.


class Prediction(NamedTuple):
    path: str  # "image 3" for one given in memory.
    label: str
    confidence: float
    top: list[Candidate]


class Confusion(NamedTuple):
    actual: str
    predicted: str
    images: int


class Evaluation(NamedTuple):
    accuracy: float  # This and the next two are in percent.
    per_class: dict[str, float]
    calibration_error: float  # How far confidence lies from accuracy, on average.
    images: int
    counts: dict[str, int]  # Test images per class.
    confusions: list[Confusion]  # The commonest first.
    unknown: dict[str, int]  # Images that were left out, because the model lacks their class.
    learned: int = 0  # How many of `images` the model has learned. They flatter its accuracy.

    @classmethod
    def of(
        cls, labels: Sequence[str], predictions: Sequence[Prediction], unknown: dict[str, int], learned: int = 0
    ) -> Self:
        pairs = collections.Counter(zip(labels, (prediction.label for prediction in predictions), strict=True))
        counts = dict(sorted(collections.Counter(labels).items()))
        right = np.array([label == prediction.label for label, prediction in zip(labels, predictions, strict=True)])
        confidence = np.array([prediction.confidence for prediction in predictions])
        bins = np.minimum(confidence * _CONFIDENCE_BINS, _CONFIDENCE_BINS - 1).astype(int)
        return cls(
            accuracy=100 * int(right.sum()) / len(labels),
            per_class={name: 100 * pairs[name, name] / count for name, count in counts.items()},
            calibration_error=100 * float(np.abs(np.bincount(bins, confidence - right)).sum()) / len(labels),
            images=len(labels),
            counts=counts,
            confusions=[Confusion(*pair, count) for pair, count in pairs.most_common() if pair[0] != pair[1]],
            unknown=unknown,
            learned=learned,
        )


class Change(NamedTuple):
    """What the latest `learn` or `forget` did, in images."""

    learned: int = 0
    relabelled: int = 0
    known: int = 0  # Learned before, or copies of another.
    forgotten: int = 0
    new_classes: Sequence[str] = ()
    removed_classes: Sequence[str] = ()
    renamed: bool = False  # Whether readable names were stored.
    earlier: int = 0  # Of the forgotten images, those that an earlier call brought than the last of them.

    @property
    def happened(self) -> bool:
        return bool(self.learned or self.relabelled or self.forgotten or self.removed_classes or self.renamed)
