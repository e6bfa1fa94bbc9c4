"""Joining what several encoders say about an image: their features (UGC), and text scores (CSE)."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

Scores = Float[np.ndarray, "rows classes"]


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def join(parts: Sequence[Float[np.ndarray, "rows _"]], *, calibrate: bool) -> Float[np.ndarray, "rows dim"]:
    """Concatenate features. Calibration gives each part unit length, so that none drowns the others."""
    return np.concatenate([unit(part) if calibrate else part for part in parts], axis=1)


def class_texts(
    features: Float[np.ndarray, "classes templates dim"], *, unit_first: bool
) -> Float[np.ndarray, "classes dim"]:
    """One direction per class, from the text features of its prompts."""
    return unit((unit(features) if unit_first else features).mean(axis=1))


def rescore(scores: Scores, similarities: Scores, *, top_k: int, weight: float) -> Scores:
    """Add the image-text similarity to each row's `top_k` best classes."""
    candidates = np.argsort(-scores, axis=1, kind="stable")[:, :top_k]
    chosen = np.zeros(scores.shape, bool)
    np.put_along_axis(chosen, candidates, True, axis=1)
    return scores + weight * np.where(chosen, similarities, 0)
