"""The one transformer.

Pretrained weights are the module's parameters, so `init` serves only to find their shapes. Whatever
a method trains on top of them arrives as a separate tree of *additions*, keyed by block (`block_0`, ...),
each of which may hold:

    adapter   {"down": layer, "up": layer}, a bottleneck beside the MLP
    query     {"down": layer, "up": layer}, a low-rank term on that projection; likewise `key`, `value`, `out`,
              `mlp_up` and `mlp_down`
    prefix    {"key": [batch, n, width], "value": the same}, put before the projected keys and values
    context   the same, but put there before the projections; or a `Partial` that makes it from what a
              plain pass through the block gives: the attention heads' outputs, and the MLP's
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxcil.encoders.products import attend, fused_attention, linear, product
from jaxcil.encoders.standardising import standardise

Tokens = Float[Array, "batch tokens width"]
Kept = Float[Array, "batch kept width"]  # The first tokens, or all.
Heads = Float[Array, "batch tokens heads head_width"]
Mask = Bool[Array, "batch tokens"]  # Which tokens may be attended to.
Additions = Mapping[str, Any]

ADAPTER_SCALE = 0.1
ADAPTER_DROPOUT = 0.1
_FUSED_QUERIES = 32  # cuDNN works on tiles of queries, which fewer would leave empty.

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
    narrow: bool = False  # Whether attention, MLP and adapter work in the weights' dtype. The stream is float32.
    fused: bool = False  # Whether attention in bfloat16 is cuDNN's kernel.


class Linear(nn.Module):
    features: int
    bias: bool = True

    @nn.compact
    def __call__(self, x: Array, low_rank: Additions | None = None) -> Array:
        layer = {"weight": self.param("weight", nn.initializers.zeros, (self.features, x.shape[-1]))}
        if self.bias:
            layer["bias"] = self.param("bias", nn.initializers.zeros, (self.features,))
        return linear(layer, x) + (linear(low_rank["up"], linear(low_rank["down"], x)) if low_rank else 0)


class Norm(nn.Module):
    shape: Shape

    @nn.compact
    def __call__(self, x: Array) -> Array:
        scale = self.param("scale", nn.initializers.ones, (self.shape.width,))
        return standardise(x, self.shape.epsilon) * scale + self.param("bias", nn.initializers.zeros, scale.shape)


class Attention(nn.Module):
    shape: Shape

    @nn.compact
    def __call__(
        self, queries: Kept, source: Tokens, additions: Additions, visible: Mask | None = None
    ) -> tuple[Kept, Heads]:
        """Give the output, and the same before its projection."""
        shape = self.shape

        def prepend(kind: str, name: str, x: Tokens) -> Array:
            if name not in additions.get(kind, {}):
                return x
            return jnp.concatenate([additions[kind][name].astype(x.dtype), x], axis=1)

        def project(name: str, x: Tokens) -> Array:
            y = Linear(shape.width, shape.qkv_bias, name=name)(prepend("context", name, x), additions.get(name))
            y = prepend("prefix", name, y)
            return y.reshape(*y.shape[:2], shape.heads, -1).swapaxes(1, 2)

        query, key, value = project("query", queries), project("key", source), project("value", source)
        dtype = self.variables["params"]["query"]["weight"].dtype
        logits = product(query * query.shape[-1] ** -0.5, key.mT, dtype)
        if shape.causal:
            logits = jnp.where(jnp.tri(queries.shape[1], source.shape[1], dtype=bool), logits, -jnp.inf)
        if visible is not None:
            logits = jnp.where(visible[:, None, None], logits, -jnp.inf)
        self.sow("intermediates", "attention", jax.nn.softmax(logits))
        fits = queries.shape[1] >= _FUSED_QUERIES and len(queries) % jax.device_count() == 0
        if shape.fused and fits and query.dtype == jnp.bfloat16:
            # Only image towers come here, and they mask nothing. The compiler drops the logits.
            heads = fused_attention(*(part.swapaxes(1, 2) for part in (query, key, value)))
        else:
            heads = attend(logits, value, dtype).swapaxes(1, 2)
        joined = heads.reshape(queries.shape).astype(queries.dtype)
        return Linear(shape.width, name="out")(joined, additions.get("out")), heads


class Mlp(nn.Module):
    shape: Shape

    @nn.compact
    def __call__(self, x: Tokens, additions: Additions) -> Tokens:
        gates = 2 if self.shape.activation == "swiglu" else 1
        hidden = Linear(gates * self.shape.mlp_width, name="up")(x, additions.get("mlp_up"))
        hidden = _activate(self.shape.activation, hidden)
        return Linear(self.shape.width, name="down")(hidden, additions.get("mlp_down"))


class Block(nn.Module):
    shape: Shape
    post_norm: bool = False  # BERT normalises after each sum; the others, before each branch.

    def setup(self) -> None:
        shape = self.shape
        self.attention, self.attention_norm = Attention(shape), Norm(shape)
        self.mlp, self.mlp_norm = Mlp(shape), Norm(shape)
        self.attention_scale, self.mlp_scale = (
            self.param(name, nn.initializers.ones, (shape.width,)) if shape.layer_scale else 1
            for name in ("attention_scale", "mlp_scale")
        )

    def __call__(
        self, x: Tokens, additions: Additions, keep: int | None, dropout: PRNGKeyArray | None, visible: Mask | None
    ) -> Kept:
        """Give the block's output for the first `keep` tokens. `dropout` holds one key per image."""
        if self.post_norm:
            x = self.attention_norm(x[:, :keep] + self.attention(x[:, :keep], x, additions, visible)[0])
            return self.mlp_norm(x + self.mlp(x, additions))
        if callable(additions.get("context")):
            _, heads, branch = jax.lax.stop_gradient(self._branches(x, {}, None, visible))
            additions = {**additions, "context": additions["context"](heads, branch)}
        x, _, branch = self._branches(x, additions, keep, visible)
        if "adapter" not in additions:
            return x + branch
        return x + branch + _adapt(additions["adapter"], x.astype(self._branch_dtype()), dropout)

    def _branch_dtype(self) -> Any:
        narrow = self.shape.narrow and not self.is_initializing()
        return self.variables["params"]["mlp"]["up"]["weight"].dtype if narrow else jnp.float32

    def _branches(
        self, x: Tokens, additions: Additions, keep: int | None, visible: Mask | None
    ) -> tuple[Kept, Heads, Kept]:
        """The stream after attention, the heads' outputs, and the MLP's."""
        normed = self.attention_norm(x).astype(self._branch_dtype())
        attended, heads = self.attention(normed[:, :keep], normed, additions, visible)
        x = x[:, :keep] + self.attention_scale * attended
        return x, heads, self.mlp_scale * self.mlp(self.mlp_norm(x).astype(normed.dtype), additions)


