"""Class means, and classifying by the cosine to them."""

import numpy as np
from jaxtyping import Float, Int

from jaxcil.devices import pad_rows
from jaxcil.heads.fusion import unit

Means = Float[np.ndarray, "classes dim"]
Features = Float[np.ndarray, "rows dim"]

COSINE_SCALE = 16  # Turns cosines into logits.


def update(
    means: Means | None,
    counts: Int[np.ndarray, " classes"],
    features: Features,
    labels: Int[np.ndarray, " rows"],
    sign: int = 1,
) -> Means:
    """The means after adding rows, or removing them if `sign` is -1. `counts` are the totals afterwards.

    Rows with a negative label belong to no class.
    """
    before = np.zeros((0, features.shape[1])) if means is None else means.astype(np.float64)
    before, change = pad_rows(before, len(counts)), np.zeros((len(counts), features.shape[1]))
    labelled = labels >= 0
    np.add.at(change, labels[labelled], features[labelled] - before[labels[labelled]])
    return (before + sign * change / np.maximum(counts, 1)[:, None]).astype(np.float32)


def scores(means: Means, features: Features) -> Float[np.ndarray, "rows classes"]:
    return unit(features) @ unit(means).T
