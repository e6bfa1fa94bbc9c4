"""The one transformer.

Pretrained weights are the module's parameters. Whatever a method trains on top of them arrives as a
separate tree of *additions*, keyed by block (`block_0`, ...), each of which may hold:

    adapter   {"down": layer, "up": layer}, a bottleneck beside the MLP
    query     {"down": layer, "up": layer}, a low-rank term on that projection; likewise `value`
    prefix    {"key": [batch, n, width], "value": the same}, put before the projected keys and values
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxcil.encoders.products import linear, product

Tokens = Float[Array, "batch tokens width"]
Additions = Mapping[str, Any]

ADAPTER_SCALE = 0.1
ADAPTER_DROPOUT = 0.1

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": lambda x: 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5)),
    "gelu_tanh": functools.partial(jax.nn.gelu, approximate=True),
    "quick_gelu": lambda x: x * jax.nn.sigmoid(1.702 * x),
    "swiglu": lambda x: jax.nn.silu(x[..., : x.shape[-1] // 2]) * x[..., x.shape[-1] // 2 :],
}


@dataclasses.dataclass(frozen=True)
class Shape:
    width: int
    depth: int
    heads: int
    mlp_width: int
    activation: str
    epsilon: float
    qkv_bias: bool = True
    layer_scale: bool = False
    causal: bool = False


class Linear(nn.Module):
    features: int
    bias: bool = True

    @nn.compact
    def __call__(self, x: Array) -> Array:
        layer = {"weight": self.param("weight", nn.initializers.normal(0.02), (self.features, x.shape[-1]))}
        if self.bias:
            layer["bias"] = self.param("bias", nn.initializers.zeros, (self.features,))
        return linear(layer, x)


def norm(shape: Shape, name: str) -> nn.LayerNorm:
    # The fast variance loses digits on the huge outlier activations of pretrained transformers.
    return nn.LayerNorm(shape.epsilon, use_fast_variance=False, name=name)


class Attention(nn.Module):
    shape: Shape

    @nn.compact
    def __call__(self, queries: Tokens, context: Tokens, additions: Additions) -> Tokens:
        shape = self.shape

        def project(name: str, x: Tokens) -> Tokens:
            y = Linear(shape.width, shape.qkv_bias, name=name)(x)
            if name in additions:
                y += linear(additions[name]["up"], linear(additions[name]["down"], x))
            if name in additions.get("prefix", {}):
                y = jnp.concatenate([additions["prefix"][name], y], axis=1)
            return y.reshape(*y.shape[:2], shape.heads, -1).swapaxes(1, 2)

        query, key, value = project("query", queries), project("key", context), project("value", context)
        dtype = self.variables["params"]["query"]["weight"].dtype
        # Written out, this is 14 % faster on a CPU than with jax.nn.dot_product_attention.
        logits = product(query * query.shape[-1] ** -0.5, key.mT, dtype)
        if shape.causal:
            logits = jnp.where(jnp.tri(queries.shape[1], context.shape[1], dtype=bool), logits, -jnp.inf)
        mixed = product(jax.nn.softmax(logits), value, dtype).swapaxes(1, 2)
        return Linear(shape.width, name="out")(mixed.reshape(queries.shape))


class Mlp(nn.Module):
    shape: Shape

    @nn.compact
    def __call__(self, x: Tokens) -> Tokens:
        gates = 2 if self.shape.activation == "swiglu" else 1
        hidden = Linear(gates * self.shape.mlp_width, name="up")(x)
        return Linear(self.shape.width, name="down")(ACTIVATIONS[self.shape.activation](hidden))


class Block(nn.Module):
    shape: Shape

    @nn.compact
    def __call__(self, x: Tokens, additions: Additions, keep: int | None, dropout: PRNGKeyArray | None) -> Tokens:
        """The block's output for the first `keep` tokens. `dropout` holds one key per image."""
        shape = self.shape

        def scaled(name: str, branch: Tokens) -> Tokens:
            return branch * self.param(name, nn.initializers.ones, (shape.width,)) if shape.layer_scale else branch

        normed = norm(shape, "attention_norm")(x)
        attended = Attention(shape, name="attention")(normed[:, :keep], normed, additions)
        x = x[:, :keep] + scaled("attention_scale", attended)
        output = x + scaled("mlp_scale", Mlp(shape, name="mlp")(norm(shape, "mlp_norm")(x)))
        if "adapter" in additions:
            output += _adapt(additions["adapter"], x, dropout)
        return output


def run_blocks(
    shape: Shape,
    x: Tokens,
    additions: Additions,
    keep: int | None = None,
    dropout: PRNGKeyArray | None = None,
) -> Tokens:
    """All blocks and the final norm, inside a compact module.

    Only the first `keep` tokens come back, so the last block skips the others. Flax's
    `capture_intermediates` returns what any layer computed on the way.
    """
    for index in range(shape.depth):
        name = f"block_{index}"
        keys = None if dropout is None else jax.vmap(jax.random.fold_in, (0, None))(dropout, index)
        x = Block(shape, name=name)(x, additions.get(name, {}), keep if index == shape.depth - 1 else None, keys)
    return norm(shape, "final_norm")(x)


def _adapt(adapter: Additions, x: Tokens, dropout: PRNGKeyArray | None) -> Tokens:
    hidden = jax.nn.relu(linear(adapter["down"], x))
    if dropout is not None:
        # A key per image keeps the masks the same however a batch is split over steps and devices.
        kept = jax.vmap(lambda key: jax.random.bernoulli(key, 1 - ADAPTER_DROPOUT, hidden.shape[1:]))(dropout)
        hidden = jnp.where(kept, hidden / (1 - ADAPTER_DROPOUT), 0)
    return ADAPTER_SCALE * linear(adapter["up"], hidden)
