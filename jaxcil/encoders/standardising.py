"""Layer normalisation, with its gradient written out.

From the automatic one, XLA's CPU compiler makes each block add up the cotangents of all later blocks again.
"""

import functools

import jax
from jaxtyping import Array


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def standardise(x: Array, epsilon: float) -> Array:
    return _forward(x, epsilon)[0]


def _forward(x: Array, epsilon: float) -> tuple[Array, tuple[Array, Array]]:
    # A variance from one pass would lose digits on the huge outlier activations of pretrained transformers.
    centred = x - _mean(x)
    scale = jax.lax.rsqrt(_mean(centred**2) + epsilon)
    y = centred * scale
    return y, (y, scale)


def _backward(epsilon: float, saved: tuple[Array, Array], cotangent: Array) -> tuple[Array]:
    y, scale = saved
    return ((cotangent - _mean(cotangent) - y * _mean(cotangent * y)) * scale,)


def _mean(x: Array) -> Array:
    return x.mean(axis=-1, keepdims=True)


standardise.defvjp(_forward, _backward)
