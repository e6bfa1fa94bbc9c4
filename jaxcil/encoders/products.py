"""The matrix products that take nearly all of a transformer's time."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxcil import devices


def product(left: Array, right: Array, dtype: Any) -> Array:
    """Multiply matrices into float32. They are rounded to `dtype`, and no further, as accelerators would."""
    precision = "highest" if jnp.dtype(dtype) == jnp.float32 else None
    return jnp.matmul(left.astype(dtype), right.astype(dtype), precision=precision, preferred_element_type=jnp.float32)


def unit(vectors: Array) -> Array:
    """Scale rows to unit length. Unlike a division by the norm, this has a finite gradient at zero."""
    return vectors * jax.lax.rsqrt((vectors**2).sum(axis=-1, keepdims=True) + 1e-12)


def cosines(rows: Array, others: Array) -> Array:
    return product(unit(rows), unit(others).T, jnp.float32)


def attend(logits: Array, values: Array, dtype: Any) -> Array:
    """Compute `softmax(logits) @ values`. Dividing last touches a third as many numbers."""
    weights = jnp.exp(logits - jax.lax.stop_gradient(logits.max(axis=-1, keepdims=True)))
    return product(weights, values, dtype) / weights.sum(axis=-1, keepdims=True)


def fused_attention(query: Array, key: Array, value: Array) -> Array:
    """Run cuDNN's kernel on [batch, tokens, heads, head width], with the batch split over the devices."""
    rows = jax.P(devices.AXIS)
    return jax.shard_map(_cudnn, mesh=devices.mesh(), in_specs=rows, out_specs=rows, check_vma=False)(query, key, value)


@jax.custom_vjp
def _cudnn(query: Array, key: Array, value: Array) -> Array:
    return jax.nn.dot_product_attention(query, key, value, implementation="cudnn")


def _cudnn_padded(query: Array, key: Array, value: Array) -> Array:
    """JAX differentiates the kernel only at even lengths."""
    padded = (jnp.pad(part, [(0, 0), (0, part.shape[1] % 2), (0, 0), (0, 0)]) for part in (query, key, value))
    lengths = jnp.full(len(key), key.shape[1]) if key.shape[1] % 2 else None
    heads = jax.nn.dot_product_attention(*padded, key_value_seq_lengths=lengths, implementation="cudnn")
    return heads[:, : query.shape[1]]


_cudnn.defvjp(functools.partial(jax.vjp, _cudnn_padded), lambda pull_back, cotangent: pull_back(cotangent))


def linear(layer: Mapping[str, Array], x: Array) -> Array:
    """Apply a linear layer, whose weights are [out, in], as checkpoints store them.

    A bfloat16 input gives a bfloat16 result. Any other gives float32, at the precision of the weights' dtype.
    """
    weight = layer["weight"]
    y = x @ weight.astype(x.dtype).T if x.dtype == jnp.bfloat16 else _project(x, weight)
    return y + layer["bias"].astype(y.dtype) if "bias" in layer else y


@jax.custom_vjp
def _project(x: Array, weight: Array) -> Array:
    return product(x, weight.T, weight.dtype)


def _project_backward(inputs: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    """The weight's gradient needs one operand transposed in memory, and this picks the narrower.

    Left to itself, XLA transposes an adapter's wide output, which takes a quarter of a CPU step.
    """
    x, weight = inputs
    rows, cotangents = x.reshape(-1, x.shape[-1]), cotangent.reshape(-1, cotangent.shape[-1])
    pinned = jax.lax.optimization_barrier
    if rows.shape[1] <= cotangents.shape[1]:
        change = pinned(product(pinned(rows.T), cotangents, weight.dtype)).T
    else:
        change = product(cotangents.T, rows, weight.dtype)
    return product(cotangent, weight, weight.dtype).astype(x.dtype), change.astype(weight.dtype)


_project.defvjp(lambda x, weight: (_project(x, weight), (x, weight)), _project_backward)
