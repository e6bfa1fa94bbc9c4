"""Per-image loss terms. They work on log-probabilities, and so stay finite when a softmax underflows."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int

Logits = Float[Array, "batch classes"]
Terms = Float[Array, " batch"]

_UNSEEN = -1e30  # Not -inf, which would make NaN of 0 * (log p - log q).


def class_logits(
    features: Float[Array, "batch dim"], classes: Float[Array, "classes dim"], seen: Bool[Array, " classes"]
) -> Logits:
    """Dot products in which the rows kept for future classes play no part."""
    return jnp.where(seen, jnp.matmul(features, classes.T, precision="highest"), _UNSEEN)


def unit(vectors: Array) -> Array:
    """Unlike a division by the norm, this has a finite gradient at zero."""
    return vectors * jax.lax.rsqrt((vectors**2).sum(axis=-1, keepdims=True) + 1e-12)


def cross_entropy(logits: Logits, labels: Int[Array, " batch"]) -> Terms:
    return jnp.asarray(optax.softmax_cross_entropy_with_integer_labels(logits, labels))


def divergence(first: Logits, second: Logits) -> Terms:
    """KL(softmax(first) || softmax(second)). Gradients reach both sides."""
    log_first, log_second = jax.nn.log_softmax(first), jax.nn.log_softmax(second)
    return (jnp.exp(log_first) * (log_first - log_second)).sum(axis=-1)
