"""Text terms: how class names change a head's scores.

The constants were chosen on held-out training images, with SigLIP B/16 as the image-text model.
"""

import abc
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxcil.heads import pad_classes
from jaxcil.settings import Settings

Scores = Float[Array, "rows classes"]
Table = Float[np.ndarray, "classes dim"]

ZERO_SHOT_SCALE = 100  # Turns image-text cosines into logits.
_FITS = 0.07  # A name whose cosine to its own class's images passes this may be a true one.
_UNRELATED = 0.04  # Below this it says nothing about them.
_CLOSE_CALL = 0.2  # The largest lead in ridge score that names may overturn.


class TextTerm(Settings, abc.ABC):
    reads_centres: ClassVar[bool] = False  # Whether it needs each class's mean image in the texts' space.

    templates: tuple[str, ...]
    weight: float
    unit_first: bool = True  # Whether each template's feature is scaled to unit length before their mean.

    def parameters(self, texts: Table, centres: Any, counts: Int[np.ndarray, " classes"], capacity: int) -> Any:
        """Gather what `add` needs besides the cosines."""
        return None

    @abc.abstractmethod
    def add(self, parameters: Any, scores: Scores, cosines: Scores) -> Scores:
        """Change scores by the images' cosines to the names. Columns past the last class are -inf in both."""

    def summary(self, texts: Table, centres: Any) -> dict[str, float]:
        return {}


class Rescoring(TextTerm):
    """VILA's CSE: add the cosine to each row's `top_k` best classes."""

    top_k: int

    def add(self, parameters: None, scores: Scores, cosines: Scores) -> Scores:
        best = jax.lax.top_k(scores, min(self.top_k, scores.shape[1]))[1]
        chosen = jnp.zeros(scores.shape, bool).at[jnp.arange(scores.shape[0])[:, None], best].set(True)
        return scores + self.weight * jnp.where(chosen & jnp.isfinite(cosines), cosines, 0)


class TrustedNames(TextTerm):
    """Add zero-shot probabilities, as far as the names have earned trust and the classes lack images.

    With `guard`, names settle only close calls, and only between classes that they tell apart.
    """

    reads_centres: ClassVar[bool] = True

    guard: bool = True

    def parameters(self, texts: Table, centres: Table, counts: Int[np.ndarray, " classes"], capacity: int) -> Any:
        affinity = centres @ texts.T
        padded = pad_classes(pad_classes(affinity, capacity).T, capacity).T
        return padded, np.maximum(pad_classes(counts, capacity), 1).astype(np.float32), np.float32(name_trust(affinity))

    def add(self, parameters: Any, scores: Scores, cosines: Scores) -> Scores:
        affinity, counts, trust = jax.tree.map(jnp.asarray, parameters)
        bonus = trust**2 * jax.nn.softmax(ZERO_SHOT_SCALE * cosines) / jnp.sqrt(counts)
        best = scores.argmax(axis=1)
        own = affinity.diagonal()[best, None]
        if self.guard:
            # A large class's lead over a small one says less than a lead between equals.
            limit = _CLOSE_CALL * jnp.maximum(counts[best, None] / counts, 1) ** 0.25
            # A name that a class's own images prefer to theirs would take that class's other images too.
            bonus = jnp.minimum(bonus, limit) * (affinity[best] <= own)
        # Names cannot speak for a class that has no real one, so they may not overrule it.
        return scores + self.weight * bonus * (own > _UNRELATED)

    def summary(self, texts: Table, centres: Table) -> dict[str, float]:
        return {"name_trust": name_trust(centres @ texts.T)}


def name_trust(affinity: Float[np.ndarray, "classes classes"]) -> float:
    """Count the share of classes whose images pick out their own name, less the one that chance would give.

    `affinity` holds the mean cosine between each class's images and each class's name.
    """
    hits = (affinity.argmax(axis=1) == np.arange(len(affinity))) & (affinity.diagonal() > _FITS)
    return max(int(hits.sum()) - 1, 0) / max(len(affinity) - 1, 1)
