"""Image encoders: a checkpoint's image tower with its preprocessing and any trained additions."""

import dataclasses
import functools
import hashlib
from collections.abc import Iterator, Sequence
from typing import Literal, Self

import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, UInt8

from jaxcil import devices
from jaxcil.data import Example
from jaxcil.data.batches import ahead, batched
from jaxcil.encoders.checkpoint import Checkpoint
from jaxcil.encoders.running import Dtype, batch_size, resolve_dtype, run_batches
from jaxcil.encoders.towers import ImageTower
from jaxcil.encoders.transformer import Additions
from jaxcil.encoders.views import Pixels, Resize, View
from jaxcil.errors import UsageError

PixelScale = Literal["checkpoint", "unit"]


@dataclasses.dataclass(frozen=True)
class Network:
    """Everything about an encoder that shapes its compiled code, and no array."""

    tower: ImageTower
    view: View

    def __call__(
        self,
        weights: devices.Tree,
        additions: Additions | None,
        pixels: UInt8[Array, "batch side side 3"],
        dropout: PRNGKeyArray | None = None,
    ) -> Float[Array, "batch dim"]:
        return self.tower.apply({"params": weights}, self.view.normalise(pixels), additions, dropout)  # type: ignore[return-value]


@dataclasses.dataclass(frozen=True, eq=False)
class ImageEncoder:
    checkpoint: Checkpoint
    network: Network
    dtype: str
    additions: Additions | None = None
    crop_seed: int | None = None  # If set, each image gets one random view, always the same.

    @classmethod
    def of(
        cls,
        checkpoint: Checkpoint,
        *,
        image_size: int | None = None,
        resize: Resize = "checkpoint",
        pixel_scale: PixelScale = "checkpoint",
        dtype: Dtype = "auto",
    ) -> Self:
        tower, view = checkpoint.image.tower, checkpoint.image.view
        view = view.at_size(image_size or view.size).resizing(resize)
        if view.size < tower.patch_size:
            raise UsageError(f"image_size must be at least {tower.patch_size}, the patch size of {checkpoint.name}.")
        if pixel_scale == "unit":
            view = dataclasses.replace(view, mean=(0.0,) * 3, std=(1.0,) * 3)
        return cls(checkpoint, Network(tower.clone(image_size=view.size), view), resolve_dtype(dtype))

    @property
    def tower(self) -> ImageTower:
        return self.network.tower

    @property
    def weights(self) -> devices.Tree:
        return self.checkpoint.weights(self.tower, self.dtype)

    @functools.cached_property
    def key(self) -> bytes:
        """Equal for two encoders only if they give equal features."""
        recipe = (self.checkpoint.identity, self.network, self.dtype, self.crop_seed)
        digest = hashlib.sha256(repr(recipe).encode())
        for path, array in jax.tree.leaves_with_path(self.additions):
            digest.update(repr((jax.tree_util.keystr(path), array.shape)).encode() + np.asarray(array).tobytes())
        return digest.digest()

    def encode(self, examples: Sequence[Example]) -> Iterator[Float[np.ndarray, "batch dim"]]:
        """The examples' features, a batch at a time."""
        size = batch_size(self.tower.grid**2)
        pixels = ahead(self._pixels, examples, distance=4 * size)
        forward = functools.partial(_forward, self.network, self.weights, devices.replicate(self.additions))
        return run_batches(forward, ([np.stack(batch)] for batch in batched(pixels, size)), size)

    def _pixels(self, example: Example) -> Pixels:
        view = self.network.view
        if self.crop_seed is None:
            return view.fixed(example.load())
        return view.random(example.load(), np.random.default_rng([self.crop_seed, *example.digest]))


_forward = jax.jit(Network.__call__, static_argnums=0)