def run_blocks(
    tower: nn.Module,
    shape: Shape,
    x: Tokens,
    additions: Additions,
    *,
    keep: int | None = None,
    dropout: PRNGKeyArray | None = None,
    visible: Mask | None = None,
    post_norm: bool = False,
) -> Kept:
    """Run all blocks and the final norm, inside a tower's compact method.

    Only the first `keep` tokens come back, so the last block skips the others. With a mutable
    `intermediates` collection, the tower also returns each block's attention weights.
    """
    block = Block(shape, post_norm, parent=None)
    for index in range(shape.depth):
        name, kept = f"block_{index}", keep if index == shape.depth - 1 else None
        weights = tower.variable("params", name, _blank_block, block).value
        x, attention = _run_block(block, kept, weights, x, additions.get(name, {}), dropout, index, visible)
        tower.sow("intermediates", "attention", attention)
    return x if post_norm else Norm(shape, name="final_norm")(x)


@functools.partial(jax.jit, static_argnums=(0, 1))  # So that equal blocks are traced once, not a dozen times.
def _run_block(
    block: Block,
    keep: int | None,
    weights: Any,
    x: Tokens,
    additions: Additions,
    dropout: Any,
    index: int,
    visible: Any,
) -> tuple[Kept, Array]:
    keys = None if dropout is None else jax.vmap(jax.random.fold_in, (0, None))(dropout, index)
    x, sown = block.apply({"params": weights}, x, additions, keep, keys, visible, mutable="intermediates")
    return x, sown["intermediates"]["attention"]["attention"][-1]  # type: ignore[return-value]


@functools.partial(jax.jit, static_argnums=0)
def _blank_block(block: Block) -> Any:
    return block.init(jax.random.key(0), jnp.zeros((1, 1, block.shape.width)), {}, None, None, None)["params"]


@functools.partial(jax.checkpoint, static_argnums=0)  # Recomputing costs less than keeping the intermediate values.
def _activate(activation: str, x: Array) -> Array:
    return ACTIVATIONS[activation](x.astype(jnp.float32)).astype(x.dtype)


def _adapt(adapter: Additions, x: Tokens, dropout: PRNGKeyArray | None) -> Tokens:
    hidden = jax.nn.relu(linear(adapter["down"], x))
    if dropout is not None:
        # A key per image keeps the masks the same however a batch is split over steps and devices.
        kept = jax.vmap(lambda key: jax.random.bernoulli(key, 1 - ADAPTER_DROPOUT, hidden.shape[1:]))(dropout)
        hidden = jnp.where(kept, hidden / (1 - ADAPTER_DROPOUT), 0)
    return ADAPTER_SCALE * linear(adapter["up"], hidden)
