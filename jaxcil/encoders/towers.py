"""The image and text towers: embeddings, the transformer, and pooling."""

from typing import Literal

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxcil.encoders.transformer import Additions, Attention, Linear, Mlp, Norm, Shape, Tokens, run_blocks

_embedding = nn.initializers.zeros


class ImageTower(nn.Module):
    """Besides the blocks' additions, this takes `tokens` [n, width] or [batch, n, width] to follow the class token."""

    shape: Shape
    patch_size: int
    image_size: int
    pooling: Literal["token", "attention"] = "token"
    patch_bias: bool = True
    input_norm: bool = False
    projection: int | None = None
    antialias: bool = False  # How stored position embeddings are stretched to this size.

    @property
    def grid(self) -> int:
        return self.image_size // self.patch_size

    @property
    def tokens(self) -> int:
        return self.grid**2 + (self.pooling == "token")

    @property
    def dim(self) -> int:
        return self.projection or self.shape.width

    @property
    def block_bytes(self) -> int:
        """About how much memory one image's activations take in one block."""
        tokens, shape = self.tokens, self.shape
        return 4 * tokens * (8 * shape.width + 2 * shape.mlp_width + 2 * shape.heads * tokens)

    @property
    def multiply_adds(self) -> int:
        """Of one image's pass through the patch embedding and all blocks, as papers count FLOPs."""
        tokens, shape = self.tokens, self.shape
        mlp = (3 if shape.activation == "swiglu" else 2) * shape.mlp_width
        per_token = shape.depth * (4 * shape.width + mlp + 2 * tokens) + 3 * self.patch_size**2
        return tokens * shape.width * per_token

    @nn.compact
    def __call__(
        self,
        pixels: Float[Array, "batch side side 3"],
        additions: Additions | None = None,
        dropout: PRNGKeyArray | None = None,
    ) -> Float[Array, "batch outputs dim"]:
        """Compute the image's feature, followed by what each inserted token has become, in the same space."""
        additions = additions or {}
        x = self._embed(pixels, additions.get("tokens"))
        inserted = additions["tokens"].shape[-2] if "tokens" in additions else 0
        if self.pooling == "token":
            outputs = run_blocks(self, self.shape, x, additions, keep=1 + inserted, dropout=dropout)
        else:
            x = run_blocks(self, self.shape, x, additions, dropout=dropout)
            pool = AttentionPool(self.shape, name="pool")
            outputs = jnp.stack([pool(x[:, inserted:]), *(pool(x[:, at : at + 1]) for at in range(inserted))], axis=1)
        return Linear(self.projection, bias=False, name="projection")(outputs) if self.projection else outputs

    @nn.nowrap
    def _embed(self, pixels: Array, inserted: Array | None) -> Tokens:
        batch, grid, patch, width = len(pixels), self.grid, self.patch_size, self.shape.width
        patches = pixels[:, : grid * patch, : grid * patch].reshape(batch, grid, patch, grid, patch, 3)
        patches = patches.transpose(0, 1, 3, 5, 2, 4).reshape(batch, grid * grid, -1)  # As a kernel is laid out.
        x = Linear(width, self.patch_bias, name="patches")(patches)
        leading = [self.param("class_token", _embedding, (1, width))] if self.pooling == "token" else []
        positions = self.param("positions", _embedding, (len(leading) + grid * grid, width))
        x += positions[len(leading) :]
        # Inserted tokens share the class token's position, where there is one.
        offset = positions[0] if leading else 0
        leading += [] if inserted is None else [inserted]
        x = jnp.concatenate([*(jnp.broadcast_to(t + offset, (batch, *t.shape[-2:])) for t in leading), x], axis=1)
        return Norm(self.shape, name="input_norm")(x) if self.input_norm else x


class AttentionPool(nn.Module):
    """SigLIP's pooling: one learned query reads all tokens."""

    shape: Shape

    @nn.compact
    def __call__(self, x: Tokens) -> Float[Array, "batch width"]:
        probe = self.param("probe", _embedding, (self.shape.width,))
        pooled, _ = Attention(self.shape, name="attention")(jnp.tile(probe, (len(x), 1, 1)), x, {})
        return (pooled + Mlp(self.shape, name="mlp")(Norm(self.shape, name="mlp_norm")(pooled), {}))[:, 0]


class TextTower(nn.Module):
    shape: Shape
    vocabulary: int
    length: int
    dim: int
    family: Literal["clip", "siglip", "bert"]

    @nn.compact
    def __call__(self, ids: Int[Array, "batch tokens"], ends: Int[Array, " batch"]) -> Float[Array, "batch dim"]:
        """Compute each text's feature. `ends` holds the position of each text's closing token."""
        shape, places = self.shape, jnp.arange(ids.shape[1])
        x = self.param("words", _embedding, (self.vocabulary, shape.width))[ids]
        x += self.param("positions", _embedding, (self.length, shape.width))[places]
        project = Linear(self.dim, bias=self.family != "clip", name="projection")
        if self.family == "bert":
            x = Norm(shape, name="input_norm")(x + self.param("segments", _embedding, (2, shape.width))[0])
            x = run_blocks(self, shape, x, {}, keep=1, visible=places <= ends[:, None], post_norm=True)
            return jnp.tanh(project(x[:, 0]))
        x = run_blocks(self, shape, x, {})
        # CLIP is causal and reads the end of the text. SigLIP reads the last position, padding or not.
        return project(x[jnp.arange(len(x)), ends] if self.family == "clip" else x[:, -1])
