"""Nearest class mean, by cosine. Sums point the same way as means and add up over tasks."""

import numpy as np
from jaxtyping import Float, Int

from jaxcil.heads.fusion import unit

Sums = Float[np.ndarray, "classes dim"]


def accumulate(
    sums: Sums | None, features: Float[np.ndarray, "rows dim"], labels: Int[np.ndarray, " rows"], classes: int
) -> Sums:
    grown = np.zeros((classes, features.shape[1]))
    if sums is not None:
        grown[: len(sums)] = sums
    np.add.at(grown, labels, features)
    return grown


def scores(sums: Sums, features: Float[np.ndarray, "rows dim"]) -> Float[np.ndarray, "rows classes"]:
    return unit(features) @ unit(sums).T.astype(features.dtype)
