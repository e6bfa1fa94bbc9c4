"""The matrix products that take nearly all of a transformer's time."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array


def product(left: Array, right: Array, dtype: Any) -> Array:
    """A float32 result from operands rounded to `dtype`, and no further, as accelerators otherwise would."""
    precision = "highest" if dtype == jnp.float32 else None
    return jnp.matmul(left.astype(dtype), right.astype(dtype), precision=precision, preferred_element_type=jnp.float32)


def unit(vectors: Array) -> Array:
    """Unlike a division by the norm, this has a finite gradient at zero."""
    return vectors * jax.lax.rsqrt((vectors**2).sum(axis=-1, keepdims=True) + 1e-12)


def cosines(rows: Array, others: Array) -> Array:
    return product(unit(rows), unit(others).T, jnp.float32)


def attend(logits: Array, values: Array, dtype: Any) -> Array:
    """`softmax(logits) @ values`. Dividing last touches a third as many numbers."""
    weights = jnp.exp(logits - jax.lax.stop_gradient(logits.max(axis=-1, keepdims=True)))
    return product(weights, values, dtype) / weights.sum(axis=-1, keepdims=True)


def fused_attention(query: Array, key: Array, value: Array) -> Array:
    """cuDNN's kernel for bfloat16 on a GPU. JAX's stand-in elsewhere is slower than attention written out."""
    cudnn = jax.default_backend() == "gpu" and query.dtype == jnp.bfloat16
    with jax.default_matmul_precision("highest" if query.dtype == jnp.float32 else None):
        heads = jax.nn.dot_product_attention(query, key, value, implementation="cudnn" if cudnn else "xla")
    return heads.astype(jnp.float32)


def linear(layer: Mapping[str, Array], x: Array) -> Array:
    """Weights are [out, in], as checkpoints store them. Their dtype sets the product's precision."""
    y = _project(x, layer["weight"])
    return y + layer["bias"] if "bias" in layer else y


@jax.custom_vjp
def _project(x: Array, weight: Array) -> Array:
    return product(x, weight.T, weight.dtype)


def _project_backward(inputs: tuple[Array, Array], slope: Array) -> tuple[Array, Array]:
    """The weight's gradient needs one operand transposed in memory, and this picks the narrower.

    Left to itself, XLA transposes an adapter's wide output, which takes a quarter of a CPU step.
    """
    x, weight = inputs
    rows, slopes = x.reshape(-1, x.shape[-1]), slope.reshape(-1, slope.shape[-1])
    pinned = jax.lax.optimization_barrier
    if rows.shape[1] <= slopes.shape[1]:
        change = pinned(product(pinned(rows.T), slopes, weight.dtype)).T
    else:
        change = product(slopes.T, rows, weight.dtype)
    return product(slope, weight, weight.dtype).astype(x.dtype), change.astype(weight.dtype)


_project.defvjp(lambda x, weight: (_project(x, weight), (x, weight)), _project_backward)
