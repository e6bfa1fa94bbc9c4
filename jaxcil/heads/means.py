"""Class means, and classifying by the cosine to them."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxcil.devices import pad_rows
from jaxcil.heads import pad_classes
from jaxcil.heads.base import Features, Head, Job, Labels
from jaxcil.heads.fusion import unit

Means = Float[np.ndarray, "classes dim"]

COSINE_SCALE = 16  # Turns cosines into logits.


def update(
    means: Means | None, counts: Int[np.ndarray, " _"], features: Features, labels: Labels, sign: int = 1
) -> Any:
    """Add rows to the means, or remove them if `sign` is -1. `counts` are the totals afterwards.

    Rows with a negative label belong to no class.
    """
    before = np.zeros((0, features.shape[1])) if means is None else means.astype(np.float64)
    before, change = pad_rows(before, len(counts)), np.zeros((len(counts), features.shape[1]))
    labelled = labels >= 0
    np.add.at(change, labels[labelled], features[labelled] - before[labels[labelled]])
    return (before + sign * change / np.maximum(counts, 1)[:, None]).astype(np.float32)


def scores(means: Any, features: Any) -> Float[Array, "rows classes"]:
    return jnp.matmul(unit(features), unit(means).T, precision="highest")


class MeansHead(Head[Means]):
    """The cosine to each class's mean."""

    def add(self, state: np.ndarray | None, features: Features, labels: Labels, job: Job, sign: int = 1) -> Means:
        known = None if state is None else state[: len(job.counts)]
        return pad_classes(update(known, job.counts, features, labels, sign), job.capacity)

    def remove(self, state: np.ndarray, features: Features, labels: Labels, job: Job) -> Means:
        return self.add(state, features, labels, job, sign=-1)

    def merge(self, first: Means, second: Means, first_counts: np.ndarray, second_counts: np.ndarray) -> Means:
        share = pad_rows(second_counts / np.maximum(first_counts + second_counts, 1), len(first))
        return first + share[:, None].astype(np.float32) * (second - first)

    def scores(self, state: Any, features: Array) -> Array:
        return scores(state, features)

    def confidences(self, scores: np.ndarray) -> np.ndarray:
        return super().confidences(COSINE_SCALE * scores)
