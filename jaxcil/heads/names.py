"""Text terms: how class names change a head's scores.

The constants were chosen on held-out training images, with SigLIP 2 B/16 as the image-text model.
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
_CENTRING = 0.5  # So much of a name's mean cosine to all classes is its own bias.
_LUCKY = 2  # So many classes may pick out their own name by chance.
_CLOSE_CALL = 0.3  # The largest lead in ridge score that names may overturn.
_MISREAD = 0.02  # By so much a class may prefer another name to its own.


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

    Names settle only close calls, and only between classes that they tell apart.
    """

    reads_centres: ClassVar[bool] = True

    def parameters(self, texts: Table, centres: Table, counts: Int[np.ndarray, " classes"], capacity: int) -> Any:
        affinity, biases, trust = self._judge(centres @ texts.T)
        square, counts = pad_classes(pad_classes(affinity, capacity).T, capacity).T, pad_classes(counts, capacity)
        return square, pad_classes(biases, capacity), np.maximum(counts, 1).astype(np.float32), np.float32(trust)

    def add(self, parameters: Any, scores: Scores, cosines: Scores) -> Scores:
        affinity, biases, counts, trust = jax.tree.map(jnp.asarray, parameters)
        bonus = trust**2 * jax.nn.softmax(ZERO_SHOT_SCALE * (cosines - biases)) / jnp.sqrt(counts)
        return scores + self.weight * self._guard(bonus, scores.argmax(axis=1), affinity, counts)

    def summary(self, texts: Table, centres: Table) -> dict[str, float]:
        return {"name_trust": self._judge(centres @ texts.T)[2]}

    def _judge(self, affinity: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """From the mean cosine of each class's images to each name: the same without biases, those, and the trust."""
        biases = _CENTRING * affinity.mean(axis=0)
        return affinity - biases, biases, _trust(_picks_own(affinity - biases), _LUCKY)

    def _guard(self, bonus: Scores, best: Array, affinity: Array, counts: Array) -> Scores:
        # A large class's lead over a small one says less than a lead between equals.
        limit = _CLOSE_CALL * jnp.maximum(counts[best, None] / counts, 1) ** 0.25
        # A name that a class's own images prefer to theirs would take that class's other images too.
        return jnp.minimum(bonus, limit) * (affinity[best] <= affinity.diagonal()[best, None] + _MISREAD)


class UnguardedNames(TrustedNames):
    """The rule of format 1, whose thresholds are cosines of the first SigLIP."""

    def _judge(self, affinity: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        return affinity, np.zeros_like(affinity[0]), _trust(_picks_own(affinity) & (affinity.diagonal() > 0.07), 1)

    def _guard(self, bonus: Scores, best: Array, affinity: Array, counts: Array) -> Scores:
        return bonus * (affinity.diagonal()[best, None] > 0.04)


def _picks_own(affinity: np.ndarray) -> np.ndarray:
    return affinity.argmax(axis=1) == np.arange(len(affinity))


def _trust(hits: np.ndarray, lucky: int) -> float:
    return max(int(hits.sum()) - lucky, 0) / max(len(hits) - lucky, 1)
