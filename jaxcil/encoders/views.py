"""From a picture of any size to an encoder's square of pixels. Resizing is Pillow's, as in the papers."""

import dataclasses
import math
from typing import Literal, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8
from PIL import Image

Pixels = UInt8[np.ndarray, "side side 3"]
Resize = Literal["checkpoint", "squash", "crop"]
Interpolation = Literal["auto", "bilinear", "bicubic"]
PixelScale = Literal["checkpoint", "unit", "imagenet", "cifar"]

_MAX_ASPECT = 32
_SHIFT = 4
_STATISTICS = {
    "unit": ((0.0, 0.0, 0.0), (1.0, 1.0, 1.0)),
    "imagenet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "cifar": ((0.507, 0.487, 0.441), (0.267, 0.256, 0.276)),
}


class Augmentation(NamedTuple):
    """A random resized crop of at least `min_area`, or the evaluation view shifted; then a random flip."""

    kind: Literal["crop", "shift"]
    min_area: float


@dataclasses.dataclass(frozen=True)
class View:
    size: int
    short_side: int | None  # Scale to this and crop the centre. None squashes the whole picture instead.
    mean: tuple[float, ...]
    std: tuple[float, ...]
    resample: Image.Resampling = Image.Resampling.BICUBIC
    rounds_crop: bool = True  # For an odd margin, torchvision rounds half to even and transformers down.

    def at_size(self, size: int) -> Self:
        short_side = self.short_side and max(size, round(self.short_side * size / self.size))
        return dataclasses.replace(self, size=size, short_side=short_side)

    def resizing(self, resize: Resize) -> Self:
        if resize == "checkpoint":
            return self
        short_side = self.size * 256 // 224 if resize == "crop" else None
        return dataclasses.replace(self, short_side=short_side, resample=Image.Resampling.BICUBIC, rounds_crop=True)

    def interpolating(self, interpolation: Interpolation) -> Self:
        if interpolation == "auto":
            return self
        return dataclasses.replace(self, resample=Image.Resampling[interpolation.upper()])

    def scaling(self, scale: PixelScale) -> Self:
        mean, std = _STATISTICS.get(scale, (self.mean, self.std))
        return dataclasses.replace(self, mean=mean, std=std)

    def fixed(self, image: Image.Image) -> Pixels:
        """The evaluation view."""
        if self.short_side is None:
            return np.asarray(image.resize((self.size, self.size), self.resample))
        short = min(image.size)
        if max(image.size) > _MAX_ASPECT * short:  # Enlarging all of a sliver could take gigabytes.
            image = image.crop(self._centre(image, *(min(side, 4 * short) for side in image.size)))
        width, height = (int(self.short_side * side / short) for side in image.size)
        image = image.resize((width, height), self.resample)
        return np.asarray(image.crop(self._centre(image, self.size, self.size)))

    def random(self, augmentation: Augmentation, image: Image.Image, rng: np.random.Generator) -> Pixels:
        """A training view."""
        if augmentation.kind == "shift":
            top, left = rng.integers(2 * _SHIFT + 1, size=2)
            padded = np.pad(self.fixed(image), [(_SHIFT, _SHIFT), (_SHIFT, _SHIFT), (0, 0)])
            pixels = padded[top : top + self.size, left : left + self.size]
        else:
            crop = image.crop(_random_box(*image.size, augmentation.min_area, rng))
            pixels = np.asarray(crop.resize((self.size, self.size), Image.Resampling.BILINEAR))
        return pixels[:, ::-1] if rng.random() < 0.5 else pixels

    def normalise(self, pixels: UInt8[Array, "... 3"]) -> Float[Array, "... 3"]:
        """This part runs on the device, so that only bytes are sent there."""
        return (pixels.astype(jnp.float32) / 255 - jnp.array(self.mean, "float32")) / jnp.array(self.std, "float32")

    def _centre(self, image: Image.Image, width: int, height: int) -> tuple[int, int, int, int]:
        whole = round if self.rounds_crop else math.floor
        left, top = whole((image.width - width) / 2), whole((image.height - height) / 2)
        return left, top, left + width, top + height


def _random_box(width: int, height: int, min_area: float, rng: np.random.Generator) -> tuple[int, int, int, int]:
    for _ in range(10):
        area = width * height * rng.uniform(min_area, 1)
        aspect = (4 / 3) ** rng.uniform(-1, 1)
        across, down = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if 0 < across <= width and 0 < down <= height:
            left, top = int(rng.integers(width - across + 1)), int(rng.integers(height - down + 1))
            break
    else:  # The largest centred box whose aspect is allowed.
        across, down = min(width, round(height * 4 / 3)), min(height, round(width * 4 / 3))
        left, top = (width - across) // 2, (height - down) // 2
    return left, top, left + across, top + down
