"""Class means, and classifying by the cosine to them."""

import numpy as np
from jaxtyping import Float, Int

from jaxcil.devices import pad_rows
from jaxcil.heads.fusion import unit

Means = Float[np.ndarray, "classes dim"]
Features = Float[np.ndarray, "rows dim"]


def update(
    means: Means | None, counts: Int[np.ndarray, " classes"], features: Features, labels: Int[np.ndarray, " rows"]
) -> Means:
    """The means after some more rows. `counts` holds every class's total, these rows included."""
    before = np.zeros((0, features.shape[1])) if means is None else means.astype(np.float64)
    before = pad_rows(before, len(counts))
    change = np.zeros_like(before)
    np.add.at(change, labels, features - before[labels])
    return (before + change / counts[:, None]).astype(np.float32)


def scores(means: Means, features: Features) -> Float[np.ndarray, "rows classes"]:
    return unit(features) @ unit(means).T
