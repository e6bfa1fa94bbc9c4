"""PriViLege's objective: cross-entropy, entropy-based divergence (ED) and semantic distillation (SKD)."""

import dataclasses
from typing import Literal, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxcil.devices import Tree
from jaxcil.methods.privilege import network as pkt
from jaxcil.training import losses

_TEMPERATURE = 2
_SMALLEST_DIVERGENCE = 1e-8


class Fixed(NamedTuple):
    """What a step reads but does not train. The tables have spare rows for future classes."""

    weights: Tree
    additions: Tree
    prototypes: Float[Array, "classes dim"]  # Psi
    texts: Float[Array, "classes dim"]  # w
    seen: Bool[Array, " classes"]


@dataclasses.dataclass(frozen=True)
class PktObjective:
    """Trains {"additions": ..., "classifier": Phi}. Without a classifier, the prototypes serve as one."""

    network: pkt.PktNetwork
    alpha: float
    beta: float
    gamma: float
    cosine: bool = False
    zero_true_logit: bool = True
    divergence: Literal["authors", "paper"] = "authors"

    @property
    def coupled(self) -> bool:
        return bool(self.alpha) and self.divergence == "authors"

    def terms(self, trained: Tree, frozen: Fixed, pixels: Array, labels: Array, keys: PRNGKeyArray) -> Array:
        """Give, per image, all that enters the loss as a plain mean, then the numerator and denominator of L_ED."""
        outputs = self.network.outputs(frozen.weights, frozen.additions | trained["additions"], pixels)
        features, classifier = pkt.feature(outputs), trained.get("classifier", frozen.prototypes)
        total = losses.cross_entropy(losses.class_logits(features, classifier, frozen.seen, self.cosine), labels)
        if self.beta:
            total += self.beta * self._distillation(outputs[:, 2], frozen, labels)
        if not self.alpha:
            return total[:, None]
        entropy, divergence = self._divergence(outputs[:, 0], outputs[:, 1], frozen, labels)
        if self.divergence == "paper":
            return (total + self.alpha * _log_ratio(entropy, divergence))[:, None]
        return jnp.stack([total, entropy, divergence], axis=1)

    def loss(self, means: Array) -> Array:
        return means[0] + self.alpha * _log_ratio(means[1], means[2]) if len(means) > 1 else means[0]

    def _distillation(self, language: Array, frozen: Fixed, labels: Array) -> Array:
        # These softmaxes run over the feature's coordinates, not over classes.
        imitation = losses.divergence(frozen.texts[labels] / _TEMPERATURE, language / _TEMPERATURE)
        logits = losses.class_logits(language, frozen.prototypes, frozen.seen)
        return imitation + self.gamma * losses.cross_entropy(logits, labels)

    def _divergence(self, class_token: Array, vision: Array, frozen: Fixed, labels: Array) -> tuple[Array, Array]:
        logits = [losses.class_logits(token, frozen.prototypes, frozen.seen) for token in (class_token, vision)]
        entropy = losses.cross_entropy(logits[0], labels) + losses.cross_entropy(logits[1], labels)
        if self.zero_true_logit:
            logits = [jnp.where(labels[:, None] == jnp.arange(len(frozen.seen)), 0, each) for each in logits]
        return entropy, losses.divergence(*(logits[::-1] if self.divergence == "paper" else logits))


def _log_ratio(entropy: Array, divergence: Array) -> Array:
    """L_ED. Rounding can take a divergence of zero below it."""
    return jnp.log1p(entropy / (jnp.maximum(divergence, 0) + _SMALLEST_DIVERGENCE))
