"""Joining what several encoders say about an image. These take NumPy or JAX arrays."""

from collections.abc import Sequence
from typing import Any


def unit(vectors: Any) -> Any:
    """Scale rows to unit length, and leave zero rows as they are."""
    return vectors / ((vectors**2).sum(axis=-1, keepdims=True) ** 0.5).clip(1e-12)


def join(parts: Sequence[Any], *, calibrate: bool) -> Any:
    """Concatenate features. Calibration (UGC) gives each part unit length, so that none drowns the others."""
    return parts[0].__array_namespace__().concat([unit(part) if calibrate else part for part in parts], axis=1)
