"""Image encoders: a checkpoint's image tower with its preprocessing and any trained additions."""

import dataclasses
import functools
import hashlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, ClassVar, Self

import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, UInt8
from PIL import Image
from pydantic import Field

from jaxcil import devices, hosts
from jaxcil.data import Example
from jaxcil.devices import Tree
from jaxcil.encoders import feeding
from jaxcil.encoders.additions import require_places
from jaxcil.encoders.checkpoint import Checkpoint
from jaxcil.encoders.enlarging import enlarged
from jaxcil.encoders.running import Attention, Dtype, Runtime, run_batches
from jaxcil.encoders.towers import ImageTower
from jaxcil.encoders.transformer import Additions
from jaxcil.encoders.views import Augmentation, Cut, Interpolation, Pixels, PixelScale, Resize, View
from jaxcil.errors import UsageError
from jaxcil.provenance import source_digest
from jaxcil.settings import Settings, idle_if

Images = UInt8[Array, "batch side side 3"]
Side = Annotated[int, Field(ge=1, le=2048)]


class InputSettings(Settings):
    image_size: Side | None = None
    """Side of every encoder's input, in pixels. By default each checkpoint's own."""
    smooth_positions: bool = False
    """Antialias position embeddings when shrinking them, as timm and open_clip do and transformers does not."""
    resize: Resize = "checkpoint"
    """How the first encoder's input is cut out: as its checkpoint says, squashed, or the centre 7/8."""
    interpolation: Interpolation = "auto"
    """The filter for that. `auto` is the checkpoint's own, or bicubic with `squash` and `crop`."""
    pixel_scale: PixelScale = "checkpoint"
    """The first encoder's normalisation: its checkpoint's, none beyond [0, 1], or a data set's statistics."""
    dtype: Dtype = "auto"
    """The encoders' precision. `auto` is bfloat16 on accelerators with it, except to learn what can be forgotten."""
    attention: Attention = "plain"
    """`fused` takes cuDNN's kernel where there is one: in bfloat16, on an Ampere or later GPU. It is untested."""

    @property
    def runtime(self) -> Runtime:
        return Runtime.of(self.dtype, self.attention)

    def idle(self) -> dict[str, str]:
        return super().idle() | idle_if(not self.image_size, "without image_size", "smooth_positions")


@dataclasses.dataclass(frozen=True)
class Network:
    """Everything about an encoder that shapes its compiled code, and no array."""

    passes: ClassVar[int] = 1  # Through the tower, for each image.

    tower: ImageTower
    view: View

    def __call__(
        self, weights: Tree, additions: Additions | None, pixels: Images, dropout: PRNGKeyArray | None = None
    ) -> Float[Array, "batch dim"]:
        return self.outputs(weights, additions or {}, pixels, dropout)[:, 0]

    def outputs(
        self, weights: Tree, additions: Additions, pixels: Images, dropout: PRNGKeyArray | None = None
    ) -> Float[Array, "batch outputs dim"]:
        """Give the class token's output, then those of any inserted tokens."""
        return self.apply(weights, additions, pixels, dropout)

    def apply(
        self, weights: Tree, additions: Additions, pixels: Images, dropout: PRNGKeyArray | None = None, **options: Any
    ) -> Any:
        """Run the tower. Top-level parameters under `additions["weights"]` replace the pretrained ones."""
        expanded = self.expand(additions)
        require_places(expanded, self.tower.shape, weights)
        tuned = {
            name: jax.tree.map(lambda new, old: new.astype(old.dtype), part, weights[name])
            for name, part in additions.get("weights", {}).items()
        }
        inputs = self.view.normalise(pixels), expanded, dropout
        return self.tower.apply({"params": weights | tuned}, *inputs, **options)

    def expand(self, additions: Additions) -> Additions:
        """Turn a method's own layout into the transformer's."""
        return additions


@dataclasses.dataclass(frozen=True, eq=False)
class ImageEncoder:
    checkpoint: Checkpoint
    network: Network
    runtime: Runtime
    additions: Additions | None = None
    draw: tuple[Augmentation, int] | None = None  # With its seed: each image gets one random view, always the same.

    @classmethod
    def of(cls, checkpoint: Checkpoint, settings: InputSettings) -> Self:
        if checkpoint.image is None:
            raise UsageError(f"{checkpoint.name} has no image tower. Choose a ViT, CLIP, SigLIP or DINOv2 checkpoint.")
        tower, view = checkpoint.image.tower, checkpoint.image.view
        view = view.at_size(settings.image_size or view.size).resizing(settings.resize)
        view = view.interpolating(settings.interpolation).scaling(settings.pixel_scale)
        if view.size < tower.patch_size:
            raise UsageError(f"image_size must be at least {tower.patch_size}, the patch size of {checkpoint.name}.")
        shape, antialias = settings.runtime.shape(tower.shape), tower.antialias or settings.smooth_positions
        tower = tower.clone(shape=shape, image_size=view.size, antialias=antialias)
        return cls(checkpoint, Network(tower, view), settings.runtime)

    @property
    def tower(self) -> ImageTower:
        return self.network.tower

    @property
    def weights(self) -> Tree:
        return self.checkpoint.weights(self.tower, self.runtime.dtype)

    @functools.cached_property
    def key(self) -> bytes:
        """Equal for two encoders only if they give equal features."""
        code = source_digest(type(self.network))  # type: ignore[arg-type]
        recipe = (self.checkpoint.identity, self.network, self.runtime.dtype, self.draw, code)
        digest = hashlib.sha256(repr(recipe).encode())
        for path, array in jax.tree.leaves_with_path(self.additions):
            digest.update(repr((jax.tree_util.keystr(path), array.shape)).encode() + np.asarray(array).tobytes())
        return digest.digest()

    def encode(self, examples: Sequence[Example]) -> Iterator[Float[np.ndarray, "batch dim"]]:
        """Compute the examples' features, a batch at a time."""
        size = self.runtime.batch_size(self.tower.grid**2)
        own, side = hosts.own_rows(size), self.tower.image_size
        jobs = (
            feeding.Job(example, functools.partial(self._cut, example)) if own[row % size] else None
            for row, example in enumerate(examples)
        )
        weights, additions = self.weights, devices.replicate(self.additions)
        return run_batches(
            lambda images: run_network(self.network, weights, additions, enlarged(images)),
            ([batch] for batch in feeding.batches(itertools.batched(jobs, size, strict=False), side)),
            size,
        )

    def pixels(self, example: Example) -> Pixels:
        return self._cut(example, example.load()).pixels()

    def _cut(self, example: Example, picture: Image.Image) -> Cut:
        if self.draw is None:
            return self.network.view.fixed_cut(picture)
        augmentation, seed = self.draw
        return self.network.view.random_cut(augmentation, picture, np.random.default_rng([seed, *example.digest]))


@functools.partial(jax.jit, static_argnums=0)
def run_network(network: Network, weights: Tree, additions: Additions | None, pixels: Images) -> Array:
    return devices.everywhere(network(weights, additions, pixels))
