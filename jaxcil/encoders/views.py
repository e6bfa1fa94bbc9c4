"""From a picture of any size to an encoder's square of pixels. Resizing is Pillow's, as in the papers."""

import dataclasses
import math
from typing import Literal, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8
from PIL import Image

from jaxcil.data.decode import RAISED_LIMITS

Pixels = UInt8[np.ndarray, "side side 3"]
Box = tuple[int, int, int, int]  # Left, top, right and bottom.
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
    """A random resized crop of at least `min_area`, or the evaluation view shifted; then perhaps a random flip."""

    kind: Literal["crop", "shift"]
    min_area: float
    flip: bool = True


class Cut(NamedTuple):
    """A view that is chosen but not yet computed. Its steps follow the order of the fields."""

    picture: Image.Image
    box: Box
    scaled: tuple[int, int]  # The box's width and height after resizing.
    resample: Image.Resampling
    window: Box  # The square that is kept of that.
    shift: tuple[int, int] = (0, 0)  # Moves the window right and down, and leaves black behind.
    flip: bool = False

    def pixels(self) -> Pixels:
        image = _crop(_crop(self.picture, self.box).resize(self.scaled, self.resample), self.window)
        left, top = self.shift
        image = _crop(image, (left, top, left + image.width, top + image.height))
        return np.asarray(image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if self.flip else image)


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
        return self.fixed_cut(image).pixels()

    def random(self, augmentation: Augmentation, image: Image.Image, rng: np.random.Generator) -> Pixels:
        return self.random_cut(augmentation, image, rng).pixels()

    def fixed_cut(self, image: Image.Image) -> Cut:
        """Choose the evaluation view."""
        box, kept, short = (0, 0, *image.size), image.size, min(image.size)
        square = scaled = (self.size, self.size)
        if self.short_side is not None:
            if max(image.size) > _MAX_ASPECT * short:  # Enlarging all of a sliver could take gigabytes.
                kept = min(image.width, 4 * short), min(image.height, 4 * short)
                box = self._centre(image.size, kept)
            scaled = int(self.short_side * kept[0] / short), int(self.short_side * kept[1] / short)
        return Cut(image, box, scaled, self.resample, self._centre(scaled, square))

    def random_cut(self, augmentation: Augmentation, image: Image.Image, rng: np.random.Generator) -> Cut:
        """Draw a training view."""
        if augmentation.kind == "shift":
            top, left = (rng.integers(2 * _SHIFT + 1, size=2) - _SHIFT).tolist()
            cut = self.fixed_cut(image)._replace(shift=(left, top))
        else:
            box, square = _random_box(*image.size, augmentation.min_area, rng), (self.size, self.size)
            cut = Cut(image, box, square, Image.Resampling.BILINEAR, (0, 0, *square))
        return cut._replace(flip=augmentation.flip and rng.random() < 0.5)

    def normalise(self, pixels: UInt8[Array, "... 3"]) -> Float[Array, "... 3"]:
        """Normalise pixels on the device, so that only bytes are sent there."""
        return (pixels.astype(jnp.float32) / 255 - jnp.array(self.mean, "float32")) / jnp.array(self.std, "float32")

    def _centre(self, outer: tuple[int, int], inner: tuple[int, int]) -> Box:
        whole = round if self.rounds_crop else math.floor
        left, top = whole((outer[0] - inner[0]) / 2), whole((outer[1] - inner[1]) / 2)
        return left, top, left + inner[0], top + inner[1]


def _crop(image: Image.Image, box: Box) -> Image.Image:
    with RAISED_LIMITS:  # Pillow checks the size of a crop too.
        return image if box == (0, 0, *image.size) else image.crop(box)


def _random_box(width: int, height: int, min_area: float, rng: np.random.Generator) -> Box:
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
