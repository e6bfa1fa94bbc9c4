"""Making ridge scores fair to small classes, and turning them into confidences."""

import numpy as np
from jaxtyping import Float, Int
from scipy.special import softmax


def balance(counts: Int[np.ndarray, " classes"], power: float) -> Float[np.ndarray, " classes"]:
    """Give the multipliers that restore the scores of small classes, which ridge regression shrinks.

    A few huge classes among many small ones shrink those little, so the reference is at most twice the mean.
    """
    reference = min(counts.max(), 2 * counts.mean())
    return (np.maximum(reference / counts, 1) ** power).astype(np.float32)


def confidences(
    scores: Float[np.ndarray, "rows classes"], power: float = 3.5, slope: float = 0
) -> Float[np.ndarray, "rows classes"]:
    """Turn ridge scores into confidences by their ratios. They vary in scale too much for any one temperature.

    A `slope` also trusts high scores more than low ones. The values in use were chosen on held-out training images.
    """
    return softmax(power * np.log(np.maximum(scores, 1e-4)) + slope * scores, axis=1)
