"""Making ridge scores fair to small classes, and turning them into confidences.

Everything here depends on class counts, class means and names alone, so not on the order of learning.
The constants were chosen on held-out training images, with SigLIP B/16 as the image-text model.
"""

import numpy as np
from jaxtyping import Float, Int
from scipy.special import softmax

from jaxcil.heads.fusion import Scores

Counts = Int[np.ndarray, " classes"]

ZERO_SHOT_SCALE = 100  # Turns image-text cosines into logits.
_FITS = 0.07  # A name whose cosine to its own class's images passes this may be a true one.
_UNRELATED = 0.04  # Below this it says nothing about them.
_CLOSE_CALL = 0.2  # The largest lead in ridge score that names may overturn.
_CONFIDENCE_POWER = 3.5


def balance(scores: Scores, counts: Counts, power: float) -> Scores:
    """Ridge regression shrinks the scores of small classes; this multiplier restores them.

    A few huge classes among many small ones shrink those little, so the reference is at most twice the mean.
    """
    reference = min(counts.max(), 2 * counts.mean())
    return scores * (np.maximum(reference / counts, 1) ** power).astype(scores.dtype)


def name_trust(affinity: Float[np.ndarray, "classes names"]) -> float:
    """The share of classes whose images pick out their own name, less the one that chance would give."""
    hits = (affinity.argmax(axis=1) == np.arange(len(affinity))) & (affinity.diagonal() > _FITS)
    return max(int(hits.sum()) - 1, 0) / max(len(affinity) - 1, 1)


def add_names(
    scores: Scores,
    cosines: Scores,
    affinity: Float[np.ndarray, "classes names"],
    counts: Counts,
    weight: float,
    *,
    guard: bool = True,
) -> Scores:
    """Add zero-shot probabilities, as far as the names have earned trust and the classes lack images.

    `affinity` holds the mean cosine between each class's images and each class's name. With `guard`, names settle only
    close calls, and only between classes that they tell apart.
    """
    bonus = name_trust(affinity) ** 2 * softmax(ZERO_SHOT_SCALE * cosines, axis=1) / np.sqrt(counts)
    best = scores.argmax(axis=1)
    own = affinity.diagonal()[best, None]
    if guard:
        # A large class's lead over a small one says less than a lead between equals.
        limit = _CLOSE_CALL * np.maximum(counts[best, None] / counts, 1) ** 0.25
        # A name that a class's own images prefer to theirs would take that class's other images too.
        bonus = np.minimum(bonus, limit) * (affinity[best] <= own)
    # Names cannot speak for a class that has no real one, so they may not overrule it.
    return scores + (weight * bonus * (own > _UNRELATED)).astype(scores.dtype)


def confidences(scores: Scores) -> Scores:
    """Ridge scores vary in scale too much for any one softmax temperature, so this uses their ratios."""
    return softmax(_CONFIDENCE_POWER * np.log(np.maximum(scores, 1e-4)), axis=1)
