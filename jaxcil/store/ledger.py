"""Which images a model has learned: enough to recognise them again, and nothing to rebuild them from."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int, UInt8

RETIRED = -1  # Format 1 dropped a retired class's column, and left its images in the head under this label.
UNKNOWN_PIXELS = bytes(16)  # Experiments and format 1 record none.

_PRINT_LENGTH = 8
# Relative to a feature's size: ten times what float32 rounding moves it, and a tenth of what bfloat16 does.
_PRINT_TOLERANCE = 3e-4


class Ledger(NamedTuple):
    digests: UInt8[np.ndarray, "images 16"]  # Of each image as it was given.
    labels: Int[np.ndarray, " images"]  # Positions in the model's classes.
    tasks: Int[np.ndarray, " images"]  # Counted from 0.
    prints: Float[np.ndarray, "images 8"]
    pixels: UInt8[np.ndarray, "images 16"]  # The digests of the decoded pictures.

    @classmethod
    def of(
        cls,
        digests: Sequence[bytes],
        labels: np.ndarray,
        task: int,
        features: np.ndarray | None,
        pixels: Mapping[bytes, bytes],
    ) -> Self:
        prints = np.zeros((len(digests), _PRINT_LENGTH), np.float32) if features is None else _fingerprints(features)
        pictures = _joined([pixels.get(digest, UNKNOWN_PIXELS) for digest in digests])
        return cls(_joined(digests), labels.astype(np.int32), np.full(len(digests), task, np.int32), prints, pictures)

    @classmethod
    def empty(cls) -> Self:
        return cls.of([], np.zeros(0), 0, None, {})

    def rows_by_digest(self) -> dict[bytes, list[int]]:
        rows: dict[bytes, list[int]] = {}
        for row, digest in enumerate(self.digests):
            rows.setdefault(digest.tobytes(), []).append(row)
        return rows

    def pixels_by_digest(self) -> dict[bytes, bytes]:
        """Map the images' digests to their pictures', where those were recorded."""
        return {self.digests[row].tobytes(): self.pixels[row].tobytes() for row in np.flatnonzero(self.pixels.any(1))}

    def lacks_pixels(self) -> Bool[np.ndarray, " images"]:
        """Mark the rows that only their features can tell from a copy with other metadata."""
        return ~self.pixels.any(axis=1) & self.prints.any(axis=1)

    def digests_by_features(self, features: np.ndarray) -> list[bytes | None]:
        """Find for each feature an image without pixels that was learned with it, if any, and give its digest."""
        rows = np.flatnonzero(self.lacks_pixels())
        rows, prints = rows[np.argsort(self.prints[rows, 0])], _fingerprints(features)
        spans = np.searchsorted(self.prints[rows, 0], prints[:, :1] + [-_PRINT_TOLERANCE, _PRINT_TOLERANCE])
        found: list[bytes | None] = []
        for (start, stop), wanted in zip(spans, prints, strict=True):
            distances = np.abs(self.prints[rows[start:stop]] - wanted).max(axis=1)
            close = distances.min(initial=np.inf) < _PRINT_TOLERANCE
            found.append(self.digests[rows[start + distances.argmin()]].tobytes() if close else None)
        return found

    def counts(self, classes: int) -> Int[np.ndarray, " classes"]:
        return np.bincount(self.labels[self.labels != RETIRED], minlength=classes)

    def matches(self, rows: Sequence[int], features: np.ndarray) -> Bool[np.ndarray, " rows"]:
        """Say whether these are still the features that the rows were learned with."""
        return np.abs(self.prints[rows] - _fingerprints(features)).max(axis=1) < _PRINT_TOLERANCE

    def plus(self, other: Self) -> Self:
        return type(self)(*map(np.concatenate, zip(self, other, strict=True)))

    def without(self, rows: Sequence[int]) -> Self:
        return type(self)(*(np.delete(column, rows, axis=0) for column in self))

    def keeping_classes(self, kept: Bool[np.ndarray, " classes"]) -> Self:
        """Renumber the labels, once the other classes have no images left."""
        positions = np.append(np.where(kept, np.cumsum(kept) - 1, RETIRED), RETIRED)
        return self._replace(labels=positions[self.labels].astype(np.int32))


def _joined(digests: Sequence[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(digests), np.uint8).reshape(-1, 16)


def _fingerprints(features: np.ndarray) -> np.ndarray:
    """Evenly spaced coordinates, which cover every joined encoder, in units of the row's root mean square."""
    columns = np.arange(_PRINT_LENGTH) * features.shape[1] // _PRINT_LENGTH
    size = np.sqrt(np.vecdot(features, features) / features.shape[1])
    return (features[:, columns] / np.maximum(size, 1e-12)[:, None]).astype(np.float32)
