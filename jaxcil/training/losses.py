"""Per-image loss terms. They work on log-probabilities, and so stay finite when a softmax underflows."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxcil.encoders.products import cosines, product
from jaxcil.heads.means import COSINE_SCALE

Seen = Bool[Array, " classes"] | bool
Logits = Float[Array, "batch classes"]
Terms = Float[Array, " batch"]

UNSEEN = -1e30  # Not -inf, which would make NaN of 0 * (log p - log q).


def class_logits(
    features: Float[Array, "batch dim"], classes: Float[Array, "classes dim"], seen: Seen, cosine: bool = False
) -> Logits:
    """Compute dot products or scaled cosines, in which the rows kept for future classes play no part."""
    logits = COSINE_SCALE * cosines(features, classes) if cosine else product(features, classes.T, jnp.float32)
    return jnp.where(seen, logits, UNSEEN)


def cross_entropy(logits: Logits, labels: Int[Array, " batch"]) -> Terms:
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], axis=1)[:, 0]


def divergence(first: Logits, second: Logits) -> Terms:
    """Compute KL(softmax(first) || softmax(second)). Gradients reach both sides."""
    log_first, log_second = jax.nn.log_softmax(first), jax.nn.log_softmax(second)
    return (jnp.exp(log_first) * (log_first - log_second)).sum(axis=-1)
